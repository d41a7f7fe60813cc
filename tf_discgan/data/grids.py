"""Converts arrays to PIL images, singly or as a grid."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tf_discgan.data.arrays import convert_to_uint8
from tf_discgan.data.validation import SIGNED_RANGE, ValueRange, validate_examples
from tf_discgan.utils.arguments import check_integer

_PADDING_PIXELS, _CAPTION_PIXELS, _FONT_SIZE = 2, 16, 12
READABLE_CELL_SIZE = 64


def convert_to_image(pixels: np.ndarray) -> Image.Image:
    pixels = convert_to_uint8(pixels)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def grid(
    images: np.ndarray,
    columns: int | None = None,
    value_range: ValueRange = SIGNED_RANGE,
    labels: Sequence[object] | np.ndarray | None = None,
    min_cell_size: int = 1,
) -> Image.Image:
    """Arranges images in a grid, in row-major order.

    Args:
        images: An array of shape (count, height, width, channels), or (count, height, width).
        columns: The number of columns. Defaults to that of the smallest square grid.
        value_range: The values of black and white. Ignored for uint8 images.
        labels: One caption per image. It is drawn above each row's first image, and wherever it
            differs from the previous image's.
        min_cell_size: Images are enlarged by an integer factor until their longer side has at least
            this many pixels.

    Returns:
        A PIL image with 2 white pixels between adjacent images.

    Example:
        images = np.random.default_rng(0).uniform(-1, 1, (12, 8, 8, 3))
        dg.grid(images, columns=4).save("grid.png")
    """
    images = convert_to_uint8(validate_examples(images, value_range=value_range))
    if images.ndim != 4:
        raise ValueError(
            "`images` must have shape (count, height, width, channels). "
            f"Received: images.shape={images.shape}"
        )
    if labels is not None and len(labels) != len(images):
        raise ValueError(
            f"`labels` must have {len(images)} entries. Received: len(labels)={len(labels)}"
        )
    columns = math.ceil(math.sqrt(len(images))) if columns is None else columns
    check_integer("columns", columns)
    factor = math.ceil(
        check_integer("min_cell_size", min_cell_size, maximum=4096) / max(images.shape[1:3])
    )
    row_count, caption_height = (
        math.ceil(len(images) / columns),
        _CAPTION_PIXELS * (labels is not None),
    )
    padding = [
        (0, row_count * columns - len(images)),
        (caption_height, _PADDING_PIXELS),
        (0, _PADDING_PIXELS),
        (0, 0),
    ]
    cells = np.pad(images.repeat(factor, 1).repeat(factor, 2), padding, constant_values=255)
    _, height, width, channels = cells.shape
    pixels = cells.reshape(row_count, columns, height, width, channels).swapaxes(1, 2)
    pixels = pixels.reshape(row_count * height, columns * width, channels)
    image = convert_to_image(pixels[:-_PADDING_PIXELS, :-_PADDING_PIXELS])
    if labels is not None:
        _draw_captions(image, [" ".join(str(x).split()) for x in labels], columns, (width, height))
    return image


def _draw_captions(
    image: Image.Image, captions: list[str], columns: int, cell_size: tuple[int, int]
) -> None:
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(_FONT_SIZE)
    for index, caption in enumerate(captions):
        row, column = divmod(index, columns)
        if column == 0 or caption != captions[index - 1]:
            left, top = column * cell_size[0], row * cell_size[1]
            # Erase the end of a long previous caption.
            draw.rectangle((left - 2, top, image.width, top + _CAPTION_PIXELS - 1), "white")
            draw.text((left + 1, top), caption, "black", font)
