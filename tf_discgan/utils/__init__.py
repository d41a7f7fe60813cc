"""Argument validation, serialisation, atomic files, seeds and plotting."""
