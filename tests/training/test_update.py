"""The training step against analytic values, and multi-step calls against single steps."""

import keras
import numpy as np
import pytest

import tf_discgan as dg
from tests.helpers import (
    SHAPE,
    assert_same_state,
    build_linear_generator,
    build_small_gan,
    make_images,
)


@pytest.mark.parametrize(("simultaneous", "expected_slope"), [(False, 1.2), (True, 1.0)])
def test_simultaneous_selects_pre_or_post_update_discriminator_weights(
    simultaneous, expected_slope
):
    generator, discriminator = (
        build_linear_generator([[0.0]], [1.0]),
        build_linear_generator([[1.0]], [0.0]),
    )
    gan = dg.GAN(generator, discriminator, dg.WassersteinLoss(), simultaneous=simultaneous)
    gan.compile(keras.optimizers.SGD(0.1), keras.optimizers.SGD(0.1))
    logs = gan.train_on_batch(np.full((8, 1), 3.0, np.float32), return_dict=True)
    assert logs == pytest.approx({"loss": -1.0, "discriminator_loss": -2.0})
    assert discriminator.get_weights()[0].item() == pytest.approx(1.2)
    assert generator.get_weights()[1].item() == pytest.approx(1 + 0.1 * expected_slope)


def test_each_spatial_position_of_an_auxiliary_output_is_an_example():
    generator = build_linear_generator(np.zeros((1, 36)), np.linspace(-1, 1, 36), shape=SHAPE)
    pixels = keras.Input(SHAPE)
    discriminator = keras.Model(
        pixels, [keras.layers.Flatten()(pixels), keras.layers.Identity()(pixels)]
    )
    gan, real = dg.GAN(generator, discriminator), make_images(16) / 127.5 - 1
    fake = gan.sample(16)
    expected_losses = [
        dg.discrepancy(real.reshape(-1, n), fake.reshape(-1, n)) / 2 for n in (36, 1)
    ]
    logs = gan.evaluate(real, batch_size=16, verbose=0, return_dict=True)
    assert logs["loss"] == pytest.approx(sum(expected_losses), rel=1e-4)
    assert dg.lipschitz_bound(discriminator) == pytest.approx(2**0.5)


def test_both_default_discriminator_outputs_update_state_and_weights():
    gan = build_small_gan()
    before = [variable.numpy() for variable in gan.discriminator.trainable_variables]
    gan.fit(make_images(), verbose=0)
    assert [np.abs(memory).max() > 0 for memory in gan.objective_state] == [True, True]
    assert not any(map(np.array_equal, before, gan.discriminator.trainable_variables))


def test_multi_step_calls_match_single_steps_with_a_batch_callback():
    points, batch_end_calls = np.random.default_rng(0).normal(size=(500, 2)), []
    batch_callback = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: batch_end_calls.append(1)
    )
    gans = []
    for callbacks in (None, [batch_callback]):
        keras.utils.set_random_seed(0)
        gans.append(dg.GAN(dg.networks.mlp_generator(2), dg.networks.mlp_discriminator(2, 4)))
        gans[-1].compile(keras.optimizers.SGD(1e-3), keras.optimizers.SGD(1e-3))
        gans[-1].fit(points, epochs=2, steps_per_epoch=70, callbacks=callbacks, verbose=0)
    assert [gan.steps_taken for gan in gans] == [len(batch_end_calls)] * 2 == [140] * 2
    assert_same_state(*gans, 1e-3)
