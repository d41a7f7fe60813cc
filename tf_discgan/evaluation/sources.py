"""Resolves the inputs of `evaluate`, a sample source and real data, to one example shape."""

import os
from pathlib import Path

import keras
import numpy as np

from tf_discgan.backend.types import Shape, Strategy
from tf_discgan.data import arrays, storage
from tf_discgan.data.array_files import is_statistics_file
from tf_discgan.data.loading import Source, SourceData, conform_images, read_examples, read_source
from tf_discgan.data.storage import TargetShape
from tf_discgan.data.validation import ValueRange, create_shape_error
from tf_discgan.evaluation.embedding import Embedding
from tf_discgan.evaluation.registry import EmbeddingIdentifier, get_embedding
from tf_discgan.evaluation.statistics import Selection, Statistics, get_cached_statistics
from tf_discgan.models.base import GenerativeModel
from tf_discgan.saving.loading import is_model_source, load_model

type SampleSource = GenerativeModel | Selection


def get_example_shape(source: SampleSource) -> Shape:
    return source.shape if isinstance(source, Selection) else source.example_shape


def read_statistics(data: object) -> Statistics | None:
    """Returns `None` unless `data` is a `Statistics` instance or the path of a saved one."""
    if isinstance(data, (str, os.PathLike)) and is_statistics_file(Path(data).expanduser()):
        return Statistics.load(Path(data).expanduser())
    return data if isinstance(data, Statistics) else None


def _count_channels(images: np.ndarray) -> int:
    """Returns 1 if every pixel is grey, in any colour mode, and otherwise 3."""
    if images.shape[-1] < 3:
        return 1
    return 1 if all((image[..., :3] == image[..., :1]).all() for image in images) else 3


def conform_if_different(images: np.ndarray, shape: Shape) -> np.ndarray:
    return images if images.shape[1:] == shape else conform_images(images, shape[:2], shape[2])


def resolve_sample_source(
    model: keras.Model | Source,
    size: Shape | None,
    value_range: ValueRange | None,
    output_range: ValueRange | None,
) -> GenerativeModel | SourceData:
    """Loads a model or reads stored samples. Samples are resized only if `size` is set."""
    if is_model_source(model):
        return load_model(model, output_range, compile=False)
    range_name = "value_range" if output_range is None and value_range is None else "output_range"
    target_shape = TargetShape(size) if size else storage.NATIVE_SHAPE
    samples = read_source(model, target_shape, None, output_range or value_range, range_name)
    if size is None:
        return samples
    return samples._replace(examples=conform_images(samples.examples, size, None))


def read_real_data(
    data: Source,
    source: GenerativeModel | SourceData,
    size: Shape | None,
    split: str | None,
    value_range: ValueRange | None,
) -> SourceData:
    """Reads the real data at the image size of `source`, in RGB if either set has colour."""
    is_model = isinstance(source, GenerativeModel)
    shape = source.example_shape if is_model else source.examples.shape[1:]  # type: ignore[union-attr]
    # A model has the size of its training data, so real images are resized as that data was.
    # Stored samples imply no such size, so downscaling the real images requires `size`.
    is_resizable = arrays.is_image(shape) and (is_model or size is not None)
    target_shape = TargetShape(shape[:2]) if is_resizable else storage.NATIVE_SHAPE
    real = read_source(data, target_shape, split, value_range, expected_shape=shape)
    real_shape = real.examples.shape[1:]
    if not (arrays.is_image(shape) and arrays.is_image(real_shape)) or shape[2] not in (1, 3):
        if real_shape != shape:
            raise create_shape_error(real_shape, shape)
        return real
    if not is_resizable and (real_shape[0] > shape[0] or real_shape[1] > shape[1]):
        raise ValueError(
            f"The samples are {shape[0]}x{shape[1]}, but the real images are "
            f"{real_shape[0]}x{real_shape[1]}. To downscale the real images, pass "
            f"`size={shape[:2]}`, or --size={shape[0]}x{shape[1]} on the command line."
        )
    channels = shape[2] if is_model else _count_channels(source.examples)  # type: ignore[union-attr]
    channels = max(channels, _count_channels(real.examples))
    return real._replace(examples=conform_if_different(real.examples, (*shape[:2], channels)))


def create_sample_source(source: GenerativeModel | SourceData, shape: Shape) -> SampleSource:
    """Orders stored samples by hash, and converts them to the channels of `shape` if lossless."""
    if isinstance(source, GenerativeModel):
        return source
    samples = source.examples
    is_same_size = arrays.is_image(shape) and samples.shape[1:-1] == shape[:2]
    if is_same_size and shape[2] in (1, 3) and _count_channels(samples) <= shape[2]:
        samples = conform_if_different(samples, shape)
    return Selection.from_examples(samples)


def get_scored_shape(source: SampleSource, real_shape: Shape) -> Shape:
    """Returns the example shape of `source`, after greyscale is tiled to an RGB `real_shape`."""
    shape = get_example_shape(source)
    return real_shape if (*shape[:2], 3 * shape[-1]) == real_shape == (*shape[:2], 3) else shape


def compute_sample_statistics(
    source: SampleSource,
    embedding: Embedding,
    count: int,
    seed: int,
    max_feature_rows: int,
    strategy: Strategy | None = None,
    shape: Shape | None = None,
) -> Statistics:
    """`shape` is the result of `get_scored_shape`, and defaults to `source.example_shape`."""
    if isinstance(source, Selection):
        return get_cached_statistics(source[:count], embedding, max_feature_rows, strategy)
    shape = shape or source.example_shape
    batches = (np.broadcast_to(x, (len(x), *shape)) for x in source.sample_batches(count, seed))
    return Statistics.from_batches(batches, count, shape, embedding, max_feature_rows, strategy)


def select_real_examples(
    data: Source | Selection,
    shape: Shape | None,
    embedding: EmbeddingIdentifier | None,
    value_range: ValueRange | None = None,
) -> tuple[Selection, Embedding]:
    """Returns the real examples ordered by hash, and the embedding fitted to them."""
    if not isinstance(data, Selection):
        data = Selection.from_examples(read_examples(data, shape, value_range=value_range))
    if len(data) < 2:
        raise ValueError(
            f"`data` must contain at least 2 examples. Received: len(data)={len(data)}"
        )
    return data, get_embedding(embedding, data[:1024].to_array())
