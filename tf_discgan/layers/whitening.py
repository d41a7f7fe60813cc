"""A fixed linear transform that amplifies high frequencies for a first convolution.

Neighbouring pixels are highly correlated, so fine detail has little of a patch's variance. A
norm-constrained discriminator is then insensitive to it, and the generator barely learns it.
"""

import functools

import numpy as np

from tf_discgan.backend.types import Shape

# Between adjacent pixels, and between a pixel's channels, in a typical image.
_CORRELATION = 0.9
# Half of full whitening, which would suppress colour and low frequencies instead.
_WHITENING_EXPONENT = 0.25
_VARIANCE_EPSILON = 0.01


@functools.cache
def compute_patch_whitening(patch_shape: Shape) -> np.ndarray:
    """A symmetric, variance-preserving matrix for flat (height, width, channels) patches."""
    row_covariance, column_covariance = (
        _CORRELATION ** abs(np.arange(n)[:, None] - np.arange(n)) for n in patch_shape[:2]
    )
    channel_covariance = _CORRELATION + (1 - _CORRELATION) * np.eye(patch_shape[2])
    variances, eigenvectors = np.linalg.eigh(
        np.kron(np.kron(row_covariance, column_covariance), channel_covariance)
    )
    gains = (variances + _VARIANCE_EPSILON) ** -_WHITENING_EXPONENT
    gains /= np.sqrt(np.mean((variances + _VARIANCE_EPSILON) * gains**2))
    return ((eigenvectors * gains) @ eigenvectors.T).astype(np.float32)
