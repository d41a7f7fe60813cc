"""Equivalence of updates across backends and replicas."""

import keras
import numpy as np
import pytest

import tf_discgan as dg
from tests.helpers import build_linear_generator, build_small_gan, make_images, run_python
from tests.programs import fixed_noise
from tf_discgan.backend import backend
from tf_discgan.networks import CONTROLS
from tf_discgan.training import update


def test_jax_update_without_tensorflow_equals_the_tensorflow_update(tmp_path):
    xla_flags = "--xla_force_host_platform_device_count=2"
    program = "tests/programs/fixed_noise.py"
    stdout = run_python(program, tmp_path, KERAS_BACKEND="jax", XLA_FLAGS=xla_flags)
    assert "samples' weight 1.0 (3, 6, 6, 1)" in stdout
    jax_changes = np.load(tmp_path / "changes.npz").values()
    for expected, actual in zip(fixed_noise.compute_all_changes(), jax_changes, strict=True):
        assert np.abs(expected[1:]).max() > 1e-3
        np.testing.assert_allclose(actual, expected, atol=2e-6, rtol=1e-4)
    assert dg.load_model(tmp_path / "run" / "model.keras").sample(2).shape == (2, 6, 6, 1)


OBJECTIVES = [
    (dg.DiscrepancyLoss("nuclear"), []),
    (dg.DiscrepancyLoss(momentum=0), [dg.GradientPenalty()]),
    (dg.HingeLoss(), []),
    (dg.DiscrepancyLoss(power_iterations=8, momentum=0), []),
    (dg.NonSaturatingLoss(), []),
    (dg.WassersteinLoss(), [dg.GradientPenalty()]),
]


@pytest.mark.parametrize(("index", "control"), list(enumerate(CONTROLS)))
def test_two_replicas_equal_one_device(index, control, mirrored_strategy):
    objective, penalties = OBJECTIVES[index % len(OBJECTIVES)]
    penalties = penalties + [dg.LipschitzPenalty()] * (control == "lipschitz")

    def build_gan():
        generator = build_linear_generator(np.zeros((4, 36)), np.zeros(36), "tanh", (6, 6, 1))
        discriminator = dg.networks.dcgan_discriminator((6, 6, 1), 3, 2, control)
        return fixed_noise.reset_weights(dg.GAN(generator, discriminator, objective, penalties))

    expected = fixed_noise.compute_changes(build_gan())
    with mirrored_strategy.scope():
        gan = build_gan()
    np.testing.assert_allclose(fixed_noise.compute_changes(gan), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("count", "policy"), [(33, "float32"), (5, "mixed_float16")])
def test_replicas_stay_synchronized_after_partial_batches(
    count, policy, mirrored_strategy, tmp_path
):
    keras.config.set_dtype_policy(policy)
    with mirrored_strategy.scope():
        gan = build_small_gan(classes=2, augment=True)
    data = dg.load_images((make_images(count), np.arange(count) % 2), batch_size=16, labels=True)
    gan.fit(data, epochs=2, verbose=0)
    assert gan.steps_taken == 2 * -(-count // 16)
    for variable in [*gan.weights, *gan.optimizer.variables]:
        first, second = mirrored_strategy.experimental_local_results(variable.value)
        np.testing.assert_array_equal(first, second, variable.path)
    gan.save(tmp_path / "gan.keras")
    np.testing.assert_array_equal(
        dg.load_model(tmp_path / "gan.keras").sample(3, 0), gan.sample(3, 0)
    )


def test_replica_latents_are_distinct_and_deterministic(mirrored_strategy):
    gan = build_small_gan()

    def draw_replica_latents():
        seed = update.StatelessSeed(0, "latents", 5, backend.get_replica_id())
        return update.draw_latents(make_images(2), gan.latent_dim, seed)

    first, repeated = (
        mirrored_strategy.experimental_local_results(mirrored_strategy.run(draw_replica_latents))
        for _ in range(2)
    )
    np.testing.assert_array_equal(first, repeated)
    assert not np.allclose(*first)


def test_edgan_on_two_replicas_gives_the_same_weights(mirrored_strategy):
    def fit_mixture_weights():
        members = [build_linear_generator(np.eye(2), [shift, 0]) for shift in (-3, 0, 4)]
        mixture = dg.EDGAN(members, count=501)
        mixture.fit(np.random.default_rng(0).normal(size=(501, 2)) * [3, 1])
        return mixture.mixture_weights

    expected = fit_mixture_weights()
    with mirrored_strategy.scope():
        np.testing.assert_allclose(fit_mixture_weights(), expected, atol=1e-5)
