"""Projections that the optimizer applies after each update. No gradient passes through them."""

import keras
from keras import ops

from tf_discgan.backend.types import Config, Tensor
from tf_discgan.utils.serialization import serializable

# Singular values stay at or above this, so that their logarithms and gradients are finite.
MIN_SINGULAR_VALUE = 1e-4


@serializable
class WeightClipping(keras.constraints.Constraint):
    """Clips every entry of a weight to `[-limit, limit]`.

    Args:
        limit: Positive float, the maximum absolute value of an entry.

    Returns:
        When called on a weight, the clipped tensor.

    Example:

    >>> layer = keras.layers.Dense(4, kernel_constraint=dg.WeightClipping(0.01))
    """

    def __init__(self, limit: float = 0.1) -> None:
        if not limit > 0:
            raise ValueError(f"`limit` must be positive. Received: limit={limit}")
        self.limit = limit

    def __call__(self, w: Tensor) -> Tensor:
        return ops.clip(w, -self.limit, self.limit)

    def get_config(self) -> Config:
        return {"limit": self.limit}


@serializable
class UnitSpectrum(keras.constraints.Constraint):
    """Sets the singular values to `e = 1`, which makes the kernel orthogonal.

    Returns:
        When called on `e`, a tensor of ones.

    Example:

    >>> layer = dg.SVDDense(4, spectrum_constraint=dg.UnitSpectrum())
    """

    def __call__(self, w: Tensor) -> Tensor:
        return ops.ones_like(w)


@serializable
class NormalizedSpectrum(keras.constraints.Constraint):
    """Projects the singular values to `e / max(e)`: spectral normalisation of an SVD layer.

    Returns:
        When called on `e`, the normalised values, with a minimum of 1e-4.

    Example:

    >>> layer = dg.SVDDense(4, spectrum_constraint=dg.NormalizedSpectrum())
    """

    def __call__(self, w: Tensor) -> Tensor:
        return ops.maximum(w / ops.maximum(ops.max(w), MIN_SINGULAR_VALUE), MIN_SINGULAR_VALUE)


@serializable
class ClippedSpectrum(keras.constraints.Constraint):
    """Projects the singular values to `min(e, 1)`: the spectral constraint.

    Returns:
        When called on `e`, the values clipped to `[1e-4, 1]`.

    Example:

    >>> layer = dg.SVDDense(4, spectrum_constraint=dg.ClippedSpectrum())
    """

    def __call__(self, w: Tensor) -> Tensor:
        return ops.clip(w, MIN_SINGULAR_VALUE, 1.0)
