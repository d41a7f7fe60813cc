"""Embeddings, feature statistics and scoring."""
