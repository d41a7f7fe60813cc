"""Minimises the Frechet distance from the real features over the weights of cells of rows.

With the real covariance A A' and rows x centred on the real mean, the squared distance is
E||x||^2 + tr(A A') - 2 tr sqrt(S), where S is the covariance of A'x. It is convex in the weights.
For any positive definite B, 2 tr sqrt(S) <= tr(B S) + tr(inverse(B)). That makes a linear lower
bound, whose minimum over the feasible weights certifies the result.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_discgan.moments import Moments

MAX_CELLS = 1000
# A cell's weight within its member is at most this multiple of its frequency, which is the mean
# draw count of rejection sampling. The margin below 8 covers the error of the frequencies.
MAX_WEIGHT_RATIO = 7.0
_MAX_EVALUATIONS = 150
_ROWS_PER_BLOCK = 2048


class CellSolution(NamedTuple):
    """`weights` and `frequencies` have one row per member, and one column per cell."""

    weights: np.ndarray
    frequencies: np.ndarray
    distance: float
    lower_bound: float


class FrechetObjective:
    """The distance as a function of one weight per feature row, over all members' rows."""

    def __init__(self, real: Moments, member_features: Sequence[np.ndarray]) -> None:
        variances, vectors = np.linalg.eigh(real.scatter / (real.count - 1))
        is_nonzero = variances > 1e-7 * variances[-1]
        factor = vectors[:, is_nonzero] * np.sqrt(variances[is_nonzero])
        self.real_variance = float(variances.clip(0).sum())
        self._scale = float(variances[-1]) if is_nonzero.any() else 1.0
        row_count = sum(map(len, member_features))
        self._rows = np.empty((row_count, factor.shape[1]), np.float32)
        self._squared_norms, end = np.empty(row_count), 0
        for features in member_features:
            for start in range(0, len(features), _ROWS_PER_BLOCK):
                centred = features[start : start + _ROWS_PER_BLOCK] - real.mean
                end += len(centred)
                self._rows[end - len(centred) : end] = centred @ factor / self._scale
                self._squared_norms[end - len(centred) : end] = np.square(centred).sum(axis=1)

    def linearize(self, row_weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the distance, and row costs whose mean under any weights is a lower bound."""
        rank = self._rows.shape[1]
        mean, covariance = np.zeros(rank), np.zeros((rank, rank))
        active_indices = np.flatnonzero(row_weights > 0)
        for indices in np.array_split(active_indices, 1 + len(active_indices) // _ROWS_PER_BLOCK):
            rows = self._rows[indices].astype(np.float64)
            mean += row_weights[indices] @ rows
            rows *= np.sqrt(row_weights[indices, None])
            covariance += rows.T @ rows
        eigenvalues, vectors = np.linalg.eigh(covariance - np.outer(mean, mean))
        roots = np.sqrt(eigenvalues.clip(0))
        distance = row_weights @ self._squared_norms + self.real_variance
        distance -= 2 * self._scale * roots.sum()
        # The gradient is infinite along a direction that the weighted rows do not span.
        roots = np.maximum(roots, 1e-7)
        whitening = (vectors / np.sqrt(roots)).astype(np.float32)
        costs = self._squared_norms + self.real_variance - self._scale * roots.sum()
        # float32 suffices here, because the rounding errors average out over a cell's rows.
        for start in range(0, len(costs), _ROWS_PER_BLOCK):
            block = slice(start, start + _ROWS_PER_BLOCK)
            whitened = (self._rows[block] - mean.astype(np.float32)) @ whitening
            costs[block] -= self._scale * np.square(whitened).sum(axis=1, dtype=np.float64)
        return max(0.0, float(distance)), costs


def _minimize_linear_cost(costs: np.ndarray, limits: np.ndarray) -> float:
    """The minimum fills one member's cells to their `limits`, in order of cost."""
    order = np.argsort(costs, axis=1)
    filled = np.minimum(np.take_along_axis(limits, order, 1).cumsum(axis=1), 1)
    weights = np.diff(filled, prepend=0)
    return float((weights * np.take_along_axis(costs, order, 1)).sum(axis=1).min())


def solve_cells(
    objective: FrechetObjective, member_cells: Sequence[np.ndarray], cell_count: int, gap: float
) -> CellSolution:
    """`member_cells` has each row's cell index. An empty cell gets zero weight."""
    from scipy.linalg import block_diag
    from scipy.optimize import LinearConstraint, minimize

    shape = (len(member_cells), cell_count)
    cells = np.concatenate([index * cell_count + x for index, x in enumerate(member_cells)])
    counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    frequencies = counts / counts.sum(axis=1, keepdims=True)
    limits, divisors = MAX_WEIGHT_RATIO * frequencies, np.maximum(counts, 1).ravel()
    best = CellSolution(frequencies / shape[0], frequencies, np.inf, 0.0)
    evaluation_count = 0

    def evaluate_weights(variables: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, evaluation_count
        weights = np.where((variables > 1e-9) & (counts.ravel() > 0), variables, 0)
        weights /= weights.sum()
        distance, row_costs = objective.linearize((weights / divisors)[cells])
        costs = np.bincount(cells, row_costs, counts.size) / divisors
        lower_bound = max(best.lower_bound, _minimize_linear_cost(costs.reshape(shape), limits))
        if distance < best.distance:
            best = best._replace(weights=weights.reshape(shape), distance=distance)
        best = best._replace(lower_bound=min(lower_bound, best.distance))
        evaluation_count += 1
        tolerance = gap * best.distance + 1e-9 * objective.real_variance
        if best.distance - best.lower_bound <= tolerance or evaluation_count == _MAX_EVALUATIONS:
            raise StopIteration
        # The gradient keeps the constant of the normalised objective, which is zero at `weights`.
        return distance / scale, (costs - weights @ costs) / scale

    # The curvature is of the order of the real variance, and SLSQP starts from the identity.
    scale = objective.real_variance or 1.0
    ratio_matrix = block_diag(*(row[:, None] - np.eye(cell_count) for row in limits))
    constraints = [LinearConstraint(np.ones((1, counts.size)), 1, 1)]
    constraints += [LinearConstraint(ratio_matrix, 0)] if cell_count > 1 else []
    with contextlib.suppress(StopIteration):
        minimize(
            evaluate_weights,
            best.weights.ravel(),
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * counts.size,
            constraints=constraints,
            options={"maxiter": _MAX_EVALUATIONS, "ftol": 1e-15},
        )
    return best
