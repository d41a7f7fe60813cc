"""`EDGAN` and AdaGAN mixtures."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_discgan as dg
from tests.helpers import SHAPE, build_linear_generator, build_small_gan, make_images
from tf_discgan.data.grids import convert_to_image
from tf_discgan.ensemble.adagan import compute_example_weights

ANGLES = 2 * np.pi * np.arange(9) / 9
LAYOUTS = {
    "ring": np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]),
    "mirror": np.array([[1.0], [-1.0], [0.0]]),
    "grid": np.array([[x, y] for x in range(-2, 3) for y in range(-2, 3)], float),
    "near and far": np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [500, 500, 0], [501, 500, 0.0]]),
}


def fit_mode_mixture(layout, scale=1.0, embedding=None):
    centres, rng = LAYOUTS[layout] * scale, np.random.default_rng(0)
    probabilities = rng.dirichlet(np.full(len(centres), 2.0))
    dimension, stddev = centres.shape[1], 0.02 * scale
    data = rng.choice(centres, 5000, p=probabilities) + rng.normal(0, stddev, (5000, dimension))
    members = [build_linear_generator(stddev * np.eye(dimension), centre) for centre in centres]
    mixture = dg.EDGAN(members, embedding, count=3000)
    mixture.fit(data)
    return mixture.mixture_weights, probabilities


@pytest.mark.parametrize(
    ("layout", "scale"), [*((name, 1.0) for name in LAYOUTS), ("ring", 1e-6), ("ring", 1e6)]
)
def test_mixture_weights_match_mode_probabilities(layout, scale):
    np.testing.assert_allclose(*fit_mode_mixture(layout, scale), atol=0.03)


def test_identity_embedding_does_not_recover_mode_probabilities():
    weights, probabilities = fit_mode_mixture("ring", embedding="identity")
    assert np.abs(weights - probabilities).max() > 0.05


def build_constant_generator(pixel_value, activation=None):
    return build_linear_generator(np.zeros((2, 36)), np.full(36, pixel_value), activation, SHAPE)


def test_every_member_type_saves_and_exports(tmp_path):
    gan = build_small_gan(classes=2)
    build_small_gan(seed=1).save(tmp_path / "other.keras")
    build_small_gan(seed=2).export(tmp_path / "exported")
    (tmp_path / "samples").mkdir()
    for index, image in enumerate(make_images(5)):
        convert_to_image(image).save(tmp_path / "samples" / f"{index}.png")
    white = dg.Member(build_constant_generator(255), output_range=(0, 255))
    paths = [tmp_path / name for name in ("other.keras", "samples", "exported")]
    mixture = dg.EDGAN(
        [gan, *paths, make_images(9, seed=1), white], "random_conv", count=200, objective="spectral"
    )
    shutil.rmtree(tmp_path / "exported")
    expected = mixture.sample(60, seed=0)
    gan.fit(make_images(), np.arange(48) % 2, verbose=0)
    np.testing.assert_array_equal(mixture.sample(60, seed=0), expected)
    mixture.save(tmp_path / "mixture.keras")
    mixture.export(tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.sample(60, 0), expected, atol=1e-5)
    loaded = keras.saving.load_model(tmp_path / "mixture.keras", safe_mode=False)
    np.testing.assert_allclose(loaded.sample(60, seed=0), expected, atol=1e-6)
    real = np.concatenate([make_images(5)] * 3 + [np.full((5, *SHAPE), 255, np.uint8)])
    history = loaded.fit(dg.load_images(real, batch_size=7)).history
    np.testing.assert_allclose(loaded.mixture_weights, [0, 0, 0.75, 0, 0, 0.25], atol=1e-3)
    assert history["lower_bound"][0] <= history["discrepancy"][0]
    assert np.mean(loaded.sample(2000, 0).min(axis=(1, 2, 3)) == 1) == pytest.approx(0.25, abs=0.04)
    scores = [dg.evaluate(model, real, "random_conv", 200).fid for model in (loaded, mixture)]
    assert scores[0] < scores[1] / 5


def test_mixture_without_saved_model_members_loads_in_safe_mode(tmp_path):
    mixture = dg.EDGAN([build_small_gan(), make_images()])
    mixture.mixture_weights = [3, 1]
    mixture.save(tmp_path / "mixture.keras")
    loaded = keras.saving.load_model(tmp_path / "mixture.keras")
    np.testing.assert_array_equal(loaded.mixture_weights, [0.75, 0.25])
    latents = mixture.draw_latents(9, 0)
    np.testing.assert_allclose(loaded.predict(latents, verbose=0), mixture.sample(9, 0), atol=1e-6)


@pytest.mark.parametrize(
    ("create_member", "message"),
    [
        (lambda: np.zeros((4, 3)), r"Member 1 .*\(3,\)"),
        (lambda: build_constant_generator(0.0, "sigmoid"), "Member 1 .*output_range"),
        (lambda: build_constant_generator(np.nan), "Member 1 .*NaN"),
        (lambda: "missing.keras", r"Member 1 \(missing.keras\)"),
    ],
)
def test_invalid_member_error_includes_its_index(create_member, message):
    with pytest.raises((ValueError, OSError), match=message):
        dg.EDGAN([make_images(), create_member()], "identity", count=10).fit(make_images())


@pytest.mark.parametrize("beta", [0.5, 0.1])
def test_adagan_weights_satisfy_the_optimality_condition(beta):
    ratios = np.random.default_rng(0).exponential(size=200)
    terms = compute_example_weights(ratios, beta) * beta * 200
    threshold = (terms + (1 - beta) * ratios)[terms > 0].mean()
    np.testing.assert_allclose(terms, np.maximum(0, threshold - (1 - beta) * ratios), atol=1e-9)
    assert 0 < np.count_nonzero(terms) < 200


def test_adagan_upweights_the_uncovered_mode(monkeypatch):
    """With `fit` mocked, each GAN stays at -2, so round 2 must train on the mode at +2."""
    training_sets = []
    monkeypatch.setattr(dg.GAN, "fit", lambda gan, data, **settings: training_sets.append(data))
    data = np.random.default_rng(0).normal(np.repeat([-2.0, 2.0], 1000), 0.1)[:, None]
    mixture = dg.adagan(lambda seed: dg.GAN(build_linear_generator([[0.1]], [-2.0]), None), data, 2)
    assert mixture.mixture_weights.tolist() == [0.5, 0.5]
    assert np.mean(training_sets[0] > 0) == 0.5
    assert np.mean(training_sets[1] > 0) > 0.95


def test_adagan_rounds_draw_different_noise():
    def create_gan(seed):
        gan = dg.GAN(build_linear_generator([[1.0]], [0.0]), None)
        gan.compile(keras.optimizers.SGD(0.01))
        return gan

    # The data and the initial weights are equal in every round, so only the noise differs.
    mixture = dg.adagan(create_gan, np.full((50, 1), 3.0), rounds=3, steps=2)
    assert len({member.sample(1, 0).item() for member in mixture.members}) == 3
