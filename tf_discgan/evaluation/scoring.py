"""`evaluate` and `statistics`, the entry points for scoring."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from tf_discgan.backend.types import Shape
from tf_discgan.data import storage
from tf_discgan.data.arrays import convert_to_uint8, is_image
from tf_discgan.data.labels import Labelled, validate_labels
from tf_discgan.data.loading import Source, SourceData, check_size, read_examples, read_images
from tf_discgan.data.validation import ValueRange
from tf_discgan.evaluation import offline, provenance, sources
from tf_discgan.evaluation.embedding import Embedding
from tf_discgan.evaluation.registry import (
    EmbeddingIdentifier,
    get_embedding,
    get_network_name,
    select_independent_embedding,
)
from tf_discgan.evaluation.results import Scores
from tf_discgan.evaluation.sources import SampleSource
from tf_discgan.evaluation.statistics import (
    MAX_FEATURE_ROWS,
    Selection,
    Statistics,
    get_cached_statistics,
)
from tf_discgan.evaluation.uncertainty import (
    MIN_INTERVAL_COUNT,
    compute_block_values,
    estimate_fid_floor,
)
from tf_discgan.metrics.comparison import Comparison, LabelledPair
from tf_discgan.metrics.intervals import BLOCK_COUNT
from tf_discgan.metrics.table import METRICS
from tf_discgan.models.base import GenerativeModel
from tf_discgan.utils.arguments import check_choice, check_integer

DEFAULT_SAMPLE_COUNT = 10_000
METRIC_NAMES = tuple(METRICS)
_DEFAULT_EMBEDDINGS = ("inception", "dinov2", "timm/resnet18.a1_in1k")


def compare_statistics(
    real: Statistics,
    generated: Statistics,
    metrics: Sequence[str],
    labelled_pair: LabelledPair | None = None,
    radius: float = 1.0,
    seed: int = 0,
) -> Scores:
    """Computes the entries of `METRICS` that are named in `metrics`, without intervals."""
    comparison = Comparison(real, generated, labelled_pair, radius, seed)
    values: dict[str, Any] = {}  # Keyword arguments of `Scores`, whose types differ by field.
    notes: dict[str, str] = {}
    for metric in (entry for name, entry in METRICS.items() if name in metrics):
        result = metric.compute(comparison)
        values |= result.values
        notes |= result.notes
        if max(comparison.example_counts) > MAX_FEATURE_ROWS:
            fields = (field for field in metric.truncated_fields if field in values)
            notes |= dict.fromkeys(fields, f"on at most {MAX_FEATURE_ROWS:,} examples of each set")
    return Scores(
        real.embedding, real.resize, real.shape, *comparison.example_counts, **values, notes=notes
    )


def add_uncertainty(
    scores: Scores, real: Statistics, generated: Statistics, metrics: Sequence[str]
) -> Scores:
    """Adds the values from which `scores` derives its intervals, and the floor of FID."""
    block_values = compute_block_values(real, generated, (METRICS[name] for name in metrics))
    note = f"require at least {MIN_INTERVAL_COUNT} feature rows of each set"
    has_enough_rows = min(len(real.features), len(generated.features)) >= MIN_INTERVAL_COUNT
    return dataclasses.replace(
        scores,
        fid_floor=estimate_fid_floor(real, scores.sample_count) if "fid" in metrics else None,
        block_values=block_values,
        real_digest=provenance.compute_digest(real.features[:BLOCK_COUNT].round(2)),
        notes=scores.notes | ({} if has_enough_rows else {"intervals": note}),
    )


def add_training_networks(scores: Scores, training_networks: Sequence[str]) -> Scores:
    notes = dict(scores.notes)
    if (get_network_name(scores.embedding) or scores.embedding) in training_networks:
        notes["embedding"] = "the model was trained or fitted against it, so it overrates the model"
    return dataclasses.replace(scores, training_networks=list(training_networks), notes=notes)


def _pair_labelled_sets(
    model: keras.Model | Labelled,
    source: SampleSource,
    data: Labelled,
    real: Selection,
    count: int,
    seed: int,
) -> LabelledPair:
    """Returns the real examples and the samples, each in the order of its feature rows."""
    class_names = list(model.class_names)
    if isinstance(source, Selection):
        labels = validate_labels(model.labels, class_names, len(source))[source.indices[:count]]
        images = storage.join_batches(source[:count].iterate_batches())
    else:
        batches = (
            np.broadcast_to(x, (len(x), *real.shape)) for x in source.sample_batches(count, seed)
        )
        images = storage.join_batches(
            map(convert_to_uint8, batches) if is_image(real.shape) else batches
        )
        labels = keras.ops.convert_to_numpy(source.sample_class_indices(count, seed))
    real_labels = validate_labels(data.labels, class_names, len(data.images), data.class_names)
    real_set = Labelled(
        storage.join_batches(real.iterate_batches()), real_labels[real.indices], class_names
    )
    return LabelledPair(real_set, Labelled(images, labels, class_names))


def _describe_training_overlap(source: SampleSource, data: SourceData) -> dict[str, str]:
    run_directory = provenance.find_run_directory(getattr(source, "source_path", None))
    shape = sources.get_example_shape(source)
    if run_directory is None or not is_image(shape):
        return {}
    images = sources.conform_if_different(data.examples, shape)
    labels = data.to_labelled().labels if data.class_names else np.empty(0)
    return provenance.describe_training_overlap(run_directory, images, labels)


def _restore_embedding(stored: Statistics, embedding: EmbeddingIdentifier | None) -> Embedding:
    if stored.embedding.startswith("fourier") and embedding in (None, "fourier"):
        if not stored.fitted_state:
            raise ValueError(
                "The statistics in `data` have no Fourier frequencies. Recompute them with "
                "`dg.statistics`."
            )
        return offline.create_fourier_embedding(**stored.fitted_state)
    return get_embedding(embedding or stored.embedding, np.zeros((1, *stored.shape)))


def statistics(
    data: Source,
    embedding: EmbeddingIdentifier | None = None,
    count: int = DEFAULT_SAMPLE_COUNT,
    size: int | Shape | None = None,
    value_range: ValueRange | None = None,
) -> Statistics:
    """Computes the feature statistics of real data, to pass to `evaluate` as `data`.

    Args:
        data: An array, a tf.data pipeline or a source of `load_images`.
        embedding: See `get_embedding`. Defaults to TF-GAN's Inception, or "fourier" for vectors.
        count: The maximum number of examples to use.
        size: The image size of the model to be scored. By default images are not resized.
        value_range: The (minimum, maximum) pixel values of images that are neither uint8 nor in
            [-1, 1].

    Returns:
        A `Statistics` instance, which `save` writes to a file.

    Example:
        real, samples = np.random.default_rng(0).normal(size=(2, 200, 4))
        dg.statistics(real).save("real.npz")
        scores = dg.evaluate(samples, "real.npz")
    """
    if size is None:
        examples = read_examples(data, value_range=value_range)
    else:
        examples = read_images(data, size, value_range=value_range)
    real, embedding = sources.select_real_examples(
        Selection.from_examples(examples), None, embedding
    )
    return get_cached_statistics(real[: check_integer("count", count, minimum=2)], embedding)


def evaluate(
    model: keras.Model | Source,
    data: Source | Statistics,
    embedding: EmbeddingIdentifier | None = None,
    count: int = DEFAULT_SAMPLE_COUNT,
    real_count: int | None = None,
    seed: int = 0,
    metrics: Sequence[str] = METRIC_NAMES,
    radius: float = 1.0,
    size: int | Shape | None = None,
    split: str | None = None,
    value_range: ValueRange | None = None,
    output_range: ValueRange | None = None,
) -> Scores:
    """Scores samples against real data, which should be held out from training.

    Args:
        model: Anything that `load_model` accepts, or a directory, file or array of samples.
        data: An array, a tf.data pipeline, a source of `load_images`, or a `Statistics` instance or
            file. If it is the result of `read_labelled_images`, and `model` is conditional or has
            labels, the scores include each class's, and the accuracy of a classifier trained on the
            samples.
        embedding: See `get_embedding`. Defaults to TF-GAN's Inception, or "fourier" for vectors.
            For a model that was trained or fitted against Inception, it defaults to "dinov2".
        count: The number of samples. For stored samples, the maximum number.
        real_count: The maximum number of real examples. Defaults to `count`. Statistics are
            always used in full.
        seed: The seed for sampling from `model`, and for training the classifier.
        metrics: Any of "inception_score", "fid", "kid", "precision_recall", "density_coverage",
            "discrepancy", "transfer", "class_scores" and "accuracy". Defaults to all.
        radius: The maximum weight norm of the linear models that `transfer_bound` covers.
        size: The image size at which stored samples and `data` are compared. A model is always
            compared at its output size.
        split: The split of `data`.
        value_range: The (minimum, maximum) pixel values of stored images that are not uint8, such
            as (0, 1).
        output_range: The same for an external generator, or for samples whose range differs from
            that of `data`.

    Returns:
        A `Scores` instance, with 95% intervals, the embedding, the resize method and the counts.

    Example:
        rng = np.random.default_rng(0)
        samples, real = rng.integers(256, size=(2, 100, 16, 16, 3), dtype="uint8")
        scores = dg.evaluate(samples, real, embedding="random_conv", metrics=["fid", "kid"])
        print(scores.fid, scores.kid)
    """
    count = check_integer("count", count, minimum=2)
    real_count = count if real_count is None else check_integer("real_count", real_count, minimum=2)
    metrics = [metrics] if isinstance(metrics, str) else metrics
    for metric in metrics:
        check_choice("metric", metric, METRICS)
    size = check_size(size)
    source = sources.resolve_sample_source(model, size, value_range, output_range)
    if isinstance(source, SourceData) and len(source.examples) < 2:
        raise ValueError(
            f"`model` must contain at least 2 samples. Received: len(model)={len(source.examples)}"
        )
    if isinstance(source, GenerativeModel):
        model = source
        source.check_sample_count(count)
        if size not in (None, source.example_shape[:2]):
            raise ValueError(
                f"`size` must be None or match the model's example shape {source.example_shape}. "
                f"Received: size={size}"
            )
    labelled_pair, notes = None, {}
    training_networks = getattr(source, "training_networks", [])
    if real := sources.read_statistics(data):
        if split is not None:
            raise ValueError(f"Statistics have no splits. Omit `split`. Received: split={split!r}")
        sample_source = sources.create_sample_source(source, real.shape)
        embedding = _restore_embedding(real, embedding)
        scored_shape = sources.get_scored_shape(sample_source, real.shape)
        if mismatch := real.describe_mismatch(embedding, scored_shape):
            raise ValueError(
                f"The statistics in `data` are incompatible: {mismatch}. Pass the real examples as "
                "`data` instead."
            )
    else:
        reference = sources.read_real_data(data, source, size, split, value_range)
        if embedding is None and is_image(reference.examples.shape[1:]):
            embedding = select_independent_embedding(_DEFAULT_EMBEDDINGS, training_networks)
        selection, embedding = sources.select_real_examples(
            Selection.from_examples(reference.examples), None, embedding
        )
        sample_source = sources.create_sample_source(source, selection.shape)
        real = get_cached_statistics(selection[:real_count], embedding)
        notes = _describe_training_overlap(sample_source, reference)
        if isinstance(data, Labelled) and getattr(model, "class_names", None):
            labelled_pair = _pair_labelled_sets(
                model, sample_source, data, selection[:real_count], count, seed
            )
    generated = sources.compute_sample_statistics(
        sample_source, embedding, count, seed, MAX_FEATURE_ROWS, shape=real.shape
    )
    scores = compare_statistics(real, generated, metrics, labelled_pair, radius, seed)
    scores = dataclasses.replace(scores, notes=scores.notes | notes)
    return add_training_networks(
        add_uncertainty(scores, real, generated, metrics), training_networks
    )
