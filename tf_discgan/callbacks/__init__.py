"""Keras callbacks that monitor scores and spectra."""
