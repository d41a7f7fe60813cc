"""Metrics on features, against reference implementations and analytic values."""

import numpy as np
import pytest
import tensorflow as tf

import tf_discgan as dg
from tests.helpers import make_correlated_features
from tests.references.implementations import import_tfgan_module


@pytest.mark.parametrize("counts", [(300, 200), (2500, 2101)])
def test_scores_equal_tfgan(counts):
    reference = import_tfgan_module("eval.classifier_metrics")
    real, other = (
        tf.constant(make_correlated_features(seed, count)) for seed, count in enumerate(counts, 1)
    )
    fid = reference.frechet_classifier_distance_from_activations(real, other)
    assert dg.frechet_distance(real, other) == pytest.approx(float(fid), rel=1e-5)
    score = reference.classifier_score_from_logits(5 * other)
    assert dg.inception_score(5 * other) == pytest.approx(float(score), rel=1e-5)
    kid, standard_error = reference.kernel_classifier_distance_and_std_from_activations(real, other)
    actual = dg.kernel_distance(real, other)
    assert actual[0] == pytest.approx(float(kid), rel=1e-8)
    assert actual[1] == (
        None if np.isnan(standard_error) else pytest.approx(float(standard_error), rel=1e-8)
    )


def test_precision_and_recall_equal_torch_fidelity():
    """The expected values were recorded from torch-fidelity; `benchmarks.scores` runs it."""
    actual = dg.precision_recall(
        make_correlated_features(1, 1500), make_correlated_features(4, 1200)
    )
    assert actual == pytest.approx((0.6858333, 0.9566666), abs=1e-6)


@pytest.mark.parametrize("kind", ["plain", "dead", "collapsed", "constant", "tiny", "huge", "far"])
def test_float32_features_lose_no_accuracy(kind):
    real, other = make_correlated_features(1, 3000, 256), make_correlated_features(2, 3000, 256)
    other = {
        "dead": other * (np.arange(256) > 20),
        "collapsed": other[np.arange(3000) % 30],
        "constant": other * 0 + 0.3,
    }.get(kind, other)
    scale, shift = {"tiny": (1e-24, 0), "huge": (1e20, 0), "far": (1, 100)}.get(kind, (1, 0))
    float32_features = [(rows * scale + shift).astype(np.float32) for rows in (real, other)]
    expected = dg.frechet_distance(*(rows.astype(np.float64) for rows in float32_features))
    assert dg.frechet_distance(*float32_features) == pytest.approx(expected, rel=1e-6, abs=0)


def test_metrics_equal_analytic_values():
    x = make_correlated_features(1, 50)
    assert dg.frechet_distance(x, x + 2) == pytest.approx(4 * 24)
    assert dg.frechet_distance([[0.0], [2.0]], [[1.0], [7.0]]) == pytest.approx(9 + 8)
    assert dg.inception_score(1e4 * np.eye(7)) == pytest.approx(7)
    assert dg.precision_recall(x, x) == (1, 1)
    assert dg.precision_recall(x, np.repeat(x[:1], 9, axis=0)) == (1, 1 / 50)


@pytest.mark.parametrize("seed", range(8))
def test_singular_covariances_give_real_symmetric_scores(seed):
    rng = np.random.default_rng(seed)
    x, y = (rng.normal(size=(count, 40)) for count in rng.integers(2, 60, 2))
    x[:, :seed] = 0
    a, b = ((rows - rows.mean(0)) / np.sqrt(len(rows) - 1) for rows in (x, y))
    expected = ((x.mean(0) - y.mean(0)) ** 2).sum() + (a**2).sum() + (b**2).sum()
    expected -= 2 * np.linalg.norm(a @ b.T, "nuc")
    assert dg.frechet_distance(x, y) == pytest.approx(expected, rel=1e-7)
    assert dg.frechet_distance(y, x) == pytest.approx(expected, rel=1e-7)
    assert 0 <= dg.frechet_distance(x, x) < 1e-6
    assert dg.frechet_distance(0 * x, 0 * y) == 0


@pytest.mark.parametrize(
    ("other", "message"),
    [(np.ones((1, 24)), "2 rows"), (np.ones((5, 3)), "columns"), ([[np.nan] * 24] * 2, "NaN")],
)
def test_invalid_features_raise_descriptive_errors(other, message):
    with pytest.raises(ValueError, match=message):
        dg.frechet_distance(make_correlated_features(1, 5), other)


@pytest.mark.parametrize("seed", range(5))
def test_duplicate_real_rows_change_neither_precision_nor_recall(seed):
    rng = np.random.default_rng(seed)
    real, samples = np.float32(rng.normal(5, 1, (2, 150, 8)))
    duplicated = real.repeat(rng.integers(1, 90 if seed else 6, len(real)), axis=0)
    duplicated *= 1 + np.float32(1e-7) * rng.integers(-1, 2, duplicated.shape)
    assert dg.precision_recall(duplicated, samples) == dg.precision_recall(real, samples)
