"""A primal-dual interior-point method for the mixture problem on small matrices.

Minimises t + regularization * ||a||^2 over the simplex, subject to -tI <= sum a_k A_k <= tI.
The setup time of general SDP solvers exceeds this method's solve time.
"""

import numpy as np

_MAX_ITERATIONS = 60
_FRACTION_TO_BOUNDARY = 0.97


def _compute_step_size(
    inverse_factors: np.ndarray, matrix_directions: np.ndarray, relative_directions: np.ndarray
) -> float:
    """Returns a step size of at most 1 that keeps matrices and scalars strictly positive."""
    scaled_directions = inverse_factors @ matrix_directions @ inverse_factors.mT
    minimum = min(np.linalg.eigvalsh(scaled_directions).min(), relative_directions.min())
    return _FRACTION_TO_BOUNDARY / max(-minimum, _FRACTION_TO_BOUNDARY)


class _Iterate:
    """x = (a, t), with `duals` for the slacks tI -+ A(a), and `multipliers` for a >= 0."""

    def __init__(self, matrices: np.ndarray, regularization: float) -> None:
        count, size, _ = matrices.shape
        identity = np.broadcast_to(np.eye(size), (1, 2, size, size))
        self.terms = np.concatenate([np.stack([-matrices, matrices], axis=1), identity])
        self.flat_terms = self.terms.reshape(count + 1, -1)
        self.regularization = regularization
        self.x = np.full(count + 1, 1 / count)
        self.x[-1] = 1.5 * np.abs(np.linalg.eigvalsh(matrices.mean(axis=0))).max() + 1e-3
        self.duals = identity[0] / (2 * size)
        self.multipliers = np.full(count, self.x[-1] * count / (2 * size))
        self.complementary_pair_count = 2 * size + count

    def compute_slacks(self, x: np.ndarray) -> np.ndarray:
        return (x @ self.flat_terms).reshape(self.duals.shape)

    def compute_gap(self, x: np.ndarray, duals: np.ndarray, multipliers: np.ndarray) -> float:
        return float(np.vdot(self.compute_slacks(x), duals) + x[:-1] @ multipliers)

    def apply_step(self) -> None:
        """Applies Mehrotra's predictor-corrector step, along the HKM direction."""
        x, duals, multipliers = self.x, self.duals, self.multipliers
        weights, count = x[:-1], len(multipliers)
        factors = np.linalg.cholesky(np.concatenate([self.compute_slacks(x), duals]))
        inverse_factors = np.linalg.inv(factors)
        inverse_slacks = inverse_factors[:2].mT @ inverse_factors[:2]
        kkt_matrix = np.zeros((count + 2, count + 2))
        kkt_matrix[:-1, :-1] = (
            self.flat_terms @ (inverse_slacks @ self.terms @ duals).reshape(count + 1, -1).T
        )
        kkt_matrix[range(count), range(count)] += 2 * self.regularization + multipliers / weights
        kkt_matrix[-1, :count] = kkt_matrix[:count, -1] = 1
        gradient = np.append(2 * self.regularization * weights, 1.0)

        def compute_direction(
            dual_target: np.ndarray, multiplier_target: np.ndarray
        ) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
            rhs = self.flat_terms @ dual_target.ravel() - gradient + np.append(multiplier_target, 0)
            dx = np.linalg.solve(kkt_matrix, np.append(rhs, 1 - weights.sum()))[:-1]
            d_slacks = self.compute_slacks(dx)
            d_duals = dual_target - duals - inverse_slacks @ d_slacks @ duals
            d_duals = (d_duals + d_duals.mT) / 2
            d_multipliers = multiplier_target - multipliers - multipliers * dx[:-1] / weights
            step_size = _compute_step_size(
                inverse_factors,
                np.concatenate([d_slacks, d_duals]),
                np.append(dx[:-1] / weights, d_multipliers / multipliers),
            )
            return step_size, dx, d_duals, d_multipliers

        step_size, dx, d_duals, d_multipliers = compute_direction(
            np.zeros_like(duals), np.zeros(count)
        )
        gap = self.compute_gap(x, duals, multipliers)
        predicted_gap = self.compute_gap(
            x + step_size * dx, duals + step_size * d_duals, multipliers + step_size * d_multipliers
        )
        barrier_parameter = gap / self.complementary_pair_count * (predicted_gap / gap) ** 2
        step_size, dx, d_duals, d_multipliers = compute_direction(
            barrier_parameter * inverse_slacks - inverse_slacks @ self.compute_slacks(dx) @ d_duals,
            (barrier_parameter - dx[:-1] * d_multipliers) / weights,
        )
        self.x, self.duals = x + step_size * dx, duals + step_size * d_duals
        self.multipliers = multipliers + step_size * d_multipliers


def minimize_norm(matrices: np.ndarray, tolerance: float) -> tuple[np.ndarray, float]:
    """Returns the most uniform weights within `tolerance` of the optimum, and a lower bound."""
    iterate = _Iterate(matrices, regularization=tolerance / 8)
    lower_bound = 0.0
    for _ in range(_MAX_ITERATIONS):
        try:
            iterate.apply_step()
        except np.linalg.LinAlgError:
            break  # The iterate is within rounding error of the boundary.
        # Any Z of nuclear norm at most 1 gives the bound min_k <Z, A_k>.
        witness = (iterate.duals[0] - iterate.duals[1]) / np.einsum("bii", iterate.duals).sum()
        lower_bound = max(lower_bound, float(np.tensordot(matrices, witness).min()))
        # The quadratic term breaks ties, so the gap must be much smaller than that term.
        gap = iterate.compute_gap(iterate.x, iterate.duals, iterate.multipliers)
        if gap < 1e-4 * tolerance and iterate.x[-1] - lower_bound < tolerance:
            break
    weights = iterate.x[:-1]
    return weights / weights.sum(), lower_bound
