"""Layers, regularizers and constraints that control a kernel's singular values."""
