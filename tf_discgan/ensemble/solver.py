"""EDGAN's convex problem: minimise ||sum a_k C_k - C_real||_2 over the simplex.

Projection onto a subspace cannot increase the norm, so the projected problem gives a lower bound.
At its solution, the extreme eigenpairs in the full space give an upper bound and extend the basis.
"""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tf_discgan.ensemble.frechet_solver import FrechetObjective, solve_cells
from tf_discgan.ensemble.interior_point import minimize_norm
from tf_discgan.metrics.frechet import compute_moment_distance
from tf_discgan.moments import (
    Moments,
    compute_extreme_eigenpairs,
    compute_spectral_norm,
    validate_features,
)
from tf_discgan.utils.arguments import check_choice

DEFAULT_GAP = 1e-4
MAX_MEMBERS = 500
OBJECTIVES = ("frechet", "spectral")
_MAX_ITERATIONS = 200
_VALUES_PER_BLOCK = 2**16


@dataclasses.dataclass(frozen=True)
class Mixture:
    """The result of `solve_mixture`.

    Attributes:
        weights: One non-negative weight per member. They sum to 1.
        discrepancy: 2 ||M||_2 at `weights`, where M is the mixture's second moment minus the real
            data's.
        lower_bound: A lower bound on the objective over all weights.
        frechet_distance: The Frechet distance at `weights`.
    """

    weights: np.ndarray
    discrepancy: float
    lower_bound: float
    frechet_distance: float = math.nan


