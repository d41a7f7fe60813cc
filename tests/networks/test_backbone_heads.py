"""The discriminator over a frozen backbone, and the presets that select it."""

import json

import huggingface_hub
import keras
import numpy as np
import pytest

import tf_discgan as dg
import zoo
from tests.helpers import assert_same_state, load_backbone, make_images
from tf_discgan.backbones.weights import load_weights
from tf_discgan.layers.standardization import ChannelStandardization
from zoo.cli import discgan
from zoo.presets import get_preset

SHAPE = (32, 40, 3)
SETTINGS = {"width": 2, "latent_dim": 4, "embedding_dim": 3, "batch_size": 4}


@pytest.fixture
def disable_downloads(monkeypatch):
    def raise_connection_error(*args, **kwargs):
        raise ConnectionError

    def disable():
        load_weights.cache_clear()
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)

    return disable


@pytest.mark.parametrize("name", ["dgan", "sngan", "svdgan"])
def test_auto_selects_the_backbone_for_colour_images_from_32_pixels(name):
    expected = {(32, 32, 3): "backbone", (31, 64, 3): "patch", (64, 64, 1): "patch"}
    assert {shape: get_preset(name, image_shape=shape).network for shape in expected} == expected
    assert get_preset(name, image_shape=SHAPE, batch_size=5).batch_size == 5
    assert get_preset(name, image_shape=SHAPE, network="patch").batch_size == 32


def test_standardization_keeps_the_first_training_batch_statistics():
    first, second = np.random.default_rng(0).normal([1, -5], [1, 3], (2, 50, 4, 4, 2))
    layer = ChannelStandardization()
    layer(second + 7, training=False)
    layer(first, training=True)
    std = first.std((0, 1, 2))
    expected = (second + 7 - first.mean((0, 1, 2))) / (std + 0.1 * std.mean())
    np.testing.assert_allclose(layer(second + 7, training=True), expected, rtol=1e-4, atol=1e-4)


def test_trained_model_loads_and_samples_without_the_backbone(tmp_path, disable_downloads):
    load_backbone()
    gan = zoo.dgan(SHAPE, classes=2, **SETTINGS)
    initial_weights = [weight.numpy() for weight in gan.trainable_weights]
    gan.fit(make_images(8, SHAPE), np.arange(8) % 2, verbose=0)
    for weight, initial_weight in zip(gan.trainable_weights, initial_weights, strict=True):
        assert not np.array_equal(weight, initial_weight)
    disable_downloads()
    gan.save(tmp_path / "gan.keras")
    loaded = dg.load_model(tmp_path / "gan.keras")
    assert_same_state(loaded, gan)
    assert gan.discriminator.count_params() < 50_000  # The backbone has 540,000 more.
    np.testing.assert_array_equal(loaded.sample(2, 0), gan.sample(2, 0))
    assert len(loaded.fine_tune().discriminator.weights) == len(gan.discriminator.weights)
    loaded.export(tmp_path / "export")
    with pytest.raises(OSError, match='network="patch"'):
        loaded.fit(make_images(8, SHAPE), np.arange(8) % 2, verbose=0)


def test_replicas_share_statistics_with_svd_layers_and_a_gradient_penalty(mirrored_strategy):
    load_backbone()
    with mirrored_strategy.scope():
        gan = zoo.svdgan((8, 8, 1), network="backbone", gradient_penalty=1.0, **SETTINGS)
    assert np.isfinite(gan.fit(make_images(4, (8, 8, 1)), verbose=0).history["loss"]).all()
    layer = next(x for x in gan.discriminator.layers if isinstance(x, ChannelStandardization))
    first, second = mirrored_strategy.experimental_local_results(layer.std.value)
    assert np.min(first) > 0
    np.testing.assert_array_equal(first, second)


def test_run_from_before_the_backbone_resumes_on_patch_networks(tmp_path, disable_downloads):
    disable_downloads()
    np.save(tmp_path / "data.npy", make_images(4, SHAPE))
    arguments = ["train", f"--data={tmp_path}/data.npy", "--set=width=1", f"--out={tmp_path}/run"]
    with pytest.raises(SystemExit, match="--set=network=patch"):
        discgan(*arguments, "--steps=1")
    discgan(*arguments, "--set=network=patch", "--steps=1")
    settings = json.loads((tmp_path / "run/run.json").read_text())
    settings["overridden"].remove("network")
    del settings["backbone"], settings["constant"], settings["straight_through"]
    (tmp_path / "run/run.json").write_text(json.dumps(settings))
    discgan(*arguments, "--steps=2")
    resumed = keras.saving.load_model(tmp_path / "run/model.keras")
    assert (resumed.steps_taken, resumed.batch_size, resumed.objective.constant) == (2, 32, 1.0)
