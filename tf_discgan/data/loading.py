"""Reads validated examples from a directory, a file, an array, a pipeline or a TFDS name."""

import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tf_discgan.backend.types import Dataset, Shape, Tensor
from tf_discgan.data import arrays, decoding, directories, pipelines, storage, validation
from tf_discgan.data.array_files import is_array_file, read_array_file
from tf_discgan.data.image_files import read_image_files
from tf_discgan.data.labels import Labelled, create_labelled
from tf_discgan.data.storage import TargetShape
from tf_discgan.data.tfds import read_tfds
from tf_discgan.data.validation import ValueRange
from tf_discgan.utils.arguments import MAX_BATCH_SIZE, check_integer

# A path or a TFDS name, an array, a pipeline, (examples, labels), or a `Labelled`.
type Source = str | os.PathLike[str] | ArrayLike | Dataset | tuple[ArrayLike, ArrayLike] | Labelled


class SourceData(NamedTuple):
    """Labels are read lazily, since most sources are used without them."""

    examples: np.ndarray
    read_labels: Callable[[], ArrayLike | None]
    class_names: Sequence[str] = ()

    def to_labelled(self) -> Labelled:
        labels = self.read_labels()
        if labels is None:
            raise ValueError(
                "`source` has no labels. Pass a directory with a subdirectory for each class, a "
                ".npz file with x_train and y_train, a TFDS dataset with a label, or "
                "(images, labels)."
            )
        return create_labelled(self.examples, labels, self.class_names)


def conform_images(images: np.ndarray, size: Shape | None, channels: int | None) -> np.ndarray:
    """Crops, resizes and converts validated images in the same way as image files."""
    if not arrays.is_image(images.shape[1:]):
        raise ValueError(
            "`source` must contain images. Reshape it to (count, height, width, channels). "
            f"Received: an array of shape {images.shape}"
        )
    shape = TargetShape(size or images.shape[1:3], channels).resolve([images.shape[1:]])
    if images.shape[1:] == shape and images.dtype == np.uint8:
        return images
    return storage.stack_examples(
        decoding.conform_array(arrays.convert_to_uint8(x), shape) for x in images
    )


def check_size(size: int | Shape | None) -> Shape | None:
    if size is None:
        return None
    sides = size if isinstance(size, (tuple, list)) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"`size` must be an integer or (height, width). Received: size={size!r}")
    return tuple(check_integer("size", side, maximum=storage.MAX_SIDE) for side in sides)


def _read_pipeline(dataset: Dataset, shape: Shape | None) -> np.ndarray:
    if pipelines.get_cardinality(dataset) == pipelines.INFINITE_CARDINALITY:
        raise ValueError("The dataset has infinite cardinality. Omit `repeat`, or call `take(n)`.")
    elements = map(arrays.extract_examples, pipelines.iterate_elements(dataset))
    # Only `shape` can distinguish one greyscale image from a batch of vectors.
    return storage.join_batches(
        validation.validate_element(
            x, shape if shape and arrays.matches_element(x.shape, shape) else None
        )
        for x in elements
    )


def read_source(
    source: Source,
    target: TargetShape,
    split: str | None = None,
    value_range: ValueRange | None = None,
    argument_name: str = "value_range",
    expected_shape: Shape | None = None,
) -> SourceData:
    """Reads any source. Image files are decoded to `target`; other sources keep their shape."""
    value_range = validation.check_value_range(value_range, argument_name)
    if not isinstance(source, (str, os.PathLike)):
        if split is not None:
            raise ValueError(
                f"An array or a pipeline has no splits. Omit `split`. Received: split={split!r}"
            )
        data: Tensor | Dataset
        data, labels = (*source, None)[:2] if isinstance(source, tuple) else (source, None)
        if arrays.is_pipeline(data):
            data = _read_pipeline(data, expected_shape)
        names = source.class_names if isinstance(source, Labelled) else ()
        source_data = SourceData(data, lambda: labels, names)
    elif not os.fspath(source):
        raise ValueError("`source` must be a directory, a file or a TFDS name. Received: source=''")
    elif (path := Path(source).expanduser()).is_file() and is_array_file(path):
        source_data = SourceData(*read_array_file(path, split))
    elif path.exists():
        listing = directories.Listing([str(path)], [None], [])
        if path.is_dir():
            listing = directories.list_files(path, split)
        elif split not in (None, "train"):
            raise ValueError(f"{path} has no splits. Omit `split`. Received: split={split!r}")
        images, indices = read_image_files(path, listing.paths, target, value_range)
        return SourceData(images, lambda: directories.get_class_labels(listing, indices))
    elif path.suffix in (".npy", ".npz") or path.is_absolute() or str(source)[-1] in "/\\":
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    else:
        images, tfds_labels, names = read_tfds(str(source), split or "train", target, value_range)
        return SourceData(images, lambda: tfds_labels or None, names)
    has_expected_shape = expected_shape and arrays.matches_shape(
        np.shape(source_data.examples)[1:], expected_shape
    )
    shape = expected_shape if has_expected_shape else None
    examples = validation.validate_examples(source_data.examples, shape, value_range, argument_name)
    return source_data._replace(examples=examples)


