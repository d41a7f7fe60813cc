"""Feature map sizes for networks that reach any image size by 2x upsampling."""

import math
from collections.abc import Sequence

import keras

from tf_discgan.backend.types import Shape, Tensor
from tf_discgan.data.storage import MAX_SIDE
from tf_discgan.layers.fused import Cropping2D
from tf_discgan.utils.arguments import check_integer


def check_image_shape(shape: Sequence[int]) -> Shape:
    if not isinstance(shape, Sequence) or len(shape) != 3 or shape[-1] not in (1, 2, 3, 4):
        raise ValueError(
            "`image_shape` must be (height, width, channels) with 1 to 4 channels, such as "
            f"(28, 28, 1). Received: image_shape={shape!r}"
        )
    return tuple(check_integer("image_shape", size, maximum=MAX_SIDE) for size in shape)


def count_levels(shape: Shape) -> int:
    """Counts the 2x upsamplings to `shape` from a feature map with a mean side of 4 to 7."""
    return max(1, math.floor(math.log2(math.sqrt(shape[0] * shape[1]) / 3.25)))


def get_map_size(shape: Shape, level: int) -> Shape:
    return tuple(math.ceil(side / 2**level) for side in shape[:2])


def get_level_width(width: int, level: int) -> int:
    return width * min(2**level, 8)


def project_latents(latents: Tensor, size: Shape, channel_count: int) -> Tensor:
    """Projects `latents` to a generator's first feature map."""
    flat = keras.layers.Dense(math.prod(size) * channel_count)(latents)
    return keras.layers.Reshape((*size, channel_count))(flat)


def crop_map(x: Tensor, size: Shape) -> Tensor:
    """Crops the extra row or column that 2x upsampling produces for an odd `size`."""
    cropping = [(0, actual - expected) for actual, expected in zip(x.shape[1:3], size, strict=True)]
    return Cropping2D(cropping)(x) if x.shape[1:3] != size else x
