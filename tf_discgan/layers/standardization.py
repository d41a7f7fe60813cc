"""Standardises frozen feature maps with statistics from the first training batch."""

from typing import Any

import keras
from keras import ops

from tf_discgan.backend import backend
from tf_discgan.backend.types import Shape, Tensor
from tf_discgan.utils.serialization import serializable

# Limits the gain of nearly constant channels, as a fraction of the mean standard deviation.
_STD_FLOOR_FRACTION = 0.1
_EPSILON = 1e-6


@serializable
class ChannelStandardization(keras.layers.Layer):
    """Subtracts a mean and divides by a standard deviation per channel.

    The first training call sets both, and they then stay constant. A GAN's first call is on real
    examples. Batch normalisation would instead remove the difference between the real and the
    generated means, which the discriminator must detect.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)

    def build(self, input_shape: Shape) -> None:
        # A standard deviation of 0 marks the layer as uninitialised.
        self.mean, self.std = (
            self.add_weight(
                name=name,
                shape=input_shape[-1:],
                initializer="zeros",
                trainable=False,
                autocast=False,
            )
            for name in ("mean", "std")
        )

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        x = ops.cast(inputs, "float32")
        mean, std = ops.convert_to_tensor(self.mean), ops.convert_to_tensor(self.std)
        if training:
            rows = ops.reshape(ops.stop_gradient(x), (-1, x.shape[-1]))
            batch_mean, batch_square = ops.unstack(
                backend.average_over_replicas(
                    ops.stack([ops.mean(rows, axis=0), ops.mean(ops.square(rows), axis=0)])
                )
            )
            batch_std = ops.sqrt(ops.relu(batch_square - ops.square(batch_mean)) + _EPSILON)
            batch_std += _STD_FLOOR_FRACTION * ops.mean(batch_std)
            mean, std = ops.where(std > 0, mean, batch_mean), ops.where(std > 0, std, batch_std)
            self.mean.assign(mean)
            self.std.assign(std)
        return ops.cast((x - mean) * (1.0 / ops.where(std > 0, std, 1.0)), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
