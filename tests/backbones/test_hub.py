"""TF-Hub modules and downloads, against a loopback mock server."""

import contextlib
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_discgan as dg
import zoo
from tests import hub_server
from tests.helpers import ROOT
from tests.hub_server import compute_mean_features, write_tf1_module, write_tf2_module
from tf_discgan.backbones import hub_download
from zoo.presets import HUB_GENERATORS

GREY_IMAGES = np.full((3, 8, 8), 51, np.uint8)  # 0.2 on [0, 1], and -0.6 on [-1, 1].
MOBILENET_PATH = "google/imagenet/mobilenet_v2_100_224/feature_vector/5"


@pytest.fixture(autouse=True)
def remove_retry_delays(monkeypatch):
    monkeypatch.setattr(hub_download, "RETRY_DELAYS_SECONDS", (0, 0))


def write_mobilenet(hub):
    write_tf2_module(
        hub.directory / MOBILENET_PATH,
        (None, 224, 224, 3),
        lambda x, one: compute_mean_features(x, one, 1280),
    )


@pytest.mark.parametrize(
    ("name", "path", "image_size", "feature_count"),
    [
        ("inception_logits", "inception_v3/classification/5", 299, 1001),
        ("inception_pool", "inception_v3/feature_vector/5", 299, 2048),
        ("mobilenet", "mobilenet_v2_100_224/feature_vector/5", 224, 1280),
        ("pnasnet", "pnasnet_large/feature_vector/5", 331, 4320),
        ("nasnet", "nasnet_large/feature_vector/5", 331, 4032),
    ],
)
def test_tf2_module_loads_by_name_directory_and_url(hub, name, path, image_size, feature_count):
    directory = hub.directory / "google/imagenet" / path
    write_tf2_module(
        directory,
        (None, image_size, image_size, 3),
        lambda x, one: compute_mean_features(x, one, feature_count),
    )
    for embedding in (name, directory, f"{hub.url}/google/imagenet/{path}"):
        np.testing.assert_allclose(
            dg.get_embedding(embedding)(GREY_IMAGES), np.full((3, feature_count), 0.2), 1e-3
        )
    assert hub.download_count == 1


def test_tf1_module_loads_by_name(hub):
    write_tf1_module(
        hub.directory / "google/imagenet/amoebanet_a_n18_f448/feature_vector/1",
        "image_feature_vector",
        "images",
        (None, 331, 331, 3),
        lambda x, one: {"default": compute_mean_features(x, one, 7168), "stem": x},
    )
    np.testing.assert_allclose(
        dg.get_embedding("amoebanet")(GREY_IMAGES), np.full((3, 7168), 0.2), 1e-3
    )


def test_tfgan_inception_is_the_default(hub):
    def compute_outputs(x, one):
        pool = compute_mean_features(x, one, 2048)[:, None, None]
        return {"pool_3": pool, "logits": compute_mean_features(x, one, 1008)}

    write_tf2_module(
        hub.directory / "tensorflow/tfgan/eval/inception/1", (None, None, None, 3), compute_outputs
    )
    result = dg.evaluate(GREY_IMAGES, GREY_IMAGES * 0, metrics=["fid", "inception_score"])
    assert (result.embedding, result.resize) == ("inception", "TensorFlow 1 bilinear to 299x299")
    assert result.fid == pytest.approx(2048 * 0.4**2, rel=1e-2)
    assert result.inception_score == pytest.approx(1)
    directory = (hub.directory / "tensorflow/tfgan/eval/inception/1").rename(
        hub.directory / "mirror"
    )
    for handle in (directory, f"{hub.url}/mirror"):
        renamed = dg.evaluate(GREY_IMAGES, GREY_IMAGES * 0, handle, metrics=["fid"])
        assert (renamed.fid, renamed.resize) == (result.fid, result.resize)


