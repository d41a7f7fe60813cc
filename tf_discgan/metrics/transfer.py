"""Bounds on the error from training on generated data: the paper's Theorems 1, 3 and 5."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tf_discgan.metrics.comparison import Comparison, MetricResult
from tf_discgan.moments import (
    Moments,
    compute_spectral_norm,
    validate_feature_pair,
    validate_features,
)

_RIDGE_FRACTION = 0.02


def _encode_targets(
    real_labels: ArrayLike | None, other_labels: ArrayLike | None, row_counts: tuple[int, int]
) -> list[np.ndarray] | None:
    """Returns both sets' labels with one column per target. Classes are one-hot encoded."""
    if real_labels is None and other_labels is None:
        return None
    labels = [np.asarray(real_labels), np.asarray(other_labels)]
    if [column.shape[:1] for column in labels] != [(count,) for count in row_counts]:
        raise ValueError(
            f"`real_labels` and `other_labels` must have {row_counts[0]} and {row_counts[1]} rows, "
            f"or both be None. Received: real_labels.shape={labels[0].shape}, "
            f"other_labels.shape={labels[1].shape}"
        )
    targets = np.concatenate([column.reshape(len(column), -1) for column in labels])
    if targets.dtype.kind != "f" and targets.shape[1] == 1:
        targets = targets == np.unique(targets)
    targets = validate_features(targets, "real_labels or other_labels")
    return np.split(targets.astype(np.float64), row_counts[:1])


def _compute_radius_factor(radius: float, has_labels: bool) -> float:
    """Returns the maximum squared norm of w - w', or with labels of (w, -1)."""
    if not 0 <= radius < math.inf:
        raise ValueError(f"`radius` must be finite and non-negative. Received: radius={radius}")
    return 1 + radius**2 if has_labels else 4 * radius**2


def _compute_bounds(
    real: np.ndarray, other: np.ndarray, targets: list[np.ndarray] | None, radius: float
) -> np.ndarray:
    factor = _compute_radius_factor(radius, targets is not None)
    difference = Moments.from_rows(other).second_moment - Moments.from_rows(real).second_moment
    if targets is None:
        return np.array([factor * compute_spectral_norm(difference)])
    real_target_moments, other_target_moments = (
        np.column_stack([y.T @ x, (y * y).sum(axis=0)]) / len(x)
        for x, y in zip((real, other), targets, strict=True)
    )
    difference, bounds = np.pad(difference, (0, 1)), []
    for target_difference in other_target_moments - real_target_moments:
        difference[-1] = difference[:, -1] = target_difference
        bounds.append(factor * compute_spectral_norm(difference))
    return np.array(bounds)


def transfer_bound(
    real_features: ArrayLike,
    other_features: ArrayLike,
    radius: float = 1.0,
    real_labels: ArrayLike | None = None,
    other_labels: ArrayLike | None = None,
) -> float:
    """Bounds the difference in a linear model's mean squared error between two feature sets.

    Let M be the difference of the sets' second moments, and r be `radius`. Without labels, the
    target is any other such linear model, and some pair attains the bound 4 r^2 ||M||. With
    labels, the bound is (1 + r^2) ||M|| on the rows (x, y), and is not necessarily attained.

    Args:
        real_features: A matrix with one row per real example.
        other_features: A matrix with the same column count.
        radius: The maximum norm of the linear model's weights.
        real_labels: Optional labels, one per row of `real_features`. Integers and strings are
            classes, each with its own one-hot target. Floats are regression targets.
        other_labels: Labels for `other_features`. Pass both label arguments, or neither.

    Returns:
        The bound. With several targets, the maximum over them.

    Example:
        real, other = np.random.default_rng(0).normal(size=(2, 500, 8))
        bound = dg.transfer_bound(real, other, radius=2.0)
    """
    real, other = validate_feature_pair(real_features, other_features)
    targets = _encode_targets(real_labels, other_labels, (len(real), len(other)))
    return float(_compute_bounds(real, other, targets, radius).max())


def _compute_squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows, dtype=np.float64)


