"""Density and coverage, which outliers affect less than precision and recall."""

import numpy as np
from numpy.typing import ArrayLike

from tf_discgan.metrics.comparison import Comparison, MetricResult
from tf_discgan.metrics.neighbours import (
    compute_distinct_radii,
    iterate_squared_distances,
)
from tf_discgan.moments import validate_feature_pair
from tf_discgan.utils.arguments import check_integer

NEIGHBOUR_COUNT = 5


def density_coverage(
    real_features: ArrayLike, other_features: ArrayLike, neighbours: int = 5
) -> tuple[float, float]:
    """Computes density and coverage (Naeem et al., 2020).

    Args:
        real_features: A matrix with one row per real example. Duplicate rows count once.
        other_features: A matrix with the same column count.
        neighbours: Each real row's radius is the distance to its `neighbours`-th nearest real
            neighbour. Both sets must have more than `neighbours` rows.

    Returns:
        A tuple `(density, coverage)`: the mean number of radii that contain a row of
        `other_features`, divided by `neighbours`, and the fraction of radii that contain any. Real
        data has a density near 1.

    Example:
        real, other = np.random.default_rng(0).normal(size=(2, 500, 8))
        density, coverage = dg.density_coverage(real, other)
    """
    check_integer("neighbours", neighbours)
    real, other = validate_feature_pair(real_features, other_features, min_row_count=neighbours + 1)
    real, radii = compute_distinct_radii(real, neighbours)
    counts = sum((block < radii).sum(axis=0) for block in iterate_squared_distances(other, real))
    return float(np.sum(counts) / (neighbours * len(other))), float(np.mean(counts > 0))


def compute_metric(comparison: Comparison) -> MetricResult:
    if min(comparison.example_counts) <= NEIGHBOUR_COUNT:
        note = f"requires more than {NEIGHBOUR_COUNT} examples"
        return MetricResult({}, {"density": note, "coverage": note})
    features = (comparison.real.features, comparison.generated.features)
    density, coverage = density_coverage(*features, NEIGHBOUR_COUNT)
    return MetricResult({"density": density, "coverage": coverage}, {})
