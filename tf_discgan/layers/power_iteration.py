"""Spectral normalisation by power iteration (Miyato et al., 2018)."""

from keras import ops

from tf_discgan.backend.types import Tensor
from tf_discgan.layers.base import ConvOperation, DenseOperation, StoredKernel
from tf_discgan.utils.serialization import serializable

_EPSILON = 1e-24


def _compute_norm(vector: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(vector)) + _EPSILON)


class PowerIterationKernel(StoredKernel):
    """Applies W / sigma, where sigma estimates the largest singular value of W."""

    def _add_kernel_weights(self, fan_in: int, fan_out: int) -> None:
        super()._add_kernel_weights(fan_in, fan_out)
        self.direction = self.add_weight(
            name="direction",
            shape=(1, fan_out),
            initializer="random_normal",
            trainable=False,
            autocast=False,
        )

    def _compose_kernel(self, training: bool) -> Tensor:
        kernel = super()._compose_kernel(training)
        matrix = ops.reshape(kernel, (-1, self.kernel_shape[-1]))
        left = ops.stop_gradient(ops.matmul(self.direction, ops.transpose(matrix)))
        right = ops.matmul(left / _compute_norm(left), matrix)
        sigma = _compute_norm(right)
        if training:
            # A zero kernel must not zero `direction`, which would then stay zero.
            self.direction.assign(
                ops.where(sigma > 1e-9, ops.stop_gradient(right / sigma), self.direction.value)
            )
        return kernel * (1.0 / sigma)


@serializable
class SNDense(PowerIterationKernel, DenseOperation):
    """A `Dense` layer with a spectrally normalised kernel.

    It applies `W / sigma`, where `sigma` estimates the largest singular value of `W`. Each
    training call runs one power iteration. `W` is never overwritten, and the gradient passes
    through `sigma`. With the default orthogonal initializer, the first estimate is exact.

    Args:
        units: Size of the output's last dimension.
        kernel_initializer: Initializer of `W`. Defaults to `"orthogonal"`.
        **kwargs: `activation`, `use_bias`, `bias_initializer`, and the kernel and bias
            regularizers and constraints, as in `keras.layers.Dense`; base layer arguments.

    Returns:
        When called, a tensor of shape `(batch_size, ..., units)`.

    Example:

    >>> tuple(dg.SNDense(4, activation="relu")(keras.ops.ones((2, 8))).shape)
    (2, 4)
    """


@serializable
class SNConv2D(PowerIterationKernel, ConvOperation):
    """A channels-last `Conv2D` layer with a spectrally normalised kernel.

    The kernel is reshaped to a matrix with `filters` columns, and normalised as in `SNDense`.

    Args:
        filters: Number of output channels.
        kernel_size: Integer or pair of integers, the height and width of the window.
        **kwargs: The other arguments of `ResampledConv2D`.

    Returns:
        When called, a tensor of shape `(batch_size, new_height, new_width, filters)`.

    Example:

    >>> layer = dg.SNConv2D(4, 3, strides=2, padding="same")
    >>> tuple(layer(keras.ops.ones((1, 8, 8, 3))).shape)
    (1, 4, 4, 4)
    """
