"""A lower bound on the discrepancy under the 0-1 loss, for linear separators.

`points` has the rows of P and Q in homogeneous coordinates. `signed_weights` is -1 / m on the m
rows of P, and 1 / n on the n rows of Q. `separators` has one row for each of h and h'.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from tf_discgan.moments import validate_feature_pair

_RANDOM_DIRECTION_COUNT = 32
_INVERSE_TEMPERATURES = (2.0, 8.0, 32.0)
_LBFGS_OPTIONS = {"maxiter": 30}


def _compute_disagreement_gap(
    separators: np.ndarray, points: np.ndarray, signed_weights: np.ndarray
) -> float:
    """Returns Q(h != h') - P(h != h')."""
    predictions = points @ separators.T > 0
    return float(signed_weights @ (predictions[:, 0] != predictions[:, 1]))


def _find_parallel_separators(
    direction: np.ndarray, points: np.ndarray, signed_weights: np.ndarray
) -> np.ndarray:
    """Returns the exactly optimal pair of separators that are normal to `direction`."""
    projections, indices = np.unique(points[:, :-1] @ direction, return_inverse=True)
    cumulative_weights = np.append(0, np.cumsum(np.bincount(indices, signed_weights)))
    midpoints = (projections[1:] + projections[:-1]) / 2
    thresholds = np.concatenate([projections[:1] - 1e9, midpoints, projections[-1:] + 1e9])
    extreme_indices = cumulative_weights.argmin(), cumulative_weights.argmax()
    return np.array([[*direction, -thresholds[index]] for index in extreme_indices])


def _refine_separators(
    separators: np.ndarray, points: np.ndarray, signed_weights: np.ndarray
) -> Iterator[np.ndarray]:
    """Optimises a tanh relaxation of the gap, and yields the result at each temperature."""
    from scipy.optimize import minimize

    gap = _compute_disagreement_gap(separators, points, signed_weights)
    signed_weights = signed_weights * np.sign(gap or 1)

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        predictions = np.tanh(points @ parameters.reshape(2, -1).T)
        logit_gradients = (1 - predictions**2) * predictions[:, ::-1] * signed_weights[:, None]
        return signed_weights @ predictions.prod(axis=1), (logit_gradients.T @ points).ravel()

    for inverse_temperature in _INVERSE_TEMPERATURES:
        norms = np.linalg.norm(separators[:, :-1], axis=1, keepdims=True).clip(1e-12)
        initial_parameters = (inverse_temperature * separators / norms).ravel()
        result = minimize(
            compute_loss_and_gradient,
            initial_parameters,
            jac=True,
            method="L-BFGS-B",
            options=_LBFGS_OPTIONS,
        )
        separators = result.x.reshape(2, -1)
        yield separators


def _search_separators(
    points: np.ndarray, signed_weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    x = points[:, :-1]
    eigenvectors = np.linalg.eigh((x.T * signed_weights) @ x)[1]
    v_min, v_max = eigenvectors[:, 0], eigenvectors[:, -1]
    random_directions = rng.normal(size=(_RANDOM_DIRECTION_COUNT, x.shape[1]))
    parallel_pairs = [
        _find_parallel_separators(direction, points, signed_weights)
        for direction in [signed_weights @ x, v_min, v_max, *random_directions]
    ]

    def compute_absolute_gap(separators: np.ndarray) -> float:
        return abs(_compute_disagreement_gap(separators, points, signed_weights))

    initial_pairs = [
        max(parallel_pairs, key=compute_absolute_gap),
        np.pad([v_max + v_min, v_max - v_min], [(0, 0), (0, 1)]),
    ]
    candidates = list(initial_pairs)
    for separators in initial_pairs:
        candidates += _refine_separators(separators, points, signed_weights)
    return max(candidates, key=compute_absolute_gap)


def zero_one_discrepancy(
    real_features: ArrayLike, other_features: ArrayLike, seed: int = 0
) -> float:
    """Estimates the maximum of |P(h != h') - Q(h != h')| over linear separators h and h'.

    A local search, which may miss the optimal pair, uses half of each set. The result is measured
    on the other half.

    Args:
        real_features: A matrix with one row per example of P, and at least 4 rows.
        other_features: The same for Q, with the same column count.
        seed: The seed for the split and for the search directions.

    Returns:
        A lower bound on the discrepancy, up to sampling error, in [0, 1].
    """
    feature_sets = validate_feature_pair(real_features, other_features, min_row_count=4)
    rng = np.random.default_rng(seed)
    halves = [np.array_split(rng.permutation(rows.astype(np.float64)), 2) for rows in feature_sets]
    training_sets, test_sets = zip(*halves, strict=True)
    # The discrepancy is invariant under affine maps, and whitening enlarges narrow margins.
    training_rows = np.concatenate(training_sets)
    mean = training_rows.mean(axis=0)
    _, singular_values, axes = np.linalg.svd(training_rows - mean, full_matrices=False)
    is_nonzero = singular_values > 1e-12 * singular_values[0]
    if not is_nonzero.any():
        return 0.0
    whitening = axes[is_nonzero].T / singular_values[is_nonzero] * np.sqrt(len(training_rows))

    def create_weighted_points(
        real: np.ndarray, other: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        points = (np.concatenate([real, other]) - mean) @ whitening
        signed_weights = np.repeat([-1 / len(real), 1 / len(other)], [len(real), len(other)])
        return np.column_stack([points, np.ones(len(points))]), signed_weights

    separators = _search_separators(*create_weighted_points(*training_sets), rng)
    training_gap = _compute_disagreement_gap(separators, *create_weighted_points(*training_sets))
    test_gap = _compute_disagreement_gap(separators, *create_weighted_points(*test_sets))
    return float(np.clip(np.sign(training_gap) * test_gap, 0, 1))