def _compute_moment_difference(
    real_moment: np.ndarray,
    member_moments: Sequence[np.ndarray],
    weights: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    """Accumulates in row blocks, which fit in the CPU cache and need no temporary matrix."""
    block_size = max(1, _VALUES_PER_BLOCK // len(real_moment))
    for start in range(0, len(real_moment), block_size):
        row_slice = slice(start, start + block_size)
        block = np.negative(real_moment[row_slice], out=out[row_slice])
        for index in np.flatnonzero(weights).tolist():
            block += weights[index] * member_moments[index][row_slice]
    return out


class _Subspace:
    """An orthonormal row basis, and each C_k - C_real projected onto it."""

    def __init__(self, real_moment: np.ndarray, member_moments: Sequence[np.ndarray]) -> None:
        self._real_moment, self._member_moments = real_moment, member_moments
        self.basis = np.zeros((0, len(real_moment)))
        self.matrices = np.zeros((len(member_moments), 0, 0))

    def extend_basis(self, vectors: np.ndarray) -> None:
        from scipy.linalg.blas import dgemm

        # Orthogonalise twice: for a vector nearly in the span, one pass leaves a residual of the
        # size of its rounding error.
        for _ in range(2):
            vectors = vectors - (vectors @ self.basis.T) @ self.basis
            _, singular_values, vectors = np.linalg.svd(vectors, full_matrices=False)
            vectors = vectors[singular_values > 1e-7]
        previous_rank = len(self.basis)
        self.basis = np.concatenate([self.basis, vectors])
        # Use SciPy's BLAS, since its threads are still spin-waiting after the Lanczos iteration.
        real_product, *member_products = (
            dgemm(1.0, moment.T, vectors.T, trans_a=True).T
            for moment in [self._real_moment, *self._member_moments]
        )
        new_rows = (np.stack(member_products) - real_product) @ self.basis.T
        extended = np.pad(self.matrices, [(0, 0), (0, len(vectors)), (0, len(vectors))])
        extended[:, previous_rank:], extended[:, :, previous_rank:] = new_rows, new_rows.mT
        self.matrices = (extended + extended.mT) / 2


def check_gap(gap: float) -> float:
    if not 1e-7 <= gap < 1:
        raise ValueError(f"`gap` must be in [1e-7, 1). Received: gap={gap}")
    return gap


def _check_member_count(member_count: int) -> None:
    if not 1 <= member_count <= MAX_MEMBERS:
        raise ValueError(
            f"A mixture must have 1 to {MAX_MEMBERS} members. Received: member_count={member_count}"
        )


def solve_moments(
    real_moment: np.ndarray, member_moments: Sequence[np.ndarray], gap: float = DEFAULT_GAP
) -> Mixture:
    """Minimises the discrepancy. Second moments do not determine `frechet_distance`."""
    check_gap(gap)
    member_count = len(member_moments)
    _check_member_count(member_count)
    weights, difference = np.full(member_count, 1 / member_count), np.empty_like(real_moment)
    subspace = _Subspace(real_moment, member_moments)
    # Smaller differences are within the rounding error of the moments.
    rounding_error = 1e-12 * min(np.trace(real_moment) + np.trace(x) for x in member_moments)
    absolute_tolerance = rounding_error
    lower_bound, best_upper_bound = 0.0, np.inf
    for _ in range(_MAX_ITERATIONS):
        _compute_moment_difference(real_moment, member_moments, weights, difference)
        eigenvalues, eigenvectors = compute_extreme_eigenpairs(
            difference, 6 + member_count // 4, tolerance=gap / 100
        )
        upper_bound = float(np.abs(eigenvalues).max())
        if upper_bound - lower_bound <= gap * upper_bound + absolute_tolerance:
            return Mixture(weights, 2 * upper_bound, 2 * min(lower_bound, upper_bound))
        subspace.extend_basis(eigenvectors.T)
        norms = np.abs(np.linalg.eigvalsh(subspace.matrices)).max(axis=1)
        # A relative gap is undefined at an optimum of zero, so scale by the smallest nonzero norm.
        min_nonzero_norm = min(norms[norms > 1e3 * rounding_error], default=0.0)
        absolute_tolerance = max(rounding_error, 1e-8 * min_nonzero_norm)
        best_upper_bound = min(best_upper_bound, upper_bound)
        tolerance = gap * best_upper_bound + absolute_tolerance
        weights, scaled_lower_bound = minimize_norm(
            subspace.matrices / best_upper_bound, tolerance / best_upper_bound
        )
        lower_bound = max(lower_bound, scaled_lower_bound * best_upper_bound)
        weights[(weights < 1e-6) & (weights * norms < 0.01 * tolerance / member_count)] = 0
        weights /= weights.sum()
    raise FloatingPointError(
        f"The solver did not converge: the discrepancy is between {2 * lower_bound:.6g} and "
        f"{2 * best_upper_bound:.6g}. Increase `gap`. Received: gap={gap}"
    )


def solve_spectral(real: Moments, members: Iterable[Moments], gap: float) -> Mixture:
    """Keeps one matrix per member, if `members` is an iterator."""
    pairs = [(moments.mean, moments.second_moment) for moments in members]
    result = solve_moments(real.second_moment, [moment for _, moment in pairs], gap)
    mean, moment = (
        sum(weight * pair[index] for weight, pair in zip(result.weights, pairs, strict=True))
        for index in range(2)
    )
    if real.count < 2:
        return result
    mixed = Moments(2, np.asarray(mean), moment - np.outer(mean, mean))  # Divided by count - 1.
    return dataclasses.replace(result, frechet_distance=compute_moment_distance(real, mixed))


def compute_row_discrepancy(
    real: Moments, member_features: Sequence[np.ndarray], row_weights: Sequence[np.ndarray]
) -> float:
    difference = -real.second_moment
    for rows, weights in zip(member_features, row_weights, strict=True):
        scaled_rows = rows[weights > 0] * np.sqrt(weights[weights > 0, None])
        difference += scaled_rows.T @ scaled_rows
    return 2 * compute_spectral_norm(difference)


def _solve_frechet(real: Moments, members: Sequence[np.ndarray], gap: float) -> Mixture:
    cells = [np.zeros(len(rows), int) for rows in members]
    solution = solve_cells(FrechetObjective(real, members), cells, 1, gap)
    weights = solution.weights[:, 0]
    row_weights = [np.full(len(x), w / len(x)) for x, w in zip(members, weights, strict=True)]
    discrepancy = compute_row_discrepancy(real, members, row_weights)
    return Mixture(weights, discrepancy, solution.lower_bound, solution.distance)


def solve_mixture(
    real_features: ArrayLike,
    member_features: Sequence[ArrayLike],
    gap: float = DEFAULT_GAP,
    objective: str = "spectral",
) -> Mixture:
    """Finds the mixture weights that minimise a distance from the real features.

    Among weights with equal discrepancy, the "spectral" objective returns the most uniform.

    Args:
        real_features: A matrix with one row per real example.
        member_features: One matrix per member, with the column count of `real_features`.
        gap: The relative optimality gap at which the solver stops, in [1e-7, 1).
        objective: "spectral" minimises the discrepancy, and "frechet" the Frechet distance.

    Returns:
        A `Mixture` with `weights`, both distances, and a `lower_bound` on the objective.

    Example:
        real, first, second = np.random.default_rng(0).normal(size=(3, 500, 4))
        weights = dg.solve_mixture(real, [0.5 * first, 2.0 * second]).weights
    """
    check_choice("objective", objective, OBJECTIVES)
    real = validate_features(real_features, "real_features", 1 + (objective == "frechet"))
    members = []
    for index, features in enumerate(member_features):
        rows = validate_features(features, f"Member {index}")
        if rows.shape[1] != real.shape[1]:
            raise ValueError(
                f"Member {index} has {rows.shape[1]} columns, but `real_features` has "
                f"{real.shape[1]}. Use the same embedding for all features. "
                f"Received: member_features[{index}].shape={rows.shape}"
            )
        members.append(rows)
    _check_member_count(len(members))
    if objective == "frechet":
        return _solve_frechet(Moments.from_rows(real), members, check_gap(gap))
    return solve_spectral(Moments.from_rows(real), map(Moments.from_rows, members), gap)
