"""Objectives, penalties and subgradients, against NumPy and TF-GAN."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_discgan as dg
from tests.helpers import compute_gradients
from tests.references.implementations import import_tfgan_module
from tf_discgan.backend import backend
from tf_discgan.losses import witness
from tf_discgan.losses.objectives import ObjectiveContext
from tf_discgan.losses.penalties import PenaltyInputs

LOSS_VARIANTS = [{}, {"norm": "nuclear"}, {"power_iterations": 30}, {"bounded": True}]


def make_features(seed, row_count=20, size=5):
    return np.random.default_rng(seed).normal(size=(row_count, size)).astype(np.float32)


def compute_moment_difference(x, y):
    return y.T @ y / len(y) - x.T @ x / len(x)


@pytest.mark.parametrize("seed", range(6))
def test_norms_equal_numpy(seed):
    x, y = make_features(seed) * (1 + seed % 2), make_features(seed + 50, 31) * (2 - seed % 2)
    matrix = compute_moment_difference(x, y)
    for settings, order in [({}, 2), ({"norm": "nuclear"}, "nuc"), ({"power_iterations": 400}, 2)]:
        losses = dg.DiscrepancyLoss(**settings)(x, y)
        assert float(losses.generator) == pytest.approx(np.linalg.norm(matrix, order), rel=1e-4)
        assert float(losses.discriminator) == -float(losses.generator)
    assert dg.discrepancy(x, y) == pytest.approx(2 * np.linalg.norm(matrix, 2), rel=1e-5)


def test_discrepancy_of_wide_features_equals_numpy():
    x, y = make_features(0, 3000, 300).astype(float), make_features(1, 100, 300).astype(float) + 0.1
    assert dg.discrepancy(x, y) == pytest.approx(
        2 * np.linalg.norm(compute_moment_difference(x, y), 2)
    )
    assert dg.discrepancy(x, x) == 0


def test_bounded_loss_detects_a_mean_difference():
    x = make_features(0) + 1
    bounded_features = np.column_stack(
        [x / np.sqrt(1 + (x**2).sum(1, keepdims=True)), np.ones(len(x))]
    )
    expected = np.linalg.norm(
        compute_moment_difference(bounded_features, bounded_features * [-1, -1, -1, -1, -1, 1]), 2
    )
    assert float(dg.DiscrepancyLoss()(x, -x).generator) == 0
    assert float(dg.DiscrepancyLoss(bounded=True)(x, -x).generator) == pytest.approx(expected, 1e-5)


def test_gradient_treats_the_top_eigenvector_as_constant():
    x, y = 2 * make_features(0), make_features(1)
    eigenvalues, eigenvectors = np.linalg.eigh(compute_moment_difference(x, y))
    assert -eigenvalues[0] > eigenvalues[-1]
    (actual,) = compute_gradients(lambda y: dg.DiscrepancyLoss()(x, y).generator, y)
    expected = -2 / len(y) * np.outer(y @ eigenvectors[:, 0], eigenvectors[:, 0])
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_momentum_uses_eigenvectors_of_the_moving_average():
    x, y, memory = make_features(0), make_features(1), np.diag(np.float32([0, 0, -9, 0, 1]))
    loss = dg.DiscrepancyLoss(momentum=0.75)
    updated_memory = loss(x, y, ObjectiveContext(memory=memory)).memory
    np.testing.assert_allclose(
        updated_memory, 0.75 * memory + 0.25 * compute_moment_difference(x, y), atol=1e-6
    )
    frozen_output = loss(x, y, ObjectiveContext(memory=memory, should_update_memory=False))
    assert float(frozen_output.generator) == pytest.approx(
        -compute_moment_difference(x, y)[2, 2], abs=1e-5
    )


@pytest.mark.parametrize("settings", LOSS_VARIANTS)
def test_gradients_are_bounded_at_repeated_eigenvalues(settings):
    eye, zero = np.eye(4), np.zeros((4, 4))
    cases = [
        (make_features(0),) * 2,
        (zero, zero),
        (eye, 2 * eye),
        (zero, eye * 0 + 1),
        (eye[:2], eye[2:]),
    ]
    for x, y in cases:
        for gradient in compute_gradients(
            lambda x, y: dg.DiscrepancyLoss(**settings)(x, y).generator, x, y
        ):
            assert np.abs(gradient).max() < 10


def test_power_iteration_handles_eigenvalues_of_opposite_sign():
    x, y = np.float32([[1, 0]]), np.float32([[0, 1]])
    assert float(dg.DiscrepancyLoss(power_iterations=5)(x, y).generator) == pytest.approx(1)


def test_baselines_equal_tfgan():
    reference = import_tfgan_module("losses.losses_impl")
    real, fake = 2 * make_features(0, size=1), 2 * make_features(1, size=1)
    wasserstein = reference.wasserstein_generator_loss(fake)
    expected = {
        dg.HingeLoss: (reference.wasserstein_hinge_discriminator_loss(real, fake), wasserstein),
        dg.WassersteinLoss: (reference.wasserstein_discriminator_loss(real, fake), wasserstein),
        dg.NonSaturatingLoss: (
            reference.modified_discriminator_loss(real, fake, label_smoothing=0.0),
            reference.modified_generator_loss(fake),
        ),
    }
    for objective, values in expected.items():
        np.testing.assert_allclose(objective()(real, fake)[:2], values, rtol=1e-5)


def compute_gradient_penalty(compute_score, real, fake):
    inputs = PenaltyInputs(
        None, real, fake, lambda x: backend.compute_input_gradient(compute_score, x), 0
    )
    return dg.GradientPenalty()(inputs)


def test_gradient_penalty_equals_tfgan():
    slope = make_features(3, 5, 1)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        penalty = import_tfgan_module("losses.losses_impl").wasserstein_gradient_penalty(
            make_features(0), make_features(1), None, lambda x, _: x @ slope, "critic", weights=10.0
        )
        expected = session.run(penalty)
    assert expected == pytest.approx(10 * (np.linalg.norm(slope) - 1) ** 2, rel=1e-5)
    actual = compute_gradient_penalty(
        lambda x: x @ slope, tf.constant(make_features(0)), tf.constant(make_features(1))
    )
    assert float(actual) == pytest.approx(expected, rel=1e-5)


def test_gradient_penalty_has_finite_gradients_for_a_constant_discriminator():
    real, fake = tf.constant(make_features(0)), tf.constant(make_features(1))
    (actual,) = compute_gradients(
        lambda w: compute_gradient_penalty(lambda x: x @ w, real, fake), np.zeros((5, 1))
    )
    assert np.isfinite(actual).all()


def test_default_settings_depend_on_discriminator_and_penalties():
    generator = dg.networks.mlp_generator(2)

    def resolve_settings(discriminator, *penalties, **overrides):
        loss = dg.GAN(
            generator, discriminator, dg.DiscrepancyLoss(**overrides), penalties
        ).objective
        return loss.bounded, loss.momentum

    trainable_embedding = keras.Sequential([keras.layers.Dense(3)])
    assert resolve_settings(None) == (False, 0)
    assert resolve_settings(trainable_embedding) == (True, 0.95)
    assert resolve_settings(trainable_embedding, dg.GradientPenalty()) == (False, 0.95)
    assert resolve_settings(trainable_embedding, bounded=False, momentum=0) == (False, 0)


@pytest.mark.parametrize("seed", range(12))
def test_matmul_subgradients_equal_numpy(seed):
    rng = np.random.default_rng(seed)
    size, scale = rng.integers(1, 70), 10.0 ** rng.integers(-20, 20)
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
    values = np.geomspace(1, 1e-4, size) * rng.choice([-1, 1], size)
    matrix = tf.constant(scale * (basis * values) @ basis.T, tf.float32)
    expected = {
        witness.compute_nuclear_subgradient: (basis * np.sign(values)) @ basis.T,
        witness.compute_spectral_subgradient: values[0] * np.outer(basis[:, 0], basis[:, 0]),
    }
    for compute_subgradient, subgradient in expected.items():
        np.testing.assert_allclose(compute_subgradient(matrix), subgradient, atol=2e-3)


@pytest.mark.parametrize("values", [[0, 0, 0], [2, -2, 0], [3, 3, 3], [1, 0, 0]])
def test_subgradients_attain_the_norms_at_repeated_eigenvalues(values):
    matrix = np.diag(np.float32(values))
    nuclear = np.sum(witness.compute_nuclear_subgradient(matrix) * matrix)
    spectral = np.sum(witness.compute_spectral_subgradient(matrix) * matrix)
    assert [nuclear, spectral] == pytest.approx([np.abs(values).sum(), np.abs(values).max()], 1e-4)


def test_straight_through_keeps_the_losses_and_restores_a_saturated_gradient():
    rng = np.random.default_rng(0)
    real, generated = (tf.constant(1e3 * rng.normal(size=(8, 3)), "float32") for _ in range(2))
    results = []
    for straight_through in (False, True):
        loss = dg.DiscrepancyLoss("nuclear", None, True, 0.0, 0.4, straight_through)
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(generated)
            losses = loss(real, generated)
        results.append([(value, tape.gradient(value, generated)) for value in losses[:2]])
    (discriminator, generator), (through_discriminator, through_generator) = results
    x, y = (
        np.hstack([rows / np.sqrt(1 + np.sum(rows**2, 1, keepdims=True)), np.full((8, 1), 0.4)])
        for rows in (real.numpy(), generated.numpy())
    )
    expected = np.linalg.norm(y.T @ y / 8 - x.T @ x / 8, "nuc")
    np.testing.assert_allclose([generator[0], through_generator[0]], expected, rtol=1e-5)
    np.testing.assert_array_equal(through_discriminator[1], discriminator[1])
    assert np.linalg.norm(through_generator[1]) > 100 * np.linalg.norm(generator[1])
