"""Bilinear resizing as two matrix products, which have gradients of every order."""

import numpy as np
from keras import ops

from tf_discgan.backend.types import Shape, Tensor

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


def create_interpolation_matrix(
    input_size: int, output_size: int, is_legacy: bool = False
) -> np.ndarray:
    """Returns (output_size, input_size) bilinear weights, widened to antialias if downsampling."""
    stride, indices = input_size / output_size, np.arange(output_size)
    centres = indices * stride if is_legacy else (indices + 0.5) * stride - 0.5
    kernel_radius = 1.0 if is_legacy else max(1.0, stride)
    weights = np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(input_size)) / kernel_radius)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def resize_images(images: Tensor, size: Shape, is_legacy: bool = False) -> Tensor:
    """Resizes bilinearly, identically on every back end. `is_legacy` aligns as TensorFlow 1."""
    height, width, channels = images.shape[1:]
    if (height, width) == size:
        return images
    column_weights = create_interpolation_matrix(width, size[1], is_legacy)
    images = ops.einsum("bhwc,jw->bhjc", images, column_weights)
    rows = ops.reshape(images, (-1, height, size[1] * channels))
    rows = ops.matmul(create_interpolation_matrix(height, size[0], is_legacy), rows)
    return ops.reshape(rows, (-1, *size, channels))


def conform_tensor(examples: Tensor, shape: Shape) -> Tensor:
    """Centre-crops, resizes and converts float images to `shape`, as image files are."""
    if tuple(examples.shape[1:]) == shape:
        return examples
    height, width, channels = examples.shape[1:]
    scale = min(height / shape[0], width / shape[1])
    top, left = round((height - scale * shape[0]) / 2), round((width - scale * shape[1]) / 2)
    images = resize_images(examples[:, top : height - top, left : width - left], shape[:2])
    if channels > shape[2]:
        return ops.matmul(images, _LUMA_WEIGHTS[:, None])
    return ops.tile(images, (1, 1, 1, shape[2] // channels))
