"""The sampling noise of scores: their values on blocks of the examples, and the floor of FID."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from tf_discgan.evaluation.statistics import Statistics
from tf_discgan.metrics.comparison import Comparison, Metric
from tf_discgan.metrics.frechet import frechet_distance
from tf_discgan.metrics.intervals import BLOCK_COUNT
from tf_discgan.moments import Moments

# Each block then has enough rows for the nearest-neighbour metrics.
MIN_INTERVAL_COUNT = 6 * BLOCK_COUNT
# The jackknife repeats a quadratic computation, so it runs on a subset and is rescaled.
_MAX_JACKKNIFE_ROWS = 2000


@dataclasses.dataclass
class _BlockSummary:
    moments: Moments
    features: np.ndarray
    class_sums: np.ndarray


def _project_onto_span(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Reduces the column count, which changes neither FID nor the discrepancy."""
    if len(first) + len(second) >= first.shape[1]:
        return [first, second]
    coordinates = np.linalg.qr(np.concatenate([first, second], dtype=np.float64).T, mode="r").T
    return np.split(coordinates, [len(first)])


def _compute_distance(first: np.ndarray, second: np.ndarray) -> float:
    return frechet_distance(*_project_onto_span(first, second))


def _create_block_pair(sets: tuple[Statistics, Statistics], index: int) -> list[_BlockSummary]:
    blocks = [statistics.features[index::BLOCK_COUNT] for statistics in sets]
    projected = _project_onto_span(*blocks)
    return [
        _BlockSummary(
            Moments.from_rows(coordinates),
            block,
            x.block_class_sums[index] if len(x.block_class_sums) else np.zeros(0),
        )
        for x, block, coordinates in zip(sets, blocks, projected, strict=True)
    ]


def _create_complement_pair(
    sets: tuple[Statistics, Statistics], index: int, fraction: float
) -> list[_BlockSummary]:
    """Returns the first `fraction` of each set's rows, without block `index`."""
    subsets = (
        x.features[: max(MIN_INTERVAL_COUNT, round(fraction * len(x.features)))] for x in sets
    )
    complements = (np.delete(rows, np.s_[index::BLOCK_COUNT], axis=0) for rows in subsets)
    return [
        _BlockSummary(x.moments, rows, np.zeros(0))
        for x, rows in zip(sets, complements, strict=True)
    ]


def compute_block_values(
    real: Statistics, generated: Statistics, metrics: Iterable[Metric]
) -> dict[str, list[float]]:
    """Returns one value per block for each score, whose mean has the score's standard error.

    The blocks of `real` depend only on the counts, so two models' values are paired.
    """
    values: dict[str, list[float]] = {}
    sets, metrics = (real, generated), [metric for metric in metrics if metric.interval_fields]
    row_counts = [len(x.features) for x in sets]
    if not metrics or min(row_counts) < MIN_INTERVAL_COUNT:
        return values
    fraction = min(1.0, _MAX_JACKKNIFE_ROWS / math.sqrt(math.prod(row_counts)))
    for index in range(BLOCK_COUNT):
        blocks, complements = (
            _create_block_pair(sets, index),
            _create_complement_pair(sets, index, fraction),
        )
        for metric in metrics:
            pair = complements if metric.uses_jackknife else blocks
            scale = (BLOCK_COUNT - 1) * fraction**0.5 if metric.uses_jackknife else 1.0
            for name, value in metric.compute(Comparison(pair[0], pair[1])).values.items():
                if name in metric.interval_fields and isinstance(value, float):
                    values.setdefault(name, []).append(scale * value)
    return values


def estimate_fid_floor(real: Statistics, sample_count: int) -> float | None:
    """Extrapolates the FID of `sample_count` further real examples, from that between subsets."""
    rows = real.features
    if len(rows) < MIN_INTERVAL_COUNT:
        return None
    halves, quarters, eighths = (
        np.mean(
            [_compute_distance(rows[x::count], rows[x + 1 :: count]) for x in range(0, count, 2)]
        )
        for count in (2, 4, 8)
    )
    if min(halves, quarters, eighths) <= 0:
        return 0.0
    # The bias is a power of 1 / m + 1 / n, whose exponent rises to 1 with the counts.
    doubling_count = -np.log2((1 / real.moments.count + 1 / sample_count) * len(rows) / 4)
    exponent = np.log2(quarters / halves)
    exponent += max(0, exponent - np.log2(eighths / quarters)) * (doubling_count + 1) / 2
    return float(halves * 2 ** (-doubling_count * np.clip(exponent, 0, 1)))