@pytest.mark.parametrize(("feature_count", "image_size"), [(2048, 299), (4032, 331), (7, 224)])
def test_module_with_dynamic_input_shape_receives_resized_images(
    tmp_path, feature_count, image_size
):
    def compute_height_features(x, one):
        return compute_mean_features(x, 0.0, feature_count) + one * tf.cast(
            tf.shape(x)[1], "float32"
        )

    write_tf2_module(tmp_path / "module", (None, None, None, 3), compute_height_features)
    np.testing.assert_array_equal(dg.get_embedding(tmp_path / "module")(GREY_IMAGES), image_size)


@pytest.mark.parametrize("fault", ["cut", "cut between files", "silent", "absent"])
def test_failed_download_lists_alternatives_and_removes_partial_files(
    hub, fault, tmp_path, monkeypatch
):
    monkeypatch.setattr(hub_download, "TIMEOUT_SECONDS", 0.5 if fault == "silent" else 20)
    if fault != "absent":
        write_mobilenet(hub)
    hub.fault = fault
    with pytest.raises(OSError, match=r"mobilenet_v2.*timm/inception_v3.*random_conv"):
        dg.evaluate(GREY_IMAGES, GREY_IMAGES, "mobilenet")
    assert not [path for path in (tmp_path / "hub").iterdir() if path.suffix != ".txt"]
    write_mobilenet(hub)
    hub.fault = None
    monkeypatch.setattr(hub_download, "TIMEOUT_SECONDS", 20)
    assert dg.get_embedding("mobilenet")(GREY_IMAGES).shape == (3, 1280)


@pytest.mark.parametrize(
    ("fault", "request_count"), [(503, 3), (429, 3), ("cut", 3), ("cut between files", 3), (403, 1)]
)
def test_only_transient_errors_are_retried(hub, fault, request_count):
    write_mobilenet(hub)
    hub.fault, hub.fault_count = fault, 2
    with pytest.raises(OSError, match="403") if fault == 403 else contextlib.nullcontext():
        assert dg.get_embedding("mobilenet")(GREY_IMAGES).shape == (3, 1280)
    assert hub.request_count == request_count


def test_stale_lock_of_a_killed_download_does_not_block(hub, tmp_path):
    write_mobilenet(hub)
    hub.fault, hub.fault_count = "stall", 1
    program = "import tf_discgan as dg; dg.get_embedding('mobilenet')"
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT) as process:
        assert hub.is_stalled.wait(timeout=120)
        process.kill()
    assert list((tmp_path / "hub").glob("*.lock"))
    assert dg.get_embedding("mobilenet")(GREY_IMAGES).shape == (3, 1280)
    assert {path.suffix for path in (tmp_path / "hub").iterdir()} == {"", ".txt"}


def test_edgan_of_hub_generators_fits_saves_and_exports(hub, tmp_path):
    brightness_levels = [0.1, 0.3, 0.5, 0.7, 0.9]
    for path, brightness in zip(HUB_GENERATORS, brightness_levels, strict=True):
        hub_server.write_lucic_generator(hub.directory / path, brightness)
    pooling_model = keras.Sequential(
        [keras.Input((32, 32, 3)), keras.layers.GlobalAveragePooling2D()]
    )
    mixture = zoo.edgan_cifar10(embedding=pooling_model, count=300)
    pixels = mixture.members[1].sample(1000, seed=0)[:, 0, 0, 0] / 2 + 0.5
    np.testing.assert_allclose(np.quantile(pixels, [0, 0.25, 1]), [0.2, 0.25, 0.4], atol=0.01)
    mixture.fit(np.full((20, 32, 32, 3), 128, np.uint8))
    assert mixture.mixture_weights[2] > 0.99
    mixture.mixture_weights = [1, 0, 0, 1, 2]
    expected = mixture.sample(70, seed=1)
    mixture.export(tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.sample(70, 1), expected, atol=1e-6)
    mixture.save(tmp_path / "mixture.keras")
    with pytest.raises((ValueError, TypeError), match="is a program"):
        keras.saving.load_model(tmp_path / "mixture.keras")
    hub.fault = "cut"
    loaded = keras.saving.load_model(tmp_path / "mixture.keras", safe_mode=False)
    np.testing.assert_array_equal(loaded.sample(70, seed=1), expected)
