"""Keras conventions: input formats, schedules, frozen layers and seeded random layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_discgan as dg
from tests.helpers import ArrayPyDataset, build_linear_generator, build_small_gan, make_images


def test_fit_accepts_tuples_and_pydatasets_and_predict_accepts_labels():
    gan, labels = build_small_gan(classes=["a", "b"]), np.arange(48) % 2
    gan.compile(run_eagerly=True)
    history = gan.fit((make_images(), labels), validation_split=1 / 3, verbose=0).history
    assert (gan.steps_taken, len(history["val_loss"])) == (2, 1)
    gan.fit(ArrayPyDataset(make_images(12), labels[:12]), verbose=0)
    assert gan.steps_taken == 5
    for label_input in ([1, 0, 1], ["b", "a", "b"], np.eye(2)[[1, 0, 1]]):
        actual = gan.predict([gan.draw_latents(3, 0), label_input], verbose=0)
        np.testing.assert_allclose(actual, gan.sample(3, 0, [1, 0, 1]), atol=1e-6)


def test_learning_rate_accepts_a_schedule(tmp_path):
    schedule = keras.optimizers.schedules.PolynomialDecay(0.04, 4, 0.0)
    for gan in (build_small_gan(learning_rate=schedule), build_small_gan().fine_tune(schedule)):
        gan.compile(run_eagerly=True)
        gan.fit(make_images(16), verbose=0)
        gan.save(tmp_path / "gan.keras")
        optimizer = dg.load_model(tmp_path / "gan.keras").optimizer.discriminator
        assert float(optimizer.learning_rate) == pytest.approx(0.03)


def test_use_ema_is_rejected():
    gan = build_small_gan()
    gan.compile(keras.optimizers.Adam(use_ema=True))
    with pytest.raises(ValueError, match=r"use_ema.*average_decay"):
        gan.fit(make_images())


def test_frozen_subnetwork_stays_in_inference_mode():
    losses = []
    for rate in (0.0, 0.9):
        frozen = keras.Sequential([keras.Input((2,)), keras.layers.Dropout(rate)], trainable=False)
        frozen.trainable = False
        head = build_linear_generator([[1.0], [2.0]], [0.0])
        discriminator = keras.Sequential([keras.Input((2,)), frozen, head])
        gan = dg.GAN(build_linear_generator(np.eye(2), [0, 0]), discriminator, dg.HingeLoss())
        losses.append(gan.fit(np.ones((64, 2)), verbose=0).history)
    assert losses[0] == losses[1]
    assert not np.all(frozen(np.ones((9, 2)), training=True))


@keras.saving.register_keras_serializable("tests")
class NoiseLayer(keras.layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.seed_generator = keras.random.SeedGenerator(1)

    def call(self, inputs):
        return keras.random.normal(keras.ops.shape(inputs), seed=self.seed_generator)


def test_sample_seed_determines_random_layer_outputs(tmp_path):
    generator = keras.Sequential([keras.Input((2,)), NoiseLayer(), keras.layers.Dense(2)])
    gan = dg.GAN(generator, None)
    gan.fit(np.ones((64, 2)), verbose=0)
    gan.save(tmp_path / "gan.keras")
    models = [gan, gan.snapshot(), dg.load_model(tmp_path / "gan.keras"), dg.EDGAN([gan])]
    for index, model in enumerate(models):
        model.export(tmp_path / str(index))
        exported, expected = tf.saved_model.load(tmp_path / str(index)), model.sample(4, 0)
        for source in (model, exported, exported):
            np.testing.assert_allclose(source.sample(4, 0), expected, atol=1e-6)
        assert not np.allclose(model.sample(4, 1), expected)
    np.testing.assert_allclose(models[2].sample(4, 0), gan.sample(4, 0), atol=1e-6)
