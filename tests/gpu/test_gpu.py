"""GPU tests for both backends. On JAX, they must not require TensorFlow."""

import keras
import numpy as np
import pytest

import tf_discgan as dg
import zoo
from tests.programs import fixed_noise
from tf_discgan.backend import backend
from tf_discgan.backend.precision import get_precision
from tf_discgan.data.batching import ArrayBatches
from tf_discgan.losses import witness
from zoo.cli import discgan
from zoo.diagnostics import check_model

pytestmark = pytest.mark.skipif(not backend.has_accelerator(), reason="needs a GPU")

SHAPE = (32, 32, 3)
PRESET_FAMILIES = [
    ("dgan", {}),
    ("dgan", {"network": "patch"}),
    ("dgan", {"classes": 3}),
    ("dgan", {"precision": "float32"}),
    ("dgan", {"precision": "mixed_float16"}),
    ("sngan", {}),
    ("svdgan", {}),
    ("dgan_cifar10", {}),
    ("dgan_cifar10", {"precision": "mixed_float16"}),
    ("sngan_cifar10", {}),
    ("svdgan_cifar10", {}),
    ("wgan_gp_cifar10", {}),
    ("sngan_cifar10_resnet", {}),
    ("svdgan_cifar10_resnet", {"classes": 3}),
]


@pytest.mark.parametrize(("name", "settings"), PRESET_FAMILIES, ids=str)
def test_preset_trains_saves_exports_and_samples(name, settings):
    gan = getattr(zoo, name)(SHAPE, width=8, **settings)
    assert gan.jit_compile
    check_model(gan, step_count=20)
    assert gan.steps_taken == 40


def test_default_precision_matches_compute_capability():
    major_version = min(device.compute_capability for device in backend.list_accelerators())[0]
    expected = (
        "mixed_bfloat16"
        if major_version >= 8
        else "mixed_float16"
        if major_version == 7
        else "float32"
    )
    for gan in (zoo.dgan(SHAPE), zoo.dgan_mnist_small(pretrained=True)):
        assert get_precision(gan) == expected


def test_array_batches_are_gpu_resident():
    batches = ArrayBatches((np.zeros((50_000, *SHAPE), np.uint8),), 64, seed=0)
    assert "cpu" not in str(batches.take_batches(3).columns[0].device).lower()


@pytest.mark.parametrize("recipe", fixed_noise.RECIPES[:3], ids=str)
def test_update_equals_the_cpu_eigensolver(recipe, monkeypatch):
    def compute_changes():
        gan = zoo.dgan((6, 6, 1), precision="float32", **fixed_noise.SIZES, **recipe)
        return fixed_noise.compute_changes(fixed_noise.reset_weights(gan))

    with backend.disable_tf32():
        actual = compute_changes()
    monkeypatch.setattr(backend, "has_accelerator", lambda: False)
    with keras.device("cpu:0"):
        np.testing.assert_allclose(actual, compute_changes(), atol=1e-5, rtol=1e-3)


def test_subgradients_tolerate_tf32():
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(33, 33)))[0]
    matrix = (basis * np.geomspace(1, 1e-3, 33) * rng.choice([-1, 1], 33)) @ basis.T
    for compute_subgradient, order in [
        (witness.compute_nuclear_subgradient, "nuc"),
        (witness.compute_spectral_subgradient, 2),
    ]:
        subgradient = np.asarray(
            compute_subgradient(keras.ops.convert_to_tensor(matrix, "float32"))
        )
        assert np.sum(subgradient * matrix) == pytest.approx(np.linalg.norm(matrix, order), 5e-3)


def test_statistics_from_a_cpu_are_accepted():
    images = np.random.default_rng(0).integers(0, 256, (300, *SHAPE), np.uint8)
    with keras.device("cpu:0"):
        statistics = dg.statistics(images[:200], "random_conv")
        expected = dg.evaluate(images[200:], statistics, metrics=["fid"]).fid
    actual = dg.evaluate(images[200:], statistics, metrics=["fid"]).fid
    assert actual == pytest.approx(expected, rel=1e-4)


def test_mixture_samples_match_between_gpu_and_cpu():
    actual = zoo.edgan_cifar10_small().sample(16, seed=0)
    with keras.device("cpu:0"):
        np.testing.assert_allclose(actual, zoo.edgan_cifar10_small().sample(16, seed=0), atol=0.03)


def test_train_command_resumes_and_reduces_fid(tmp_path, capsys):
    for steps in (500, 1500):
        discgan("train", f"--out={tmp_path}/run", f"--steps={steps}")
    assert "Device: gpu:0" in capsys.readouterr().err
    images = dg.read_images(zoo.__path__[0] + "/demo_data/fashion_mnist.npz")
    untrained, trained = (
        dg.evaluate(model, images, "random_conv", 1000, metrics=["fid"]).fid
        for model in (zoo.dgan((28, 28, 1)), tmp_path / "run/model.keras")
    )
    assert trained < untrained / 10


def test_doctor_checks_each_device(capsys):
    discgan("doctor")
    assert capsys.readouterr().out.count("ms per step") == 1 + len(backend.list_accelerators())
