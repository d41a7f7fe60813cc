"""Precision and recall from nearest-neighbour radii."""

import numpy as np
from numpy.typing import ArrayLike

from tf_discgan.metrics.comparison import Comparison, MetricResult
from tf_discgan.metrics.neighbours import (
    compute_distinct_radii,
    compute_neighbour_distances,
    iterate_squared_distances,
)
from tf_discgan.moments import validate_feature_pair
from tf_discgan.utils.arguments import check_integer

_NEIGHBOUR_COUNT = 3


def precision_recall(
    real_features: ArrayLike, other_features: ArrayLike, neighbours: int = 3
) -> tuple[float, float]:
    """Computes k-nearest-neighbour precision and recall (Kynkaanniemi et al., 2019).

    Args:
        real_features: A matrix with one row per real example. Duplicate rows count once.
        other_features: A matrix with the same column count.
        neighbours: Each row's radius is the distance to its `neighbours`-th nearest neighbour in
            its own set. Both sets must have more than `neighbours` rows.

    Returns:
        A tuple `(precision, recall)`: the fraction of `other_features` within the radius of a real
        row, and the fraction of `real_features` within the radius of a row of `other_features`.
    """
    check_integer("neighbours", neighbours)
    real, other = validate_feature_pair(real_features, other_features, min_row_count=neighbours + 1)
    real, real_radii = compute_distinct_radii(real, neighbours)
    # Keep the duplicates in `other`, where they should reduce recall.
    other_radii = compute_neighbour_distances(other, neighbours)
    precise_count, is_recalled, start = 0, np.zeros(len(real), bool), 0
    for distances in iterate_squared_distances(other, real):
        precise_count += int((distances <= real_radii).any(axis=1).sum())
        is_recalled |= (distances <= other_radii[start : start + len(distances), None]).any(axis=0)
        start += len(distances)
    return float(precise_count / len(other)), float(is_recalled.mean())


def compute_metric(comparison: Comparison) -> MetricResult:
    if min(comparison.example_counts) <= _NEIGHBOUR_COUNT:
        note = f"requires more than {_NEIGHBOUR_COUNT} examples"
        return MetricResult({}, {"precision": note, "recall": note})
    features = (comparison.real.features, comparison.generated.features)
    precision, recall = precision_recall(*features, _NEIGHBOUR_COUNT)
    return MetricResult({"precision": precision, "recall": recall}, {})
