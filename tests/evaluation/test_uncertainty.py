"""Intervals, paired comparisons, the floor of FID, and the scores that go with labels."""

import contextlib
import io

import numpy as np
import pytest
from scipy import stats

import tf_discgan as dg
from tests.helpers import build_small_gan, make_correlated_features, make_images
from tf_discgan.evaluation import scoring
from tf_discgan.evaluation.registry import select_independent_embedding
from tf_discgan.metrics.intervals import estimate_proportion


def test_intervals_cover_the_mean_score_and_pairing_narrows_a_difference():
    rng, embedding = np.random.default_rng(0), dg.get_embedding("identity")
    metrics = ["fid", "kid", "precision_recall", "density_coverage"]
    results = [
        dg.evaluate(
            rng.normal(0.4, 1, (320, 6)), rng.normal(size=(320, 6)), embedding, metrics=metrics
        )
        for _ in range(25)
    ]
    for name in ("fid", "kid", "precision", "recall", "density", "coverage"):
        values, lower, upper = np.transpose([scores.intervals[name] for scores in results])
        assert np.mean((lower <= values.mean()) & (values.mean() <= upper)) >= 0.8, name
        assert np.mean(upper - lower) < 10 * values.std(), name
    real = rng.normal(size=(80, 6))
    first, second = (
        dg.evaluate(rng.normal(mean, 1, (8000, 6)), real, embedding, metrics=["fid"])
        for mean in (1.0, 0.95)
    )
    assert first.intervals["fid"].lower < second.fid
    assert first.compare(second)["fid"].lower > 0
    with pytest.raises(ValueError, match="same data"):
        results[0].compare(results[1])


@pytest.mark.parametrize(("real_count", "sample_count"), [(100, 100), (200, 2000), (1000, 500)])
def test_fid_floor_matches_the_fid_of_real_data(real_count, sample_count):
    rows = make_correlated_features(0, real_count + sample_count, 128)
    rows += np.random.default_rng(0).normal(0, 0.5, rows.shape)
    scores = dg.evaluate(rows[real_count:], rows[:real_count], "identity", metrics=["kid", "fid"])
    assert scores.fid_floor == pytest.approx(scores.fid, rel=0.25)
    is_kid_first = str(scores).index("\nkid ") < str(scores).index("\nfid ")
    assert is_kid_first == (real_count < 256)


def test_proportion_interval_matches_scipy():
    expected = stats.binomtest(3, 40).proportion_ci(method="wilson")
    np.testing.assert_allclose(estimate_proportion(3 / 40, 40)[1:], expected, atol=1e-4)


def test_density_and_coverage_match_the_authors_implementation():
    prdc = pytest.importorskip("prdc")
    real, other = make_correlated_features(0, 300), make_correlated_features(2, 200)
    with contextlib.redirect_stdout(io.StringIO()):
        expected = prdc.compute_prdc(real, other, nearest_k=5)
    assert dg.density_coverage(real, other) == pytest.approx(
        (expected["density"], expected["coverage"]), abs=2e-3
    )


def test_class_scores_and_bounds_identify_the_wrong_class():
    labels, names = np.arange(600) % 3, ["a", "b", "c"]
    real, samples = (
        make_images(600, seed=x) // 4 + np.uint8(80 * labels)[:, None, None, None] for x in range(2)
    )
    samples[labels == 2] //= 4
    sets = [dg.Labelled(images, labels, names) for images in (samples, real)]
    scores = dg.evaluate(*sets, "random_conv", metrics=["class_scores", "transfer"])
    assert scores.class_scores["c"]["coverage"] == 0 < 0.8 < scores.class_scores["a"]["coverage"]
    assert abs(scores.class_scores["a"]["kid"]) < scores.class_scores["a"]["kid_margin"]
    assert all(scores.class_gaps[name] <= scores.class_bounds[name] for name in names)
    equal = dg.evaluate(sets[1], sets[1], "random_conv", metrics=["transfer"])
    assert max(equal.class_bounds.values()) < 1e-6


def test_default_embedding_avoids_the_training_networks(tmp_path):
    candidates = scoring._DEFAULT_EMBEDDINGS
    assert select_independent_embedding(candidates, ["mobilenet_v2"]) == "inception"
    assert select_independent_embedding(candidates, ["inception_v3"]) == "dinov2"
    gan = build_small_gan((32, 32, 3), network="backbone", backbone="resnet18")
    gan.snapshot().save(tmp_path / "snapshot.keras")
    assert dg.load_model(tmp_path / "snapshot.keras").training_networks == ["resnet18"]
    mixture = dg.EDGAN([make_images()], "random_conv")
    mixture.fit(make_images())
    scores = dg.evaluate(mixture, make_images(), "random_conv", 8, metrics=["fid"])
    assert scores.training_networks == ["random_conv"]
    assert "overrates" in scores.notes["embedding"]
