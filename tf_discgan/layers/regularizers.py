"""Penalties on the factors and singular values of a kernel."""

import keras
from keras import ops

from tf_discgan.backend.types import Config, Tensor
from tf_discgan.layers.constraints import MIN_SINGULAR_VALUE
from tf_discgan.utils.serialization import serializable


def compute_floored_log(values: Tensor) -> Tensor:
    return ops.log(ops.maximum(values, MIN_SINGULAR_VALUE))


class _WeightedRegularizer(keras.regularizers.Regularizer):
    def __init__(self, weight: float) -> None:
        if not weight >= 0:
            raise ValueError(f"`weight` must be non-negative. Received: weight={weight}")
        self.weight = weight

    def get_config(self) -> Config:
        return {"weight": self.weight}


@serializable
class Orthonormality(_WeightedRegularizer):
    """Computes `weight * ||A'A - I||_F^2` for a matrix A or, if A is wide, its transpose.

    As the `factor_regularizer` of an SVD layer, it keeps the factors orthonormal. As the
    `kernel_regularizer` of a built-in Keras layer, it is the standard orthogonal regularizer.

    Args:
        weight: Non-negative float, the coefficient of the penalty.

    Returns:
        When called on a weight, a scalar tensor.

    Example:

    >>> float(dg.Orthonormality(weight=1.0)(2 * keras.ops.eye(2)))
    18.0
    """

    def __init__(self, weight: float = 10.0) -> None:
        super().__init__(weight)

    def __call__(self, x: Tensor) -> Tensor:
        matrix = ops.reshape(x, (-1, x.shape[-1]))
        if matrix.shape[0] < matrix.shape[1]:
            matrix = ops.transpose(matrix)
        detached = ops.stop_gradient(matrix)
        residual = ops.matmul(ops.transpose(detached), detached) - ops.eye(
            detached.shape[1], dtype=x.dtype
        )
        # The gradient 4 A (A'A - I) takes one product, where autodiff would take two.
        surrogate = ops.sum(matrix * ops.matmul(detached, 4.0 * residual))
        return self.weight * (
            ops.sum(ops.square(residual)) + (surrogate - ops.stop_gradient(surrogate))
        )


@serializable
class DOptimalDecay(_WeightedRegularizer):
    """Computes `-weight * mean(log(e))`, which keeps the singular values `e` away from zero.

    Args:
        weight: Non-negative float, the coefficient of the penalty.

    Returns:
        When called on `e`, a scalar tensor.

    Example:

    >>> layer = dg.SVDDense(
    ...     4, spectrum_regularizer=dg.DOptimalDecay(), spectrum_constraint=dg.NormalizedSpectrum()
    ... )
    """

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__(weight)

    def __call__(self, x: Tensor) -> Tensor:
        return -self.weight * ops.mean(compute_floored_log(ops.abs(x)))


@serializable
class DivergenceDecay(_WeightedRegularizer):
    """Spreads the singular values `e` like a half-normal distribution below 1.

    It computes `weight * mean((1 - e[k])^2 / scale^2 - log(e[k + 1] - e[k]))`, with `e` ascending.

    Args:
        weight: Non-negative float, the coefficient of the penalty.
        scale: Positive float, the width of the reference distribution.

    Returns:
        When called on `e`, a scalar tensor.

    Example:

    >>> layer = dg.SVDDense(
    ...     4, spectrum_regularizer=dg.DivergenceDecay(), spectrum_constraint=dg.ClippedSpectrum()
    ... )
    """

    def __init__(self, weight: float = 0.05, scale: float = 0.1) -> None:
        super().__init__(weight)
        if not scale > 0:
            raise ValueError(f"`scale` must be positive. Received: scale={scale}")
        self.scale = scale

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[0] == 1:
            return ops.zeros((), dtype=x.dtype)
        values = ops.abs(x)
        values = ops.take(values, ops.argsort(ops.stop_gradient(values)))
        gaps = values[1:] - values[:-1]
        # Clamp with a straight-through gradient, which must separate the equal initial values.
        gaps = gaps + ops.stop_gradient(ops.maximum(gaps, MIN_SINGULAR_VALUE) - gaps)
        return self.weight * ops.mean(ops.square((1.0 - values[:-1]) / self.scale) - ops.log(gaps))

    def get_config(self) -> Config:
        return {**super().get_config(), "scale": self.scale}
