"""Transfer bounds, zero-one discrepancy and domain adaptation."""

import keras
import numpy as np
import pytest
from scipy.stats import norm

import tf_discgan as dg


def generate_problem(seed, dimension=4):
    rng = np.random.default_rng(seed)
    real = rng.normal(size=(60, dimension)) * rng.uniform(0.3, 2, dimension)
    return real, rng.normal(0.3, 1, (45, dimension)), rng.uniform(0.1, 3), rng


def sample_hypotheses(rng, radius, dimension=4):
    weights = rng.normal(size=(dimension, 500))
    return radius * weights / np.linalg.norm(weights, axis=0) * rng.uniform(0.8, 1, 500)


@pytest.mark.parametrize("seed", range(10))
def test_transfer_bound_holds_and_is_tight(seed):
    real, other, radius, rng = generate_problem(seed)

    def compute_loss_gaps(model, target):
        errors = [((x @ model - x @ target) ** 2).mean(axis=0) for x in (real, other)]
        return np.abs(errors[0] - errors[1])

    bound = dg.transfer_bound(real, other, radius)
    assert (
        compute_loss_gaps(sample_hypotheses(rng, radius), sample_hypotheses(rng, radius)).max()
        <= bound
    )
    maximizers = radius * np.linalg.eigh(other.T @ other / 45 - real.T @ real / 60)[1]
    assert compute_loss_gaps(maximizers, -maximizers).max() == pytest.approx(bound)


@pytest.mark.parametrize("seed", range(10))
def test_labelled_bound_holds_for_each_class(seed):
    real, other, radius, rng = generate_problem(seed)
    labels = rng.integers(3, size=60), rng.integers(2, size=45)
    report = dg.transfer_report(real, other, radius, *labels)
    assert (
        report.bound == max(report.class_bounds) == dg.transfer_bound(real, other, radius, *labels)
    )
    models = sample_hypotheses(rng, radius)
    for class_index, bound in enumerate(report.class_bounds):
        targets = [(column == class_index) * 1.0 for column in labels]
        pairs = list(zip((real, other), targets, strict=True))
        errors = [((x @ models - y[:, None]) ** 2).mean(axis=0) for x, y in pairs]
        assert np.abs(errors[0] - errors[1]).max() <= bound
        joint = dg.discrepancy(*(np.column_stack(pair) for pair in pairs))
        assert bound == pytest.approx((1 + radius**2) * joint / 2)
        assert bound == pytest.approx(dg.transfer_bound(real, other, radius, *targets))


def test_sampling_errors_equal_analytic_values():
    unit_vectors = np.tile(np.eye(2), (50, 1))
    report = dg.transfer_report(unit_vectors, unit_vectors, radius=2)
    error_per_set = 2 * 10 / 100 + 3 * np.sqrt(np.log(4 / 0.05) / 200)
    assert (report.bound, report.feature_norm) == (0, 1)
    assert report.sampling_error == pytest.approx(16 * 2 * error_per_set)
    error_per_set = 2 * 10 / 100 + 3 * 4 * np.sqrt(np.log(12 / 0.05) / 200)
    assert dg.mixture_error(
        unit_vectors, [unit_vectors, unit_vectors], feature_norm=2
    ) == pytest.approx(16 * error_per_set)
    with pytest.raises(ValueError, match="a row has norm 1"):
        dg.transfer_report(unit_vectors, unit_vectors, feature_norm=0.5)


def test_real_halves_separates_distribution_shift_from_sampling_noise():
    real, same_distribution = np.random.default_rng(0).normal(size=(2, 4000, 30))
    noise, signal = (
        dg.transfer_report(real, same_distribution),
        dg.transfer_report(real, same_distribution * 1.3),
    )
    assert noise.bound == pytest.approx(0.7 * noise.real_halves, rel=0.25)
    assert signal.bound > 2 * signal.real_halves


def test_zero_one_discrepancy_approximates_analytic_values():
    rng = np.random.default_rng(0)
    line = np.outer(rng.uniform(-1, 1, 400), [1, 2])
    assert dg.zero_one_discrepancy(line, line + np.array([1e-4, 0])) > 0.99
    real, same_distribution = rng.normal(size=(2, 6000, 3))
    assert dg.zero_one_discrepancy(real, same_distribution) < 0.03
    shifted = dg.zero_one_discrepancy(real, same_distribution + np.array([1, 0, 0]))
    assert shifted == pytest.approx(2 * norm.cdf(0.5) - 1, abs=0.04)
    # Opposite quadrants: distinguishing these sets requires two intersecting hyperplanes.
    flipped = [
        x * np.sign(sign * x[:, :1] * x[:, 1:2]) ** [1, 0, 0]
        for x, sign in [(real, 1), (same_distribution, -1)]
    ]
    assert dg.zero_one_discrepancy(*flipped) > 0.9


def test_adaptation_corrects_an_affine_shift():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(2, 2000, 2)) * [1, 0.3]
    target = target * 1.5 + [1, -0.5]
    encoder = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, None, True, "identity")])
    adapted = dg.adapt(encoder, source, target, steps=600, learning_rate=1e-2)
    assert dg.frechet_distance(source, adapted(target)) < dg.frechet_distance(source, target) / 20
    np.testing.assert_array_equal(encoder.get_weights()[0], np.eye(2))
