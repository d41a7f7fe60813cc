"""Decodes a list of image files, and reports those that it skips."""

import collections
import itertools
import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import UnidentifiedImageError

from tf_discgan.backend.types import Shape
from tf_discgan.data import decoding, storage
from tf_discgan.data.validation import ValueRange, check_explicit_range, create_range_error

_FILES_PER_THREAD_BATCH = 256
_MIN_THREADED_FILE_BYTES = 16_000
_MAX_LISTED_FILES = 8
# If all 16-bit files fit in 14 bits, they are assumed to come from a sensor of lower bit depth.
_MIN_PEAK_FRACTION = 0.25
_logger = logging.getLogger("tf_discgan")


def _map_files[Result](
    read_file: Callable[[str], Result],
    paths: list[str],
    errors: dict[str, str],
    should_use_threads: bool,
) -> Iterator[Result]:
    """Yields the results in the order of `paths`, and records failures in `errors`."""

    def read_or_record_error(path: str) -> Result | None:
        try:
            return read_file(path)
        except UnidentifiedImageError:
            errors[path] = "not an image in a supported format"
        except Exception as error:  # Pillow's decoders raise many types on malformed files.
            errors[path] = str(error) or type(error).__name__
        return None

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for batch in itertools.batched(paths, _FILES_PER_THREAD_BATCH):
            results = (pool.map if should_use_threads else map)(read_or_record_error, batch)
            yield from (result for result in results if result is not None)


def _summarize_errors(errors: dict[str, str]) -> str:
    """Lists up to `_MAX_LISTED_FILES` files, rarest extension first, and counts the others."""
    extensions = {path: os.path.splitext(path)[1].lower() or "no extension" for path in errors}
    counts = collections.Counter(extensions.values())
    paths = sorted(errors, key=lambda path: (counts[extensions[path]], path))
    lines = [f"{path}: {errors[path]}" for path in paths[:_MAX_LISTED_FILES]]
    if unlisted_counts := collections.Counter(
        extensions[path] for path in paths[_MAX_LISTED_FILES:]
    ):
        extension_summary = ", ".join(
            f"{count:,} {name}" for name, count in unlisted_counts.most_common(5)
        )
        lines.append(f"and {unlisted_counts.total():,} more ({extension_summary})")
    return "".join(f"\n  {line}" for line in lines)


def _check_high_depth_ranges(
    ranges: list[decoding.HighDepthRange], value_range: ValueRange | None
) -> None:
    """Checks the extrema over all files of each format, since a single file may be dark."""
    for white_level in {file_range.default_white for file_range in ranges}:
        minimum = min(
            file_range.minimum for file_range in ranges if file_range.default_white == white_level
        )
        maximum = max(
            file_range.maximum for file_range in ranges if file_range.default_white == white_level
        )
        is_dark = white_level > 1 and 0 < maximum < _MIN_PEAK_FRACTION * white_level
        if value_range is not None:
            check_explicit_range(minimum, maximum, value_range)
        elif minimum < 0 or maximum > white_level or is_dark:
            format_name = "16-bit" if white_level > 1 else "Float"
            raise create_range_error(
                f"{format_name} files are read as [0, {white_level:g}].", minimum, maximum
            )


def read_image_files(
    source: os.PathLike[str],
    paths: list[str],
    target: storage.TargetShape,
    value_range: ValueRange | None,
) -> tuple[np.ndarray, list[int]]:
    """Returns the uint8 images and their indices in `paths`. `source` is for error messages."""
    errors: dict[str, str] = {}
    high_depth_ranges: list[decoding.HighDepthRange] = []
    images = np.empty(0, np.uint8)

    def decode_file(path: str) -> np.ndarray:
        pixels, high_depth_range = decoding.decode_image(path, shape, value_range)
        if high_depth_range:
            high_depth_ranges.append(high_depth_range)
        return pixels

    with decoding.increase_pillow_limits():
        shapes: list[Shape] = []
        if target.size is None or target.channels is None:
            shapes = list(_map_files(decoding.read_header, paths, errors, should_use_threads=False))
        if readable_paths := [path for path in paths if path not in errors]:
            shape = target.resolve(shapes)
            # Python overhead dominates for small files, so threads would be slower.
            file_sizes = [
                os.path.getsize(path) for path in readable_paths[:32] if os.path.exists(path)
            ]
            should_use_threads = sum(file_sizes) > _MIN_THREADED_FILE_BYTES * len(file_sizes)
            images = storage.stack_examples(
                _map_files(decode_file, readable_paths, errors, should_use_threads)
            )
    if not len(images):
        raise ValueError(
            f"Found no images in {source}. Pass a JPEG, PNG, WebP, BMP, TIFF or GIF file, a "
            "directory tree that contains such files, or a .npy or .npz file. Extract "
            f"archives first.{_summarize_errors(errors)}"
        )
    _check_high_depth_ranges(high_depth_ranges, value_range)
    if errors:
        _logger.warning(
            "Skipped %d of %d files:%s", len(errors), len(paths), _summarize_errors(errors)
        )
    return images, [index for index, path in enumerate(paths) if path not in errors]
