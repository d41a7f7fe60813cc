"""A grid of samples and their nearest training images, to detect memorization."""

import keras
import numpy as np
from PIL import Image

from tf_discgan.data import arrays
from tf_discgan.data.grids import grid
from tf_discgan.data.loading import Source, SourceData, read_examples
from tf_discgan.data.validation import ValueRange
from tf_discgan.evaluation import sources
from tf_discgan.evaluation.registry import EmbeddingIdentifier, get_embedding
from tf_discgan.evaluation.statistics import Selection
from tf_discgan.metrics.neighbours import iterate_squared_distances
from tf_discgan.utils.arguments import check_integer


def nearest_images(
    model: keras.Model | Source,
    data: Source,
    embedding: EmbeddingIdentifier | None = "identity",
    count: int = 12,
    neighbours: int = 5,
    seed: int = 0,
    value_range: ValueRange | None = None,
    output_range: ValueRange | None = None,
) -> Image.Image:
    """Renders each sample next to its nearest images in `data`.

    Args:
        model: Anything that `load_model` accepts, or a directory, file or array of samples.
        data: An array, a tf.data pipeline or a source of `load_images`. All of it is searched.
        embedding: The feature space in which distances are measured. See `get_embedding`.
        count: The number of samples, at most 1,000.
        neighbours: The number of nearest images per sample.
        seed: The seed for sampling from `model`.
        value_range: The (minimum, maximum) pixel values of stored images that are neither uint8
            nor in [-1, 1].
        output_range: The same for an external generator, or for samples whose range differs from
            that of `data`.

    Returns:
        A PIL image with one row per sample: the sample, then its neighbours, nearest first.

    Example:
        images = np.random.default_rng(0).integers(256, size=(50, 8, 8, 3), dtype="uint8")
        dg.nearest_images(images[:4], images, neighbours=2).save("nearest.png")
    """
    check_integer("count", count, maximum=1000)
    source = sources.resolve_sample_source(model, None, value_range, output_range)
    sample_source = (
        Selection.from_examples(source.examples) if isinstance(source, SourceData) else source
    )
    real = read_examples(data, sources.get_example_shape(sample_source), value_range=value_range)
    embedding, shape = get_embedding(embedding, real), real.shape[1:]
    if isinstance(sample_source, Selection):
        samples = sample_source[:count].to_array()
    else:
        samples = sample_source.sample(count, seed)
    features = np.concatenate(
        [batch["features"] for batch in embedding.embed_batches([samples], shape)]
    )
    distances = np.hstack(
        [
            next(iterate_squared_distances(features, batch["features"]))
            for batch in embedding.embed_batches([real], shape)
        ]
    )
    nearest = real[np.argsort(distances)[:, : check_integer("neighbours", neighbours)]]
    rows = np.concatenate(
        [arrays.convert_to_uint8(samples)[:, None], arrays.convert_to_uint8(nearest)], axis=1
    )
    return grid(rows.reshape(-1, *shape), columns=rows.shape[1])
