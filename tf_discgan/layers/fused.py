"""Built-in Keras layers that call the backend's faster kernels. Only their speed differs."""

import keras
from keras import ops

from tf_discgan.backend import backend
from tf_discgan.backend.types import Tensor
from tf_discgan.utils.serialization import serializable


@serializable
class BatchNormalization(keras.layers.BatchNormalization):
    """The Keras layer, with one fused kernel for channels-last feature maps."""

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        is_fusable = (
            backend.HAS_TENSORFLOW_OPS
            and len(inputs.shape) == 4
            and self.axis in (-1, 3)
            and self.variable_dtype == "float32"
            and not (self.synchronized or self.renorm)
            and mask is None
        )
        if not is_fusable:
            return super().call(inputs, training, mask)
        import tensorflow as tf

        training = bool(training) and self.trainable
        channel_shape = inputs.shape[-1:]
        outputs, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
            x=ops.cast(inputs, self.compute_dtype),
            scale=ops.convert_to_tensor(self.gamma) if self.scale else ops.ones(channel_shape),
            offset=ops.convert_to_tensor(self.beta) if self.center else ops.zeros(channel_shape),
            mean=[] if training else ops.convert_to_tensor(self.moving_mean),
            variance=[] if training else ops.convert_to_tensor(self.moving_variance),
            epsilon=self.epsilon,
            is_training=training,
        )
        if training:
            # The kernel returns the unbiased variance, but Keras tracks the biased one.
            value_count = ops.cast(tf.size(inputs) // channel_shape[0], "float32")
            updates = [
                (self.moving_mean, mean),
                (self.moving_variance, variance * (1 - 1 / value_count)),
            ]
            for moving_statistic, value in updates:
                moving_statistic.assign(
                    self.momentum * moving_statistic + (1 - self.momentum) * value
                )
        return outputs


@serializable
class Cropping2D(keras.layers.Cropping2D):
    """The Keras layer for channels-last inputs, without the slow gradient of a strided slice."""

    def call(self, inputs: Tensor) -> Tensor:
        if not backend.HAS_TENSORFLOW_OPS:
            return super().call(inputs)
        import tensorflow as tf

        (top, _), (left, _) = self.cropping
        height, width = self.compute_output_shape(inputs.shape)[1:3]
        return tf.slice(inputs, (0, top, left, 0), (-1, height, width, -1))
