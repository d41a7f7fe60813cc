"""Global sum pooling, as in the SN-GAN ResNets."""

import keras
from keras import ops

from tf_discgan.backend.types import Tensor
from tf_discgan.utils.serialization import serializable


@serializable
class SumPooling2D(keras.layers.Layer):
    def call(self, inputs: Tensor) -> Tensor:
        return ops.sum(inputs, axis=(1, 2))
