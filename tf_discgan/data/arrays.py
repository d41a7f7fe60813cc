"""Conversions of validated examples: uint8 images mean 0..255, and float images [-1, 1]."""

import keras
import numpy as np
from keras import ops

from tf_discgan.backend.types import Shape, Tensor, TensorTree


def is_image(shape: Shape) -> bool:
    return len(shape) == 3


def matches_shape(actual: Shape, expected: Shape) -> bool:
    """Whether `actual` equals `expected`. Greyscale images may omit the channel axis."""
    return actual == expected or (is_image(expected) and (*actual, 1) == expected)


def matches_element(element_shape: Shape, expected: Shape) -> bool:
    """Whether a pipeline's element is one example, or a batch, of the expected shape."""
    return matches_shape(element_shape, expected) or matches_shape(element_shape[1:], expected)


def convert_to_float(examples: Tensor) -> Tensor:
    """Returns a float32 tensor, with uint8 images mapped to [-1, 1]."""
    values = ops.cast(examples, "float32")
    is_8_bit_image = ops.dtype(examples) == "uint8" and is_image(examples.shape[1:])
    return values / 127.5 - 1.0 if is_8_bit_image else values


def convert_to_uint8(images: np.ndarray) -> np.ndarray:
    if images.dtype == np.uint8:
        return images
    return np.rint((np.clip(images, -1, 1, dtype=np.float32) + 1) * 127.5).astype(np.uint8)


def extract_examples(element: TensorTree) -> Tensor:
    """Returns the examples of a dataset element: a batch, an (x, y) pair or a TFDS dictionary."""
    if isinstance(element, (tuple, list)):
        return extract_examples(element[0])
    if isinstance(element, dict):
        if "image" not in element:
            raise ValueError(
                "A dictionary element must have the key 'image'. Select the examples with "
                f"`dataset.map`. Received: keys={sorted(element)}"
            )
        return element["image"]
    return element


def is_pipeline(data: object) -> bool:
    return is_dataset(data) or isinstance(data, keras.utils.PyDataset)


def is_dataset(data: object) -> bool:
    """Whether `data` is a tf.data.Dataset, determined without importing TensorFlow."""
    return hasattr(data, "element_spec")