def _resolve_max_squared_norm(
    squared_norms: Sequence[np.ndarray], feature_norm: float | None
) -> float:
    observed_maximum = max(float(column.max()) for column in squared_norms)
    if feature_norm is not None and feature_norm**2 < observed_maximum * (1 - 1e-6):
        raise ValueError(
            "`feature_norm` must bound the norm of every row, but a row has norm "
            f"{observed_maximum**0.5:.6g}. Received: feature_norm={feature_norm}"
        )
    return observed_maximum if feature_norm is None else feature_norm**2


def _compute_deviation_bound(
    squared_norms: np.ndarray, max_squared_norm: float, event_count: int, confidence: float
) -> float:
    """Returns one set's term in Theorems 3 and 5, for weights of norm 1."""
    if not 0 < confidence < 1:
        raise ValueError(f"`confidence` must be in (0, 1). Received: confidence={confidence}")
    row_count = len(squared_norms)
    tail_term = math.sqrt(math.log(event_count / (1 - confidence)) / (2 * row_count))
    # The Rademacher complexity (2 / m) E ||sum s x x'|| is at most (2 / m) sqrt(sum ||x||^4).
    return 2 * float(np.linalg.norm(squared_norms)) / row_count + 3 * max_squared_norm * tail_term


@dataclasses.dataclass(frozen=True)
class Transfer:
    """The result of `transfer_report`. Its bounds and error have the units of `transfer_bound`.

    Attributes:
        bound: `transfer_bound` of the two sets.
        sampling_error: The maximum difference between `bound` and the bound for the underlying
            distributions (Theorem 3). It holds only if no feature vector, observed or not, has a
            norm above `feature_norm`.
        real_halves: The bound between two halves of the real rows, which measures sampling noise.
            The halves are smaller than the sets, so for equal distributions `bound` is about
            `0.7 * real_halves`.
        feature_norm: The maximum feature norm that `sampling_error` assumes.
        class_bounds: With labels, the bound for each class, in sorted order.
    """

    bound: float
    sampling_error: float
    real_halves: float
    feature_norm: float
    class_bounds: list[float]


def transfer_report(
    real_features: ArrayLike,
    other_features: ArrayLike,
    radius: float = 1.0,
    real_labels: ArrayLike | None = None,
    other_labels: ArrayLike | None = None,
    feature_norm: float | None = None,
    confidence: float = 0.95,
) -> Transfer:
    """Computes `transfer_bound`, its sampling error, and a noise baseline.

    Args:
        real_features: A matrix with one row per real example, and at least 2 rows.
        other_features: A matrix with the same column count, and at least 2 rows.
        radius: The maximum norm of the linear model's weights.
        real_labels: Optional labels for `real_features`, as for `transfer_bound`.
        other_labels: Labels for `other_features`. Pass both label arguments, or neither.
        feature_norm: An upper bound on the norm of every feature vector, observed or not.
            Defaults to the maximum norm among the rows.
        confidence: The probability, in (0, 1), with which `sampling_error` holds.

    Returns:
        A `Transfer` with `bound`, `sampling_error`, `real_halves`, `feature_norm` and
        `class_bounds`.
    """
    real, other = validate_feature_pair(real_features, other_features, min_row_count=2)
    targets = _encode_targets(real_labels, other_labels, (len(real), len(other)))
    bounds = _compute_bounds(real, other, targets, radius)
    first_half, second_half = np.array_split(np.random.default_rng(0).permutation(len(real)), 2)
    half_targets = targets and [targets[0][first_half], targets[0][second_half]]
    half_bounds = _compute_bounds(real[first_half], real[second_half], half_targets, radius)
    squared_norms = [_compute_squared_norms(rows) for rows in (real, other)]
    max_squared_norm = _resolve_max_squared_norm(squared_norms, feature_norm)
    max_squared_label = max(float(np.abs(y).max()) for y in targets) ** 2 if targets else 0.0
    max_joint_squared_norm, event_count = max_squared_norm + max_squared_label, 4 * len(bounds)
    deviation = sum(
        _compute_deviation_bound(
            column + max_squared_label, max_joint_squared_norm, event_count, confidence
        )
        for column in squared_norms
    )
    return Transfer(
        float(bounds.max()),
        _compute_radius_factor(radius, bool(targets)) * deviation,
        float(half_bounds.max()),
        math.sqrt(max_squared_norm),
        bounds.tolist() if targets else [],
    )


