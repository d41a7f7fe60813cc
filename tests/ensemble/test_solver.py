"""`solve_mixture` against reference solvers and analytic optima."""

import numpy as np
import pytest

import tf_discgan as dg
from tests.references.implementations import run_algorithm2, solve_mixture_sdp


def generate_problem(seed, dimension, member_count, row_count=200):
    rng = np.random.default_rng(seed)

    def sample_features(row_count):
        scales, shift = rng.uniform(0.5, 1.5, dimension), rng.normal(0, 0.3, dimension)
        return rng.normal(size=(row_count, dimension)) * scales + shift

    return sample_features(row_count), [
        sample_features(row_count + 17 * index) for index in range(member_count)
    ]


def compute_second_moment(rows):
    return rows.T @ rows / len(rows)


@pytest.mark.parametrize("seed", range(10))
def test_optimum_equals_the_sdp(seed):
    real, members = generate_problem(
        seed, 2 + 2 * seed, 2 + seed % 5, row_count=200 if seed % 3 else 4
    )
    moments = compute_second_moment(real), list(map(compute_second_moment, members))
    optimum = solve_mixture_sdp(*moments, solver="CLARABEL")[1]
    actual = dg.solve_mixture(real, members)
    assert actual.discrepancy == pytest.approx(optimum, rel=1e-4, abs=1e-7)
    assert actual.lower_bound <= optimum * (1 + 1e-6) + 1e-7
    assert actual.weights.min() >= 0
    assert actual.weights.sum() == pytest.approx(1)
    if seed > 0:
        assert actual.discrepancy <= run_algorithm2(*moments, steps=30)[1] * (1 + 1e-4)


@pytest.mark.parametrize("row_count", [20, 600])
def test_lower_bound_is_tight_in_high_dimension(row_count):
    real, members = generate_problem(0, 300, 7, row_count)
    actual = dg.solve_mixture(real, members)
    matrix = np.tensordot(
        actual.weights, list(map(compute_second_moment, members)), 1
    ) - compute_second_moment(real)
    assert actual.discrepancy == pytest.approx(2 * np.linalg.norm(matrix, 2), rel=1e-6)
    assert actual.discrepancy * (1 - 1e-4) <= actual.lower_bound <= actual.discrepancy


@pytest.mark.parametrize("dimension", [5, 200])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_ground_truth_weights_are_recovered(dimension, scale):
    _, members = generate_problem(1, dimension, 4)
    real = np.concatenate([members[0]] * 3 + [members[1]] + [members[3]] * 2)
    expected = np.array([3 * 200, 217, 0, 2 * 251]) / len(real)
    actual = dg.solve_mixture(scale * real, [scale * rows for rows in members])
    np.testing.assert_allclose(actual.weights, expected, atol=1e-5)
    assert actual.discrepancy < 1e-6 * scale**2


def test_solver_handles_single_duplicate_and_outlier_members():
    real, (a, b) = generate_problem(2, 6, 2)
    single_member = dg.solve_mixture(real, [a])
    assert single_member.weights.tolist() == [1]
    assert single_member.discrepancy == pytest.approx(dg.discrepancy(real, a))
    first_weight = dg.solve_mixture(real, [a, b]).weights[0]
    actual = dg.solve_mixture(real, [a, b, a, 1e4 * b + 50]).weights
    np.testing.assert_allclose(
        actual, [first_weight / 2, 1 - first_weight, first_weight / 2, 0], atol=5e-3
    )
    np.testing.assert_allclose(dg.solve_mixture(real, [real] * 3).weights, 1 / 3)


def test_ties_resolve_to_minimum_norm_weights():
    """In one dimension, any weights (a, b, c) with 0 a + 1 b + 4 c = 1 are optimal."""
    actual = dg.solve_mixture([[1.0]], [[[0.0]], [[1.0]], [[2.0]]])
    expected = np.linalg.pinv([[1, 1, 1], [0, 1, 4]]) @ [1, 1]
    np.testing.assert_allclose(actual.weights, expected, atol=2e-3)
    # The norm is attained in a direction that no member spans, so all weights are optimal.
    actual = dg.solve_mixture([[9.0, 0], [-9, 0]], [[[0, 1.0]], [[0, 2.0]], [[0, 5.0]]])
    np.testing.assert_allclose(actual.weights, 1 / 3, atol=2e-3)


def test_invalid_member_error_includes_its_index():
    real, (a, b) = generate_problem(0, 3, 2)
    with pytest.raises(ValueError, match="Member 1 has 2 columns"):
        dg.solve_mixture(real, [a, b[:, :2]])
    with pytest.raises(ValueError, match="Member 0 contains NaN"):
        dg.solve_mixture(real, [a * np.nan, b])
