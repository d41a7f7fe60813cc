"""Saving, loading, export and fine-tuning."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_discgan as dg
from tests.helpers import assert_same_state, build_small_gan, make_images, run_python
from tf_discgan.models import base


@pytest.mark.filterwarnings("error::UserWarning")
def test_resumed_training_equals_uninterrupted_training(tmp_path):
    def build_gan():
        gan = build_small_gan(control="divergence", gradient_penalty=1.0, augment=True)
        schedule = keras.optimizers.schedules.CosineDecay(0.01, 8)
        gan.compile(keras.optimizers.Adam(schedule), keras.optimizers.RMSprop(0.01))
        return gan

    uninterrupted, interrupted = build_gan(), build_gan()
    uninterrupted.fit(make_images(40), steps_per_epoch=8, verbose=0)
    interrupted.fit(make_images(40), steps_per_epoch=4, verbose=0)
    interrupted.save(tmp_path / "gan.keras")
    resumed = keras.saving.load_model(tmp_path / "gan.keras")
    resumed.fit(make_images(40), steps_per_epoch=4, verbose=0)
    assert_same_state(uninterrupted, resumed)


def test_subprocess_loads_and_reproduces_samples(tmp_path):
    gan = build_small_gan()
    gan.fit(make_images(), verbose=0)
    gan.save(tmp_path / "gan.keras")
    gan.export(tmp_path / "served")
    run_python("tests/programs/open_saved.py", tmp_path)
    outputs = np.load(tmp_path / "outputs.npz")
    for name in ("exported", "exported_again", "served", "loaded"):
        np.testing.assert_allclose(outputs[name], gan.sample(7, seed=3), atol=1e-6)
    assert not np.allclose(outputs["exported"], outputs["other_seed"])
    assert outputs["step"] == 4


def test_export_replaces_only_a_saved_model(tmp_path):
    gan = build_small_gan()
    gan.export(tmp_path / "served")
    gan.export(tmp_path / "served")
    (tmp_path / "served" / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError):
        gan.export(tmp_path / "served")
    assert (tmp_path / "served" / "notes.txt").read_text() == "mine"


def test_fine_tune_copies_weights_and_resets_training_state():
    gan = build_small_gan()
    gan.fit(make_images(), epochs=3, verbose=0)
    before = gan.sample(4, 0)
    tuned = gan.fine_tune(learning_rate=1e-4, batch_size=8)
    assert int(tuned.step) == int(tuned.optimizer.iterations) == 0
    assert float(tuned.optimizer.discriminator.learning_rate) == pytest.approx(1e-4)
    np.testing.assert_allclose(tuned.sample(4, 0), before, atol=1e-6)
    assert all(map(np.array_equal, tuned.discriminator.weights, gan.discriminator.weights))
    tuned.fit(make_images(seed=1), verbose=0)
    assert int(tuned.step) == 6
    np.testing.assert_array_equal(gan.sample(4, 0), before)


@keras.saving.register_keras_serializable("tests")
class SubclassedNetwork(keras.Model):
    def build(self, shape):
        self.dense, self.dropout = keras.layers.Dense(2), keras.layers.Dropout(0.5)
        self.dense.build(shape)

    def call(self, inputs, training=False):
        return self.dropout(self.dense(inputs), training=training)


@pytest.mark.parametrize("kind", ["sequential", "subclassed", "identity"])
def test_custom_networks_save_and_export(kind, tmp_path):
    def build_network():
        return (
            SubclassedNetwork()
            if kind == "subclassed"
            else keras.Sequential([keras.layers.Dense(2)])
        )

    generator = build_network()
    generator(np.zeros((1, 3)))
    gan = dg.GAN(generator, None if kind == "identity" else build_network())
    gan.fit(np.ones((64, 2)), verbose=0)
    gan.save(tmp_path / "gan.keras")
    gan.export(tmp_path / "served")
    loaded = keras.saving.load_model(tmp_path / "gan.keras")
    assert_same_state(loaded, gan)
    served = tf.saved_model.load(tmp_path / "served")
    for model in (loaded, gan.snapshot(), gan.fine_tune(), served):
        np.testing.assert_allclose(model.sample(3, 0), gan.sample(3, 0), atol=1e-6)


def test_load_model_rejects_lambda_layers(tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x)]).save(
        tmp_path / "l.keras"
    )
    with pytest.raises(ValueError, match="Lambda"):
        dg.load_model(tmp_path / "l.keras")


def test_newer_format_version_is_rejected(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(base, "FORMAT_VERSION", 99)
        build_small_gan().save(tmp_path / "future.keras")
    with pytest.raises(ValueError, match="Upgrade"):
        dg.load_model(tmp_path / "future.keras")
