"""The kernel Inception distance: KID."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tf_discgan.metrics.comparison import Comparison, MetricResult
from tf_discgan.moments import validate_feature_pair

_BLOCK_SIZE = 1024


def _split_blocks(rows: np.ndarray, block_count: int) -> list[np.ndarray]:
    """Splits `rows` into blocks whose sizes differ by at most 1, with the larger blocks last."""
    return [block[::-1] for block in np.array_split(rows[::-1], block_count)][::-1]


def _compute_kernel_mean(x: np.ndarray, y: np.ndarray) -> float:
    base = x @ y.T / x.shape[1] + 1
    kernel = base * base * base
    if x is y:
        return (kernel.sum() - np.trace(kernel)) / (len(x) * (len(x) - 1))
    return kernel.mean()


def kernel_distance(
    real_features: ArrayLike, other_features: ArrayLike
) -> tuple[float, float | None]:
    """Computes KID with TF-GAN's block estimator. Rows must be in random order.

    Args:
        real_features: A matrix with one row per real example, and at least 2 rows.
        other_features: A matrix with the same column count, and at least 2 rows.

    Returns:
        A tuple `(kid, standard_error)`. `standard_error` is `None` with only one block: it needs
        more than 1,024 rows in either set.
    """
    real, other = validate_feature_pair(real_features, other_features, min_row_count=2)
    block_count = math.ceil(max(len(real), len(other)) / _BLOCK_SIZE)
    block_count = min(block_count, len(real) // 2, len(other) // 2)
    real_blocks, other_blocks = _split_blocks(real, block_count), _split_blocks(other, block_count)
    estimates = []
    for blocks in zip(real_blocks, other_blocks, strict=True):
        x, y = (block[: 4 * _BLOCK_SIZE].astype(np.float64) for block in blocks)
        estimates.append(
            _compute_kernel_mean(x, x) + _compute_kernel_mean(y, y) - 2 * _compute_kernel_mean(x, y)
        )
    standard_error = (
        float(np.std(estimates, ddof=1) / math.sqrt(block_count)) if block_count > 1 else None
    )
    return float(np.mean(estimates)), standard_error


def compute_metric(comparison: Comparison) -> MetricResult:
    kid, standard_error = kernel_distance(comparison.real.features, comparison.generated.features)
    return MetricResult({"kid": kid, "kid_error": standard_error}, {})
