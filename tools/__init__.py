"""Maintainers' scripts, which train and publish the bundled weights."""
