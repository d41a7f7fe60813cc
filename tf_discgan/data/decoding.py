"""Decodes one image to a target shape, applying orientation, colour profile and transparency."""

import contextlib
import io
import re
import struct
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from tf_discgan.backend.types import Shape
from tf_discgan.data.validation import ValueRange

# The format is detected from the content. Formats that run a subprocess, such as EPS, are omitted.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")
MAX_PIXELS = 175_000_000
MAX_METADATA_BYTES = 2**26
# Keyed by EXIF orientation. Values 5 to 8 swap height and width.
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MAX_UINT16 = 65535.0
_MAX_SMALL_PIXELS = 128 * 128
_PNG_HEADER = struct.Struct(">4s12xIIBB")
# Transparency, a colour profile, animation, and the chunks that can contain an orientation.
_CONVERSION_CHUNKS = re.compile(b"tRNS|iCCP|acTL|eXIf|tEXt|zTXt|iTXt")


class HighDepthRange(NamedTuple):
    """The extrema of a file with over 8 bits per channel, and its format's value for white."""

    minimum: float
    maximum: float
    default_white: float


@contextlib.contextmanager
def increase_pillow_limits() -> Iterator[None]:
    """Valid files exceed Pillow's 89 megapixels and 1 MB of PNG text; this module sets limits."""
    previous_limit = PngImagePlugin.MAX_TEXT_CHUNK
    PngImagePlugin.MAX_TEXT_CHUNK = max(previous_limit, MAX_METADATA_BYTES)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # Malformed EXIF tags.
            yield
    finally:
        PngImagePlugin.MAX_TEXT_CHUNK = previous_limit


def _open_image(file: io.BufferedReader) -> Image.Image:
    """Reads only the header, so that an oversized file is rejected before it is decoded."""
    # Given a filename, Pillow memory-maps an uncompressed file, which corrupts a rotated TIFF.
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}x{image.height} exceeds {MAX_PIXELS:,} pixels")
    return image


def _get_orientation(image: Image.Image) -> int:
    # Pillow rotates a TIFF itself. Most small files have no metadata to parse.
    if image.format == "TIFF" or (image.format == "PNG" and not image.info):
        return 1
    try:
        # PNG's own `getexif` decodes the entire file to find a chunk after the pixel data.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except Exception:  # Image viewers ignore EXIF data that they cannot parse.
        return 1


def read_header(path: str) -> Shape:
    """Returns (height, width, channels) after EXIF rotation, without decoding the pixels."""
    with open(path, "rb") as file:
        image = _open_image(file)
        width, height = image.size
        if _get_orientation(image) in (5, 6, 7, 8):
            width, height = height, width
        is_grey = image.mode != "P" and Image.getmodebase(image.mode) == "L"
        return (height, width, 1 if is_grey else 3)


def _get_raw_mode(image: Image.Image) -> str:
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else ""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _read_low_bytes(path: str) -> np.ndarray:
    """Swaps the byte order, because Pillow keeps only the high byte of 16-bit colour."""
    with open(path, "rb") as file:
        image = _open_image(file)
        raw_mode = _get_raw_mode(image)
        swapped_mode = raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")
        image.tile = [  # type: ignore[attr-defined]
            tile._replace(
                args=swapped_mode if isinstance(tile.args, str) else (swapped_mode, *tile.args[1:])
            )
            for tile in image.tile  # type: ignore[attr-defined]
        ]
        return np.asarray(image)