def mixture_error(
    real_features: ArrayLike,
    member_features: Sequence[ArrayLike],
    feature_norm: float,
    radius: float = 1.0,
    confidence: float = 0.95,
) -> float:
    """Computes the sampling error of a fitted mixture (Theorem 5).

    Args:
        real_features: A matrix with one row per real example.
        member_features: One feature matrix per member.
        feature_norm: An upper bound on the norm of every feature vector, observed or not. The
            result holds only under this assumption.
        radius: The maximum norm of the linear model's weights.
        confidence: The probability, in (0, 1), with which the result holds.

    Returns:
        The maximum amount by which the fitted mixture's true transfer bound exceeds the optimal
        mixture's.
    """
    if not len(member_features):
        raise ValueError("`member_features` must not be empty. Received: member_features=[]")
    pairs = [validate_feature_pair(real_features, rows) for rows in member_features]
    squared_norms = [
        _compute_squared_norms(rows) for rows in [pairs[0][0], *(rows for _, rows in pairs)]
    ]
    max_squared_norm = _resolve_max_squared_norm(squared_norms, feature_norm)
    real_deviation, *member_deviations = (
        _compute_deviation_bound(column, max_squared_norm, 4 * len(squared_norms), confidence)
        for column in squared_norms
    )
    # The deviations apply twice: to the fitted mixture and to the optimal one.
    factor = 2 * _compute_radius_factor(radius, has_labels=False)
    return factor * (real_deviation + max(member_deviations))


def _compute_class_bounds(
    real: np.ndarray, generated: np.ndarray, targets: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fits a ridge classifier per class on `generated`, and returns its norms, bounds and gaps.

    The gap in mean squared error is w'Mw - 2 w'm + c, where M, m and c are the differences of the
    moments xx', xy and yy. The bound is its maximum over all w with the fitted norm.
    """
    features = [rows - generated.mean(axis=0, dtype=np.float64) for rows in (real, generated)]
    targets = [column - targets[1].mean(axis=0) for column in targets]
    moments = [x.T @ x / len(x) for x in features]
    cross_moments = [x.T @ y / len(x) for x, y in zip(features, targets, strict=True)]
    # A penalty of the order of the leading eigenvalue costs little accuracy, and keeps w small.
    penalty = _RIDGE_FRACTION * np.trace(moments[1]) or 1.0
    weights = np.linalg.solve(moments[1] + penalty * np.eye(real.shape[1]), cross_moments[1])
    norms = np.linalg.norm(weights, axis=0)
    bounds = norms**2 * compute_spectral_norm(moments[1] - moments[0])
    bounds += 2 * norms * np.linalg.norm(cross_moments[1] - cross_moments[0], axis=0)
    bounds += np.abs(np.square(targets[1]).mean(axis=0) - np.square(targets[0]).mean(axis=0))
    errors = [
        np.square(x @ weights - y).mean(axis=0) for x, y in zip(features, targets, strict=True)
    ]
    return norms, bounds, np.abs(errors[1] - errors[0])


def compute_metric(comparison: Comparison) -> MetricResult:
    real, generated = comparison.real.features, comparison.generated.features
    radius, pair = comparison.radius, comparison.labelled_pair
    class_names, real_labels, generated_labels = [], None, None
    if pair:
        real_labels = pair.real.labels[: len(real)]
        generated_labels = pair.generated.labels[: len(generated)]
        class_names = [pair.real.class_names[i] for i in np.union1d(real_labels, generated_labels)]
    report = transfer_report(real, generated, radius, real_labels, generated_labels)
    target = "the worst class" if pair else "any linear target"
    notes = {
        "transfer_bound": f"on the squared error of a linear model of norm {radius:g}, {target}",
        "sampling_error": f"95%, if no feature norm exceeds the observed {report.feature_norm:.4g}",
        "real_halves": "the bound between two halves of the real data: sampling noise only",
    }
    values: dict[str, float | Mapping[str, object] | None] = {
        "transfer_bound": report.bound,
        "sampling_error": report.sampling_error,
        "real_halves": report.real_halves,
    }
    if targets := _encode_targets(real_labels, generated_labels, (len(real), len(generated))):
        columns = _compute_class_bounds(real, generated, targets)
        for name, column in zip(("norms", "bounds", "gaps"), columns, strict=True):
            values[f"class_{name}"] = dict(zip(class_names, column.tolist(), strict=True))
    return MetricResult(values, notes)
