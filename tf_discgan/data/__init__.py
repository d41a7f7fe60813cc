"""Loads, validates and batches examples from directories, arrays, pipelines and TFDS."""
