"""The Frechet objective, cells, and members of other kinds."""

import cvxpy
import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_discgan as dg
from tests.helpers import (
    SHAPE,
    build_linear_generator,
    build_small_gan,
    load_backbone,
    make_correlated_features,
    make_images,
)
from tf_discgan.ensemble.frechet_solver import MAX_WEIGHT_RATIO, FrechetObjective, solve_cells
from tf_discgan.ensemble.mixture import MixtureModel
from tf_discgan.moments import Moments


def solve_frechet_sdp(real, members):
    """The fidelity term is the maximum trace of K with [[real, K], [K', mixture]] semidefinite."""
    size, weights = real.shape[1], cvxpy.Variable(len(members), nonneg=True)
    centred = [rows - real.mean(axis=0) for rows in members]
    moment = sum(w * (x.T @ x / len(x)) for w, x in zip(weights, centred, strict=True))
    mean = sum(w * x.mean(axis=0)[:, None] for w, x in zip(weights, centred, strict=True))
    coupling, covariance, zeros = cvxpy.Variable((size, size)), np.cov(real.T), np.zeros((size, 1))
    joint = cvxpy.bmat(
        [[covariance, coupling, zeros], [coupling.T, moment, mean], [zeros.T, mean.T, np.eye(1)]]
    )
    cost = cvxpy.trace(moment) + np.trace(covariance) - 2 * cvxpy.trace(coupling)
    return cvxpy.Problem(cvxpy.Minimize(cost), [joint >> 0, sum(weights) == 1]).solve("CLARABEL")


@pytest.mark.parametrize("seed", range(3))
def test_frechet_solution_matches_a_semidefinite_program_and_bounds_the_discrepancy(seed):
    rng = np.random.default_rng(seed)
    real, *members = (
        rng.normal(rng.normal(size=5), rng.uniform(0.5, 2, 5), (300, 5)) for _ in range(5)
    )
    result = dg.solve_mixture(real, members, objective="frechet")
    expected = solve_frechet_sdp(real, members)
    assert result.lower_bound - 1e-5 <= expected <= result.frechet_distance + 1e-5
    assert result.frechet_distance - result.lower_bound <= 1e-4 * expected
    norms = [np.square(x).sum(axis=1).mean() for x in (real, *members)]
    norm_sum = norms[0] ** 0.5 + (result.weights @ norms[1:]) ** 0.5
    assert result.discrepancy / 2 <= result.frechet_distance**0.5 * norm_sum
    assert dg.solve_mixture(real, members).frechet_distance >= result.lower_bound


@pytest.mark.parametrize("row_count", [10, 400])
def test_cell_weights_are_feasible_for_singular_covariances_and_empty_cells(row_count):
    real, rows = (make_correlated_features(seed, row_count) for seed in (0, 3))
    cells = np.digitize(rows[:, 0], [0.1, 1, 2, 1e9])
    objective = FrechetObjective(Moments.from_rows(real), [rows, np.zeros_like(rows)])
    solution = solve_cells(objective, [cells, 0 * cells], 5, 1e-4)
    limits = MAX_WEIGHT_RATIO * solution.frequencies * solution.weights.sum(axis=1, keepdims=True)
    assert (solution.weights <= limits + 1e-6).all()
    assert solution.weights.sum() == pytest.approx(1)
    assert solution.lower_bound <= solution.distance < dg.frechet_distance(real, rows)


@pytest.fixture(scope="module")
def narrowed_mixture():
    """A standard normal generator, fitted to data with another mean and a smaller variance."""
    generator = build_linear_generator(np.eye(2), np.zeros(2))
    mixture = dg.EDGAN([generator], "identity", count=4000, cell_count=30)
    logs = mixture.fit(np.random.default_rng(0).normal([0.7, 0], 0.6, (2000, 2))).history
    return mixture, {name: values[0] for name, values in logs.items()}


def test_cells_improve_one_generator_within_eight_draws(narrowed_mixture, monkeypatch):
    mixture, logs = narrowed_mixture
    assert logs["held_out_gain"] > logs["held_out_margin"] > 0
    assert logs["lower_bound"] <= logs["frechet_distance"] < 0.02
    draw_counts, route_rows = [], MixtureModel._route_rows

    def count_draws(self, indices, *arguments):
        draw_counts.append(len(indices))
        return route_rows(self, indices, *arguments)

    monkeypatch.setattr(MixtureModel, "_route_rows", count_draws)
    samples = mixture.call(mixture.draw_latents(4000, 0)).numpy()
    assert 4000 < sum(draw_counts) <= 8 * 4000
    np.testing.assert_allclose(samples.mean(axis=0), [0.7, 0], atol=0.08)
    np.testing.assert_allclose(samples.std(axis=0), 0.6, atol=0.08)