def _scale_to_uint8(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    low, high = value_range
    scaled = (values.astype(np.float32) - low) * np.float32(255 / (high - low))
    return np.rint(np.clip(scaled, 0, 255)).astype(np.uint8)


def _reduce_bit_depth(
    image: Image.Image, path: str, is_16_bit_colour: bool, value_range: ValueRange | None
) -> tuple[Image.Image, HighDepthRange]:
    """Pillow's `convert` would clip values above 8 bits instead of scaling them."""
    default_white = 1.0 if image.mode == "F" else _MAX_UINT16
    values = pixels = np.array(image)
    if is_16_bit_colour:
        values = pixels[..., :3].astype(np.uint16) << 8
        if value_range is not None:
            values |= _read_low_bytes(path)[..., :3]
            pixels[..., :3] = _scale_to_uint8(values, value_range)
    elif np.isfinite(values).all():
        pixels = _scale_to_uint8(values, value_range or (0, default_white))
    else:
        raise ValueError("the image contains NaN or infinite values")
    reduced = Image.fromarray(pixels)
    reduced.info = image.info if is_16_bit_colour else {}
    return reduced, HighDepthRange(float(values.min()), float(values.max()), default_white)


def _composite_on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    background = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")


def _convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if not profile or image.mode == "L":
        return image
    try:
        srgb = ImageCms.createProfile("sRGB")
        return (
            ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        )
    except ImageCms.PyCMSError:
        return image  # Image viewers ignore a profile that does not match the image mode.


def conform_image(image: Image.Image, shape: Shape) -> np.ndarray:
    """Centre-crops an 8-bit image, resizes it with antialiasing and converts its channels."""
    profile = image.info.get("icc_profile")
    image = _composite_on_white(image)
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    if image.size != (shape[1], shape[0]):
        image = ImageOps.fit(image, (shape[1], shape[0]), Image.Resampling.BICUBIC)
    image = _convert_to_srgb(image, profile)
    if image.mode != (mode := "L" if shape[2] == 1 else "RGB"):
        image = image.convert(mode)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(shape)


def conform_array(pixels: np.ndarray, shape: Shape) -> np.ndarray:
    return conform_image(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), shape)


def _decode_small_png(file: io.BufferedReader) -> np.ndarray | None:
    """Decodes a small 8-bit PNG that needs no conversion. Returns None for any other file."""
    # On such files Pillow's Python overhead is three times libpng's decoding time.
    header = file.peek(_PNG_HEADER.size)[: _PNG_HEADER.size].ljust(_PNG_HEADER.size)
    signature, width, height, bit_depth, colour_type = _PNG_HEADER.unpack(header)
    is_small = signature == b"\x89PNG" and width * height <= _MAX_SMALL_PIXELS
    if not (is_small and bit_depth == 8 and colour_type in (0, 2)):
        return None
    import imagecodecs

    content = file.read()
    with contextlib.suppress(imagecodecs.PngError):  # Pillow then reports the corruption.
        if not _CONVERSION_CHUNKS.search(content):
            return imagecodecs.png_decode(content).reshape(height, width, -1)
    return None


def decode_image(
    path: str, shape: Shape, value_range: ValueRange | None = None
) -> tuple[np.ndarray, HighDepthRange | None]:
    """Returns the pixels and, above 8 bits per channel (where `value_range` applies), extrema."""
    with open(path, "rb") as file:
        if (pixels := _decode_small_png(file)) is not None:
            return pixels if pixels.shape == shape else conform_array(pixels, shape), None
        image = _open_image(file)
        # JPEG can decode at a reduced size; 4 times the target leaves a margin for antialiasing.
        image.draft(None, (4 * max(shape[:2]),) * 2)
        is_16_bit_colour = _get_raw_mode(image).startswith(("RGB;16", "RGBA;16"))
        # One read and one decoder call; the default makes one per 64 kB.
        image.decodermaxblock = 2**22  # type: ignore[attr-defined]
        image.load()
        orientation, high_depth_range = _get_orientation(image), None
        if is_16_bit_colour or image.mode.startswith(("I", "F")):
            image, high_depth_range = _reduce_bit_depth(image, path, is_16_bit_colour, value_range)
        # `ImageOps.exif_transpose` would also rewrite the tags, and fail on one of the wrong type.
        if orientation in _TRANSPOSITIONS:
            image = image.transpose(_TRANSPOSITIONS[orientation])
        return conform_image(image, shape), high_depth_range
