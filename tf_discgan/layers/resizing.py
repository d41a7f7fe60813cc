"""A resizing layer that, unlike Keras's, compiles with XLA and has second-order gradients."""

from typing import Any

import keras
from keras import ops

from tf_discgan.backend.types import Config, Shape, Tensor
from tf_discgan.utils.resizing import resize_images
from tf_discgan.utils.serialization import serializable


@serializable
class BilinearResizing(keras.layers.Layer):
    """Resizes channels-last maps to `size`, with antialiasing."""

    def __init__(self, size: Shape, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = tuple(size)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast(resize_images(ops.cast(inputs, "float32"), self.size), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self.size, input_shape[3])

    def get_config(self) -> Config:
        return {**super().get_config(), "size": self.size}