def test_rejection_is_stateless_and_survives_save_and_export(narrowed_mixture, tmp_path):
    mixture = narrowed_mixture[0]
    expected = mixture.sample(50, seed=3)
    latents = mixture.sample_latents(50, seed=3)
    np.testing.assert_allclose(mixture.generate(latents[10:13]), expected[10:13], atol=1e-5)
    mixture.save(tmp_path / "mixture.keras")
    mixture.export(tmp_path / "served")
    np.testing.assert_array_equal(dg.load_model(tmp_path / "mixture.keras").sample(50, 3), expected)
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.sample(50, 3), expected, atol=1e-5)


def test_gain_within_noise_selects_the_best_member():
    members = [build_linear_generator(np.eye(4), np.full(4, mean)) for mean in (0.5, 0.0)]
    mixture = dg.EDGAN(members, "identity", count=1000, cell_count=10)
    logs = mixture.fit(np.random.default_rng(0).normal(size=(200, 4))).history
    assert logs["shrinkage"] == [1.0]
    assert mixture.mixture_weights.tolist() == [0, 1]
    assert not mixture.cell_classifier.is_fitted


def test_conditional_members_keep_their_labels_in_any_class_order(tmp_path):
    def build_member(class_names):
        latents, labels = keras.Input((1,)), keras.Input((2,))
        dense = keras.layers.Dense(2, use_bias=False)
        model = keras.Model([latents, labels], dense(keras.ops.concatenate([latents, labels], 1)))
        dense.set_weights([np.array([[0, 1], *([9.0 * (x == "b"), 0] for x in class_names)])])
        return dg.Sampler(model, class_names)

    rng = np.random.default_rng(0)
    data = np.column_stack([rng.choice([0, 9], 4000), rng.normal(1, 0.5, 4000)])
    mixture = dg.EDGAN(
        [build_member(x) for x in (["a", "b"], ["b", "a"])], "identity", cell_count=8
    )
    mixture.fit(data)
    mixture.save(tmp_path / "mixture.keras")
    for name, expected in [("a", 0), ("b", 9)]:
        samples = dg.load_model(tmp_path / "mixture.keras").sample(500, 0, name)
        assert (samples[:, 0] == expected).all()
        assert samples[:, 1].mean() == pytest.approx(1, abs=0.25)


def test_function_members_and_mixed_shapes_take_the_shape_of_the_data(tmp_path):
    def draw_red(count, seed):
        return np.broadcast_to(np.uint8([255, 0, seed]), (count, 12, 16, 3))

    mixture = dg.EDGAN([draw_red, build_small_gan()], "identity", count=150)
    assert len(np.unique(mixture.members[0].source.samples, axis=0)) == 2  # One seed per call.
    mixture.fit(np.full((20, 4, 4, 1), 76, np.uint8))  # The luminance of red.
    mixture.save(tmp_path / "mixture.keras")
    samples = dg.load_model(tmp_path / "mixture.keras").sample(3, 0)
    np.testing.assert_allclose(samples, np.full((3, 4, 4, 1), 76 / 127.5 - 1), atol=0.01)
    with pytest.raises(ValueError, match=r"Member 0 .*must return `count` examples"):
        dg.EDGAN([lambda count, seed: make_images(3)])
    with pytest.raises(ValueError, match="Cells require objective='frechet'"):
        dg.EDGAN([make_images()], objective="spectral", cell_count=2)


def test_default_image_mixture_samples_without_the_backbone(tmp_path, monkeypatch):
    load_backbone(), load_backbone("resnet18")
    dark, noisy = make_images(100) // 8, make_images(100, seed=1)
    mixture = dg.EDGAN([np.concatenate([dark, noisy])], count=100, cell_count=4)
    mixture.fit(make_images(100, seed=2) // 8)
    assert mixture.training_networks == ["mobilenet_v2", "resnet18"]
    mixture.save(tmp_path / "mixture.keras")
    monkeypatch.setattr("tf_discgan.backbones.backbone.load_weights", None)
    samples = dg.load_model(tmp_path / "mixture.keras").sample(40, 0)
    assert samples.shape[1:] == SHAPE
    assert np.mean(samples.max(axis=(1, 2, 3)) < -0.7) > 0.85
