"""Model loading, export and publishing."""
