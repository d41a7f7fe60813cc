"""The shared validation of examples: shape, finiteness and value range.

Arrays, files, pipelines and generators' outputs all pass through it. Validated images are uint8
in 0..255 or float32 in [-1, 1], and validated vectors keep their values.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from tf_discgan.backend.types import Shape
from tf_discgan.data import storage
from tf_discgan.data.arrays import is_image, matches_shape

type ValueRange = tuple[float, float]

SIGNED_RANGE: ValueRange = (-1.0, 1.0)
# Rounding in a user's own scaling may exceed 1 slightly.
MAX_FLOAT_MAGNITUDE = 1.001
NOT_FINITE_MESSAGE = "The data contains NaN or infinite values. Remove or repair those examples."
# The fraction of a range by which bicubic resizing can overshoot it.
_OVERSHOOT_FRACTION = 0.1
_CHUNK_VALUES = 2**22


class ValueRangeError(ValueError):
    """Raised when pixel values do not match the expected range."""


def check_value_range(value_range: object, argument_name: str = "value_range") -> ValueRange | None:
    if value_range is None:
        return None
    values = np.asarray(value_range)
    is_pair = values.shape == (2,) and values.dtype.kind in "uif"
    if not (is_pair and -math.inf < values[0] < values[1] < math.inf):
        raise ValueError(
            f"`{argument_name}` must be (minimum, maximum), such as (0, 1). "
            f"Received: {argument_name}={value_range!r}"
        )
    return float(values[0]), float(values[1])


def create_range_error(
    description: str, minimum: float, maximum: float, argument_name: str = "value_range"
) -> ValueRangeError:
    """Suggests the smallest common range that contains [minimum, maximum]."""
    limits = (1, 255, 1023, 4095, 16383, 65535)
    limit = next(
        (x for x in limits if maximum <= (1 + _OVERSHOOT_FRACTION) * x), math.ceil(maximum)
    )
    low = 0 if minimum >= -_OVERSHOOT_FRACTION * limit else math.floor(minimum)
    return ValueRangeError(
        f"{description} Pass the values of black and white, as in "
        f"`{argument_name}=({low}, {limit})`, "
        f"or --{argument_name.replace('_', '-')}={low},{limit} on the command line. "
        f"Received: values in [{minimum:.4g}, {maximum:.4g}]"
    )


def is_nonnegative(minimum: float, maximum: float) -> bool:
    """Whether the extrema suggest [0, 1]. Images in [-1, 1] have pixels darker than mid-grey."""
    return maximum > 0 and minimum >= -_OVERSHOOT_FRACTION * maximum


def check_signed_range(
    minimum: float,
    maximum: float,
    argument_name: str = "value_range",
    limit: float = MAX_FLOAT_MAGNITUDE,
) -> None:
    """Raises if the extrema of float images with no explicit range do not match [-1, 1]."""
    if max(-minimum, maximum) > limit or is_nonnegative(minimum, maximum):
        raise create_range_error(
            "Float images are read as [-1, 1].", minimum, maximum, argument_name
        )


def check_explicit_range(
    minimum: float, maximum: float, value_range: ValueRange, argument_name: str = "value_range"
) -> None:
    low, high = value_range
    margin = _OVERSHOOT_FRACTION * (high - low)
    if minimum < low - margin or maximum > high + margin:
        description = f"The images exceed the stated range ({low:g}, {high:g})."
        raise create_range_error(description, minimum, maximum, argument_name)


def _infer_shape(shape: Shape) -> Shape:
    if len(shape) == 2 or (len(shape) == 4 and shape[3] <= 4):
        return shape[1:]
    if len(shape) == 3 and shape[2] > 4:
        return (*shape[1:], 1)
    if len(shape) == 4 and shape[1] <= 4:
        hint = "The layout appears to be channels-first: use `x.transpose(0, 2, 3, 1)`."
    elif len(shape) == 3:
        hint = "For one image use `x[None]`; for narrow greyscale images use `x[..., None]`."
    else:
        hint = "Use (count, height, width, channels) for images, or (count, size) for vectors."
    raise ValueError(f"Cannot infer the example shape. {hint} Received: x.shape={shape}")


def create_shape_error(actual_shape: Shape, expected_shape: Shape) -> ValueError:
    hint = f"Build the model for shape {actual_shape}, or reshape the data."
    if is_image(expected_shape) and actual_shape == (expected_shape[2], *expected_shape[:2]):
        hint = "The layout appears to be channels-first: use `x.transpose(0, 2, 3, 1)`."
    elif is_image(expected_shape) and len(actual_shape) > 1:
        hint = (
            f"Load the data with `load_images(source, size={expected_shape[:2]}, "
            f"channels={expected_shape[2]})`, or build the model for the data's shape."
        )
    return ValueError(
        f"Expected examples of shape {expected_shape}. {hint} Received: shape={actual_shape}"
    )


def validate_shape(data: ArrayLike, shape: Shape | None = None) -> np.ndarray:
    """Checks the layout of an array of examples, and adds a missing channel axis."""
    examples = np.asarray(data)
    if examples.dtype.kind not in "buif" or examples.ndim == 0:
        raise ValueError(
            "The data must be a numeric array or a tf.data.Dataset. Read files and directories "
            f"with `load_images`. Received: type={type(data).__name__}"
        )
    if examples.size == 0:
        raise ValueError(
            f"The data is empty. Pass at least one example. Received: shape={examples.shape}"
        )
    if shape is None:
        shape = _infer_shape(examples.shape)
    elif not matches_shape(examples.shape[1:], shape):
        raise create_shape_error(examples.shape[1:], shape)
    return examples.reshape(len(examples), *shape)


def validate_element(element: np.ndarray, shape: Shape | None) -> np.ndarray:
    """`validate_shape` for a pipeline's element, which may be a batch or one example."""
    actual_shape = np.shape(element)
    is_single_example = (
        matches_shape(actual_shape, shape)
        if shape
        else len(actual_shape) == 1 or actual_shape[2:] in [(1,), (3,)]
    )
    return validate_shape(element[None] if is_single_example else element, shape)


