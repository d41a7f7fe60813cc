"""Second moments of feature rows, and the discrepancy between them."""

from typing import Self

import numpy as np
from keras import ops
from numpy.typing import ArrayLike, DTypeLike

from tf_discgan.backend.types import Tensor

_ROWS_PER_PRODUCT = 2048
# Beyond this size, Lanczos finds the extreme eigenvalue faster than a dense solver.
_MAX_DENSE_SOLVER_SIZE = 128


def validate_features(
    features: ArrayLike, name: str = "features", min_row_count: int = 1
) -> np.ndarray:
    """Validates a matrix with one row per example."""
    rows = np.asarray(features)
    if rows.ndim != 2 or rows.dtype.kind not in "buif" or not rows.shape[1]:
        raise ValueError(
            f"{name} must be a numeric matrix with one row per example. Flatten or embed the "
            f"examples first. Received: shape={rows.shape}, dtype={rows.dtype}"
        )
    if len(rows) < min_row_count:
        raise ValueError(
            f"{name} must have at least {min_row_count} rows. Received: shape={rows.shape}"
        )
    if not np.isfinite([rows.min(), rows.max()]).all():
        raise ValueError(f"{name} contains NaN or infinite values. Remove or correct those rows.")
    return rows


def validate_feature_pair(
    real: ArrayLike, other: ArrayLike, min_row_count: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    real = validate_features(real, "real_features", min_row_count)
    other = validate_features(other, "other_features", min_row_count)
    if real.shape[1] != other.shape[1]:
        raise ValueError(
            "`real_features` and `other_features` must have the same number of columns. "
            f"Use one embedding for both. Received: real_features.shape={real.shape}, "
            f"other_features.shape={other.shape}"
        )
    return real, other


def _mirror_lower_triangle(matrix: np.ndarray, block_size: int = 64) -> None:
    for start in range(0, len(matrix), block_size):
        block, end = slice(start, start + block_size), start + block_size
        matrix[block, block] = np.tril(matrix[block, block]) + np.tril(matrix[block, block], -1).T
        matrix[block, end:] = matrix[end:, block].T


class Moments:
    """The running count, mean and centred scatter matrix of feature rows, in constant memory."""

    def __init__(self, count: int, mean: np.ndarray, scatter: np.ndarray) -> None:
        self.count, self.mean, self.scatter = count, mean, scatter

    @classmethod
    def create_empty(cls, feature_count: int, dtype: DTypeLike = np.float64) -> Self:
        """Creates moments of no rows. `dtype` applies to the scatter matrix and its products."""
        return cls(0, np.zeros(feature_count), np.zeros((feature_count, feature_count), dtype))

    @classmethod
    def from_rows(cls, rows: np.ndarray, dtype: DTypeLike = np.float64) -> Self:
        moments = cls.create_empty(rows.shape[1], dtype)
        moments.add_rows(rows)
        return moments

    def add_rows(self, rows: np.ndarray) -> None:
        from scipy.linalg.blas import get_blas_funcs

        dtype = self.scatter.dtype
        add_product = get_blas_funcs("syrk", dtype=dtype)
        buffer = np.empty((min(len(rows), _ROWS_PER_PRODUCT) + 1, len(self.mean)), dtype)
        for start in range(0, len(rows), _ROWS_PER_PRODUCT):
            chunk = rows[start : start + _ROWS_PER_PRODUCT]
            mean = chunk.mean(axis=0, dtype=np.float64)
            total_count = self.count + len(chunk)
            # An extra row adds the difference between the two means within the same product.
            centred = buffer[: len(chunk) + 1]
            np.subtract(chunk, mean.astype(dtype), out=centred[:-1])
            centred[-1] = (mean - self.mean) * np.sqrt(self.count * len(chunk) / total_count)
            self.scatter = add_product(1, centred.T, 1, self.scatter.T, overwrite_c=True).T
            self.mean = self.mean + (mean - self.mean) * (len(chunk) / total_count)
            self.count = total_count
        _mirror_lower_triangle(self.scatter)

    @property
    def second_moment(self) -> np.ndarray:
        """X'X / n, not centred."""
        moment = self.scatter / self.count
        for row, value in zip(moment, self.mean, strict=True):  # Avoids a temporary matrix.
            row += value * self.mean
        return moment


def multiply_batch_moment(rows: Tensor, vectors: Tensor | None = None) -> Tensor:
    """Computes X'X / n or, given `vectors`, its product with them without forming the matrix."""
    right = rows if vectors is None else ops.matmul(rows, vectors)
    return ops.matmul(ops.transpose(rows), right) / ops.cast(ops.shape(rows)[0], rows.dtype)


def compute_extreme_eigenpairs(
    symmetric: np.ndarray, count: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `count` eigenvalues of largest magnitude, and their eigenvectors as columns."""
    size, scale = len(symmetric), max(symmetric.max(), -symmetric.min())
    if size <= max(_MAX_DENSE_SOLVER_SIZE, 4 * count):
        values, vectors = np.linalg.eigh(symmetric)
        indices = np.argsort(-np.abs(values))[:count]
        return values[indices], vectors[:, indices]
    if not scale:
        return np.zeros(count), np.eye(size, count)
    from scipy.linalg.blas import dsymv
    from scipy.sparse.linalg import LinearOperator, eigsh

    # Lanczos uses an absolute tolerance for small values, so scale the largest entry to 1.
    # dsymv reads one triangle, and shares ARPACK's threads, which NumPy's would compete with.
    scaled_operator = LinearOperator(
        symmetric.shape, lambda x: dsymv(1 / scale, symmetric.T, x), dtype="f8"
    )
    initial_vector = np.random.default_rng(0).standard_normal(size)
    values, vectors = eigsh(scaled_operator, count, v0=initial_vector, tol=tolerance)
    return values * scale, vectors


def compute_spectral_norm(symmetric: np.ndarray) -> float:
    return float(abs(compute_extreme_eigenpairs(symmetric, 1, tolerance=1e-10)[0][0]))


def compute_moment_discrepancy(real: Moments, other: Moments) -> float:
    return 2.0 * compute_spectral_norm(other.second_moment - real.second_moment)


def discrepancy(real_features: ArrayLike, other_features: ArrayLike) -> float:
    """Computes the discrepancy `2 ||Y'Y / n - X'X / m||_2` between two sets of features.

    This is Proposition 4 of Adlam et al., 2019. The second moments are not centred.

    Args:
        real_features: Array X of shape `(m, feature_count)`, with one row per real example.
        other_features: Array Y of shape `(n, feature_count)`, from the same embedding.

    Returns:
        A non-negative float, which is zero when the second moments are equal.

    Example:

    >>> dg.discrepancy([[1.0, 0.0]], [[2.0, 0.0]])
    6.0
    """
    real, other = validate_feature_pair(real_features, other_features)
    return compute_moment_discrepancy(Moments.from_rows(real), Moments.from_rows(other))
