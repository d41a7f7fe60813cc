"""Mixtures of trained generators."""