def _read_image_source(
    source: Source,
    size: int | Shape | None,
    channels: int | None,
    split: str | None,
    value_range: ValueRange | None,
) -> SourceData:
    if channels not in (None, 1, 3):
        raise ValueError(f"`channels` must be 1 or 3. Received: channels={channels!r}")
    target = TargetShape(check_size(size), channels)
    data = read_source(source, target, split, value_range)
    return data._replace(examples=conform_images(data.examples, target.size, channels))


def read_images(
    source: Source,
    size: int | Shape | None = None,
    channels: int | None = None,
    split: str | None = None,
    value_range: ValueRange | None = None,
) -> np.ndarray:
    """Reads all images of `source` into one array.

    Args:
        source: A directory, an image file, a .npy or .npz file, an array, a finite pipeline, or
            a TFDS name.
        size: (height, width), or the side of a square. Images are centre-cropped and resized.
            By default arrays keep their size, and files use their most common size, reduced to
            64 px if it exceeds 128 px.
        channels: 1 or 3. Defaults to 1 if every image is greyscale, and to 3 otherwise.
        split: A TFDS split, an array name in a .npz file, or a subdirectory such as "test".
            Defaults to the training split.
        value_range: The values of black and white for pixels that are not 8-bit, such as (0, 1).
            By default float arrays are read as [-1, 1], and a detected mismatch raises a
            `ValueError`.

    Returns:
        A uint8 array of shape (count, height, width, channels).

    Example:
        pixels = np.random.default_rng(0).uniform(0, 1, (10, 32, 32, 3))
        images = dg.read_images(pixels, size=16, value_range=(0, 1))
    """
    return _read_image_source(source, size, channels, split, value_range).examples


def read_labelled_images(
    source: Source,
    size: int | Shape | None = None,
    channels: int | None = None,
    split: str | None = None,
    value_range: ValueRange | None = None,
) -> Labelled:
    """Reads all images of `source` with their class labels. Skips examples labelled -1.

    Args:
        source: A directory with one subdirectory per class, a .npy or .npz file with labels, a
            TFDS name, a tuple (images, labels), or a `Labelled`.
        size: (height, width), or the side of a square. See `read_images`.
        channels: 1 or 3. See `read_images`.
        split: The split to read. Defaults to the training split.
        value_range: The values of black and white for pixels that are not 8-bit.

    Returns:
        A `Labelled` with uint8 `images`, int32 `labels` and `class_names`.

    Example:
        source = np.zeros((3, 8, 8, 1), "uint8"), ["dog", "cat", "dog"]
        images, labels, class_names = dg.read_labelled_images(source)
    """
    return _read_image_source(source, size, channels, split, value_range).to_labelled()


def read_examples(
    source: Source,
    shape: Shape | None = None,
    split: str | None = None,
    value_range: ValueRange | None = None,
    argument_name: str = "value_range",
) -> np.ndarray:
    """Reads images or vectors from any source. Images are converted to `shape`, if given."""
    is_image = shape is not None and arrays.is_image(shape)
    target = TargetShape(shape[:2], shape[2]) if shape and is_image else storage.NATIVE_SHAPE
    examples = read_source(source, target, split, value_range, argument_name, shape).examples
    if shape is None or examples.shape[1:] == shape:
        return examples
    if is_image and shape[2] in (1, 3) and arrays.is_image(examples.shape[1:]):
        return conform_images(examples, shape[:2], shape[2])
    raise validation.create_shape_error(examples.shape[1:], shape)


def load_images(
    source: Source,
    size: int | Shape | None = None,
    channels: int | None = None,
    batch_size: int = 64,
    split: str | None = None,
    shuffle: bool = True,
    seed: int | None = 0,
    labels: bool = False,
    value_range: ValueRange | None = None,
) -> Dataset:
    """Creates a tf.data pipeline of image batches. The images are decoded once, in this call.

    Args:
        source: A directory, an image file, a .npy or .npz file, an array, a finite pipeline, or
            a TFDS name.
        size: (height, width), or the side of a square. See `read_images`.
        channels: 1 or 3. See `read_images`.
        batch_size: The number of images per batch. The last batch may be smaller.
        split: The split to read. Defaults to the training split.
        shuffle: Whether each pass uses a new random order.
        seed: The seed of the shuffle. `None` selects a random seed.
        labels: Whether to read class labels, as `read_labelled_images` does.
        value_range: The values of black and white for pixels that are not 8-bit.

    Returns:
        A `tf.data.Dataset` that yields one pass of uint8 batches. With `labels=True` it yields
        (images, labels), and has the attribute `class_names`.

    Example:
        dataset = dg.load_images(np.zeros((100, 32, 32, 3), "uint8"), size=16, batch_size=20)
        batch = next(iter(dataset))
    """
    check_integer("batch_size", batch_size, maximum=MAX_BATCH_SIZE)
    data = _read_image_source(source, size, channels, split, value_range)
    labelled_data = data.to_labelled() if labels else None
    seed = int(np.random.default_rng().integers(2**31)) if seed is None else seed
    row_count = len(labelled_data.images if labelled_data else data.examples)
    get_order = pipelines.create_pass_orders(row_count, seed if shuffle else None)
    dataset = pipelines.create_array_dataset(
        labelled_data[:2] if labelled_data else data.examples,
        row_count,
        batch_size,
        itertools.count().__next__,
        lambda pass_index, start, stop: get_order(pass_index)[start:stop],
    )
    dataset.is_shuffled = shuffle
    if labelled_data:
        dataset.class_names = labelled_data.class_names
    return dataset
