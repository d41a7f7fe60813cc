"""The Frechet distance between Gaussian fits of two feature sets: FID."""

import numpy as np
from numpy.typing import ArrayLike

from tf_discgan.metrics.comparison import Comparison, MetricResult
from tf_discgan.moments import Moments, validate_feature_pair

_MIN_FLOAT32_FEATURE_COUNT = 256
# Below this ratio, the bias of FID exceeds most differences between models.
_MIN_EXAMPLES_PER_FEATURE = 2


class _Gaussian:
    """Moments with a Cholesky factor: scatter[order][:, order] = factor @ factor.T."""

    def __init__(self, moments: Moments) -> None:
        from scipy.linalg import lapack

        self.moments, self.variances = moments, moments.scatter.diagonal().astype(np.float64)
        self.rank, self.order = len(self.variances), np.arange(len(self.variances))
        # Most covariances need no pivoting, which is slower.
        self.factor, error_code = lapack.dpotrf(moments.scatter.T, lower=True, clean=False)
        if error_code or not self._has_independent_features():
            self.factor, pivots, self.rank, _ = lapack.dpstrf(moments.scatter.T, lower=True)
            self.factor[:, self.rank :] = 0
            self.order = pivots - 1

    def _has_independent_features(self) -> bool:
        """Whether no non-constant feature is nearly a linear combination of the others."""
        residual_variances = self.factor.diagonal()[: self.rank] ** 2
        return self.rank == np.count_nonzero(self.variances) and bool(
            (residual_variances > 1e-3 * self.variances[self.order[: self.rank]]).all()
        )

    def is_accurate_in_float32(self) -> bool:
        return 1e-15 < float(self.variances.max()) < 1e30 and self._has_independent_features()

    def compute_distance(self, other: "_Gaussian") -> float:
        """With A = LL', tr sqrt(AB) is the sum of square roots of the real eigenvalues of L'BL."""
        from scipy.linalg import eigvalsh, lapack

        # Factor the matrix of lower rank, to avoid square roots of rounding errors.
        if other.rank < self.rank:
            return other.compute_distance(self)
        first, second = self.moments, other.moments
        permuted = second.scatter.take(self.order, 0).take(self.order, 1)
        product, _ = lapack.dsygst(permuted.T, self.factor, itype=2, lower=True, overwrite_a=True)
        eigenvalues = eigvalsh(
            product[: self.rank, : self.rank], overwrite_a=True, check_finite=False
        )
        normalizer = (first.count - 1) * (second.count - 1)
        sqrt_trace = np.sqrt(np.maximum(eigenvalues, 0) / normalizer).sum()
        trace_sum = sum(
            gaussian.variances.sum() / (gaussian.moments.count - 1) for gaussian in (self, other)
        )
        return max(0.0, float(np.sum((first.mean - second.mean) ** 2) + trace_sum - 2 * sqrt_trace))


def compute_moment_distance(real: Moments, other: Moments) -> float:
    return _Gaussian(real).compute_distance(_Gaussian(other))


def _fit_gaussian(rows: np.ndarray) -> _Gaussian:
    """Uses float32 products where they are accurate, since they take half the time."""
    if rows.dtype == np.float32 and len(rows) > rows.shape[1] >= _MIN_FLOAT32_FEATURE_COUNT:
        gaussian = _Gaussian(Moments.from_rows(rows, np.float32))
        if gaussian.is_accurate_in_float32():
            return gaussian
    return _Gaussian(Moments.from_rows(rows))


def frechet_distance(real_features: ArrayLike, other_features: ArrayLike) -> float:
    """Computes the Frechet distance between Gaussians fitted to two feature sets.

    On Inception features, this is FID.

    Args:
        real_features: A matrix with one row per real example, and at least 2 rows.
        other_features: A matrix with the same column count, and at least 2 rows.

    Returns:
        The non-negative squared distance. Lower is better.

    Example:
        real, other = np.random.default_rng(0).normal(size=(2, 500, 8))
        fid = dg.frechet_distance(real, other)
    """
    real, other = validate_feature_pair(real_features, other_features, min_row_count=2)
    return _fit_gaussian(real).compute_distance(_fit_gaussian(other))


def compute_metric(comparison: Comparison) -> MetricResult:
    fid = compute_moment_distance(comparison.real.moments, comparison.generated.moments)
    example_count = min(comparison.example_counts)
    feature_count = len(comparison.real.moments.mean)
    note = (
        f"strongly biased upwards, with {example_count:,} examples for {feature_count:,} features; "
        "compare KID (the metric kid), which is unbiased"
    )
    is_biased = example_count < _MIN_EXAMPLES_PER_FEATURE * feature_count
    return MetricResult({"fid": fid}, {"fid": note} if is_biased else {})
