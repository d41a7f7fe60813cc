"""Estimates the fraction of a model's samples that copy its training images."""

import dataclasses
from typing import NamedTuple

import keras
import numpy as np

from tf_discgan.data import arrays, storage
from tf_discgan.data.loading import Source, SourceData, read_examples
from tf_discgan.data.validation import ValueRange
from tf_discgan.evaluation import sources
from tf_discgan.evaluation.copy_search import CANDIDATE_COUNT, CopyIndex
from tf_discgan.evaluation.statistics import Selection
from tf_discgan.metrics.intervals import Estimate, estimate_proportion
from tf_discgan.models.base import GenerativeModel
from tf_discgan.utils.arguments import check_integer

MIN_HELD_OUT_COUNT, MIN_TRAINING_COUNT = 10, CANDIDATE_COUNT
_MAX_HELD_OUT_COUNT, _DEFAULT_SAMPLE_COUNT, _PAIR_COUNT = 5000, 2000, 12
_FALSE_POSITIVE_RATE = 0.01
# Real duplicates among the held-out images would otherwise lower the threshold until it misses
# altered copies, and a few held-out images would let it rise to the ratio of ordinary samples.
_THRESHOLD_RANGE = (0.35, 0.5)


class CopyPair(NamedTuple):
    """A sample and its closest training image, as uint8 arrays, with their indices."""

    sample_index: int
    training_index: int
    sample: np.ndarray
    training_image: np.ndarray
    distance_ratio: float
    is_copy: bool


@dataclasses.dataclass(frozen=True)
class Memorization:
    """The result of `measure_memorization`.

    Attributes:
        copy_fraction: The estimated fraction of samples that copy a training image.
        interval: `copy_fraction` with the limits of its 95% interval.
        held_out_fraction: The fraction of held-out images that are detected as copies.
            `copy_fraction` is the samples' excess over it.
        threshold: The distance ratio below which an image is detected as a copy.
        sample_count: The number of samples.
        pairs: The 12 closest pairs, closest first.
    """

    copy_fraction: float
    interval: Estimate
    held_out_fraction: float
    threshold: float
    sample_count: int
    pairs: list[CopyPair] = dataclasses.field(repr=False)


def _check_images(name: str, images: np.ndarray, minimum: int) -> None:
    if len(images) < minimum or not arrays.is_image(images.shape[1:]):
        raise ValueError(
            f"`{name}` must contain at least {minimum} images. "
            f"Received: an array of shape {images.shape}"
        )


class CopyDetector:
    """Calibrates once for many measurements. Without `held_out`, it uses the lowest threshold."""

    def __init__(self, training_images: np.ndarray, held_out: np.ndarray | None) -> None:
        _check_images("training_data", training_images, MIN_TRAINING_COUNT)
        self._training_images, self._index = training_images, CopyIndex(training_images)
        self._threshold, self._held_out_rate = _THRESHOLD_RANGE[0], Estimate(0.0, 0.0, 0.0)
        if held_out is None:
            return
        _check_images("held_out_data", held_out, MIN_HELD_OUT_COUNT)
        held_out = Selection.from_examples(held_out)[:_MAX_HELD_OUT_COUNT].to_array()
        ratios = self._index.search(held_out).ratios
        quantile = np.quantile(ratios, _FALSE_POSITIVE_RATE, method="lower")
        self._threshold = float(np.clip(quantile, *_THRESHOLD_RANGE))
        self._held_out_rate = estimate_proportion(np.mean(ratios < self._threshold), len(ratios))
        if self._held_out_rate.value > 0.5:
            raise ValueError(
                "`held_out_data` must be separate from `training_data`, but "
                f"{self._held_out_rate.value:.0%} of its images are copies of training images."
            )

    def measure(self, samples: np.ndarray) -> Memorization:
        matches, baseline = self._index.search(samples), self._held_out_rate
        is_copy = matches.ratios < self._threshold
        rate = estimate_proportion(is_copy.mean(), len(samples))
        # Newcombe's interval for a difference of proportions.
        lower_margin = np.hypot(rate.value - rate.lower, baseline.upper - baseline.value)
        upper_margin = np.hypot(rate.upper - rate.value, baseline.value - baseline.lower)
        excess = rate.value - baseline.value + np.array([0, -lower_margin, upper_margin])
        # Samples with fewer detections than real images do not prove that there are no copies.
        excess[2] = max(excess[2], rate.upper - rate.value)
        interval = Estimate(*np.clip(excess / (1 - baseline.value), 0, 1).tolist())
        pairs = [
            CopyPair(
                index,
                int(matches.indices[index]),
                arrays.convert_to_uint8(np.array(samples[index])),
                arrays.convert_to_uint8(np.array(self._training_images[matches.indices[index]])),
                float(matches.ratios[index]),
                bool(is_copy[index]),
            )
            for index in np.argsort(matches.ratios)[:_PAIR_COUNT].tolist()
        ]
        return Memorization(
            interval.value, interval, float(baseline.value), self._threshold, len(samples), pairs
        )


def draw_uint8_samples(
    model: GenerativeModel, count: int, seed: int, labels: np.ndarray | None = None
) -> np.ndarray:
    batches = model.sample_batches(count, seed, labels)
    return storage.join_batches(map(arrays.convert_to_uint8, batches))


def measure_memorization(
    model_or_samples: keras.Model | Source,
    training_data: Source,
    held_out_data: Source,
    count: int | None = None,
    seed: int = 0,
    value_range: ValueRange | None = None,
    output_range: ValueRange | None = None,
) -> Memorization:
    """Estimates the fraction of samples that copy a training image. It is no privacy guarantee.

    It finds copies that are mirrored, shifted by up to 1/8 of a side, brightened, noisy or
    recompressed. It does not find crops, rotations or copies of a part of an image.

    Args:
        model_or_samples: Anything that `load_model` accepts, or a directory, file or array of
            samples.
        training_data: The model's training images: an array, a pipeline or a source of
            `load_images`. All of them are searched.
        held_out_data: At least 10 other real images, which calibrate the detection threshold.
        count: The number of samples. Defaults to 2,000 from a model, or to all stored samples.
        seed: The seed for sampling from a model.
        value_range: The (minimum, maximum) pixel values of stored images that are neither uint8
            nor in [-1, 1].
        output_range: The same for an external generator, or for samples whose range differs from
            that of the data.

    Returns:
        A `Memorization` with `copy_fraction` and the closest `pairs`.

    Example:
        rng = np.random.default_rng(0)
        training, held_out = rng.integers(256, size=(2, 50, 16, 16, 3), dtype="uint8")
        print(dg.measure_memorization(training[:, :, ::-1], training, held_out).copy_fraction)
    """
    count = count if count is None else check_integer("count", count)
    source = sources.resolve_sample_source(model_or_samples, None, value_range, output_range)
    shape = source.examples.shape[1:] if isinstance(source, SourceData) else source.example_shape
    detector = CopyDetector(
        *(read_examples(x, shape, value_range=value_range) for x in (training_data, held_out_data))
    )
    if isinstance(source, SourceData):
        return detector.measure(source.examples[:count])
    return detector.measure(draw_uint8_samples(source, count or _DEFAULT_SAMPLE_COUNT, seed))
