"""Pairwise distances between feature rows, in blocks."""

from collections.abc import Iterator

import numpy as np

_DISTANCE_BLOCK_ROWS = 1024
_DUPLICATE_BLOCK_ROWS, _DUPLICATE_TOLERANCE = 64, 1e-9


def iterate_squared_distances(rows: np.ndarray, other_rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the matrix of squared distances from `rows` to `other_rows`, in row blocks."""
    mean = other_rows.mean(axis=0, dtype=np.float64)
    other_rows = (other_rows - mean).astype(np.float32)
    squared_norms = np.einsum("ij,ij->i", other_rows, other_rows)
    for start in range(0, len(rows), _DISTANCE_BLOCK_ROWS):
        block = (rows[start : start + _DISTANCE_BLOCK_ROWS] - mean).astype(np.float32)
        block_squared_norms = np.einsum("ij,ij->i", block, block)[:, None]
        distances = (-2 * block) @ other_rows.T
        distances += block_squared_norms
        distances += squared_norms
        # Remove rounding error, so that equal rows have a distance of exactly zero.
        distances[distances < 1e-5 * block_squared_norms] = 0
        yield distances


def compute_neighbour_distances(rows: np.ndarray, k: int) -> np.ndarray:
    """Returns each row's squared distance to its `k`-th nearest neighbour, excluding itself."""
    blocks = iterate_squared_distances(rows, rows)
    return np.concatenate([np.partition(block, k)[:, k].copy() for block in blocks])


def drop_duplicate_rows(rows: np.ndarray) -> np.ndarray:
    """Keeps the first of each group of rows that are equal up to rounding."""
    # Sorting by a random projection makes equal rows adjacent, so compare only adjacent blocks.
    order = np.argsort(rows @ np.random.default_rng(0).normal(size=rows.shape[1]), kind="stable")
    is_duplicate = np.zeros(len(rows), bool)
    for start in range(0, len(rows), _DUPLICATE_BLOCK_ROWS):
        indices = order[max(0, start - _DUPLICATE_BLOCK_ROWS) : start + _DUPLICATE_BLOCK_ROWS]
        centred = rows[indices] - rows[indices[0]].astype(np.float64)
        squared_norms = np.einsum("ij,ij->i", centred, centred)
        distances = squared_norms[:, None] + squared_norms - 2 * centred @ centred.T
        tolerance = _DUPLICATE_TOLERANCE * (squared_norms.max() or 1.0)
        is_duplicate[indices] |= np.tril(distances <= tolerance, -1).any(axis=1)
    return rows[~is_duplicate] if is_duplicate.any() else rows


def compute_distinct_radii(rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct rows and their squared radii, which duplicates would reduce to zero."""
    rows = drop_duplicate_rows(rows)
    return rows, compute_neighbour_distances(rows, min(k, len(rows) - 1))
