"""Differentiable augmentation (Zhao et al., 2020).

The discriminator's real and generated inputs get the same random shifts, so it cannot memorise a
small dataset, and the generator does not learn to reproduce the shifts.
"""

import keras
from keras import ops

from tf_discgan.backend.types import Tensor

# The largest image count for which `augment="auto"` enables augmentation.
MAX_AUTO_AUGMENT_COUNT = 2000
_MAX_SHIFT_FRACTION = 0.125


def _create_shift_matrices(axis_length: int, uniform_values: Tensor) -> Tensor:
    """A shift by matrix multiplication has gradients of every order, and needs no scatter."""
    max_shift = round(axis_length * _MAX_SHIFT_FRACTION)
    shifts = ops.cast(uniform_values * (2 * max_shift + 1), "int32") - max_shift
    indices = ops.arange(axis_length, dtype="int32")
    # Reflection padding keeps the image statistics; a constant border would bias the discriminator.
    source_indices = (
        axis_length
        - 1
        - ops.abs(axis_length - 1 - ops.abs(indices[:, None] - shifts[:, None, None]))
    )
    return ops.cast(ops.equal(source_indices, indices), "float32")


def augment_images(images: Tensor, seed: int | keras.random.SeedGenerator) -> Tensor:
    """Shifts each image by up to 1/8 of its height and width, as a function of `seed`."""
    height, width = images.shape[1:3]
    uniform_values = keras.random.uniform((2, ops.shape(images)[0]), dtype="float32", seed=seed)
    images = ops.einsum("bih,bhwc->biwc", _create_shift_matrices(height, uniform_values[0]), images)
    return ops.einsum("bjw,biwc->bijc", _create_shift_matrices(width, uniform_values[1]), images)