def _split_into_chunks(examples: np.ndarray) -> list[np.ndarray]:
    row_count = max(1, _CHUNK_VALUES // examples[0].size)
    return [examples[start : start + row_count] for start in range(0, len(examples), row_count)]


def compute_extrema(examples: np.ndarray) -> ValueRange:
    """Returns the minimum and the maximum. Raises on NaN or infinity."""
    extrema = np.array([(x.min(), x.max()) for x in _split_into_chunks(examples)], np.float64)
    if not np.isfinite(extrema).all():
        index = next(i for i, example in enumerate(examples) if not np.isfinite(example).all())
        raise ValueError(f"{NOT_FINITE_MESSAGE} The first is at index {index}.")
    return float(extrema.min()), float(extrema.max())


def validate_examples(
    data: ArrayLike,
    shape: Shape | None = None,
    value_range: ValueRange | None = None,
    argument_name: str = "value_range",
) -> np.ndarray:
    """Validates examples, and maps images that are not uint8 from `value_range` to [-1, 1]."""
    value_range = check_value_range(value_range, argument_name)
    examples = validate_shape(data, shape)
    if examples.dtype == np.uint8:
        return examples
    minimum, maximum = compute_extrema(examples)
    if not is_image(examples.shape[1:]):
        return examples
    if value_range is None:
        if examples.dtype.kind != "f":
            description = f"Images are {examples.dtype}; for 8-bit values use `x.astype('uint8')`."
            raise create_range_error(description, minimum, maximum, argument_name)
        check_signed_range(minimum, maximum, argument_name)
        return examples
    check_explicit_range(minimum, maximum, value_range, argument_name)
    is_within_signed_range = max(-minimum, maximum) <= MAX_FLOAT_MAGNITUDE
    if value_range == SIGNED_RANGE and examples.dtype.kind == "f" and is_within_signed_range:
        return examples
    low, high = value_range
    return storage.join_batches(
        np.clip((chunk.astype(np.float32) - low) * (2 / (high - low)) - 1, -1, 1)
        for chunk in _split_into_chunks(examples)
    )
