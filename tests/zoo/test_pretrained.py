"""Pretrained weights: loading, model cards and fine-tuning."""

import re

import numpy as np
import pytest
from PIL import Image

import tf_discgan as dg
import zoo
from tests.helpers import build_small_gan, make_images, read_fashion_mnist
from tf_discgan import load_model
from tf_discgan.layers.colour import ColourConv2D
from tf_discgan.models.previews import create_sample_grid
from zoo import pretrained
from zoo.cli import discgan
from zoo.presets import PRESETS

PRETRAINED_NAMES = [name for name in zoo.names() if name.endswith("_small")]


def test_small_presets_have_pretrained_weights_within_the_size_limit(capsys):
    assert zoo.names(pretrained=True) == PRETRAINED_NAMES
    # The rest of the wheel has 3 MB, and its limit is 50 MB.
    assert sum(path.stat().st_size for path in pretrained.WEIGHTS_DIRECTORY.glob("*/*")) < 46e6
    discgan("presets")
    assert re.findall(r"(\w+) .*\(pretrained\)", capsys.readouterr().out) == PRETRAINED_NAMES


@pytest.mark.parametrize("name", PRETRAINED_NAMES)
def test_weights_reproduce_the_model_card_sample_grid(name):
    model = getattr(zoo, name)(pretrained=True)
    expected_grid = np.asarray(Image.open(pretrained.WEIGHTS_DIRECTORY / name / "samples.png"), int)
    assert np.abs(np.asarray(create_sample_grid(model), int) - expected_grid).max() <= 1
    card = (pretrained.WEIGHTS_DIRECTORY / name / "README.md").read_text(encoding="utf-8")
    assert "| FID |" in card
    if name in PRESETS:
        untrained = getattr(zoo, name)()
        assert model.example_shape == untrained.example_shape
        assert len(model.class_names) == len(untrained.class_names)
        if "--fine-tune" not in card:  # Fine-tuning may add layers.
            assert [w.shape for w in model.weights] == [w.shape for w in untrained.weights]
            assert type(model.generator.layers[-1]) is type(untrained.generator.layers[-1])
        stored = load_model(pretrained.get_model_path(name))
        np.testing.assert_allclose(model.snapshot().sample(8, 0), stored.sample(8, 0), atol=1e-5)
        assert model.get_compile_config()["generator_optimizer"]["config"][
            "learning_rate"
        ] == pytest.approx(PRESETS[name].learning_rate)


def test_fine_tuning_reduces_fid_on_new_data():
    data = read_fashion_mnist()
    trousers = data.images[data.labels == np.sort(np.unique(data.labels))[1]]
    gan = zoo.dgan_fashion_mnist_small(pretrained=True, batch_size=16, augment=False)
    assert (gan.batch_size, gan.steps_taken) == (16, 0)

    def compute_fid():
        return dg.evaluate(gan, trousers, "random_conv", 300, metrics=["fid"]).fid

    before = compute_fid()
    gan.fit(trousers, steps_per_epoch=150, verbose=0)
    assert compute_fid() < before / 2


def test_train_command_fine_tunes_with_the_colour_layer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", make_images(20, (32, 32, 3)))
    discgan("train", "--fine-tune=svdgan_cifar10_small", "--data=data.npy", "--steps=1", "--out=a")
    assert isinstance(load_model("a/model.keras").generator.layers[-1], ColourConv2D)


def test_the_mixture_has_equal_weights_unless_pretrained():
    np.testing.assert_allclose(zoo.edgan_cifar10_small().mixture_weights, 0.2)
    mixture = zoo.edgan_cifar10_small(pretrained=True, embedding="random_conv", count=8)
    pretrained_weights = mixture.mixture_weights
    assert np.ptp(pretrained_weights) > 0.05
    mixture.fit(make_images(8, (32, 32, 3)))
    assert not np.allclose(mixture.mixture_weights, pretrained_weights)


def test_commands_resolve_preset_names_and_prefer_existing_paths(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    name = "dgan_mnist_conditional_small"
    np.savez("data.npz", x_train=make_images(20, (28, 28, 1)), y_train=np.arange(20) % 10)
    discgan("sample", f"--model={name}", "--label=7", "--count=3", "--out=sevens.npy")
    expected = getattr(zoo, name)(pretrained=True).sample(3, 0, "7")
    np.testing.assert_array_equal(np.load("sevens.npy"), np.rint((expected + 1) * 127.5))
    scoring_flags = ["--data=data.npz", "--embedding=identity", "--count=8"]
    discgan("evaluate", f"--model={name}", "--no-labels", *scoring_flags)
    discgan("ensemble", f"--members={name},dgan_mnist_small", "--out=mix", *scoring_flags)
    assert "dgan_mnist_small/model.keras" in capsys.readouterr().out
    discgan("train", f"--fine-tune={name}", "--data=data.npz", "--steps=1", "--out=tuned")
    assert load_model("tuned/model.keras").steps_taken == 1
    (tmp_path / name).mkdir()
    build_small_gan().save(f"{name}/model.keras")
    discgan("sample", f"--model={name}", "--count=1", "--out=own.npy")
    assert np.load("own.npy").shape == (1, 6, 6, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: zoo.dgan_cifar10(pretrained=True), "no trained weights.*dgan_cifar10_small"),
        (lambda: zoo.edgan_cifar10(pretrained=True), "no trained weights"),
        (lambda: zoo.dgan_mnist_small(pretrained=True, width=8), "trained model 'width'"),
        (lambda: discgan("sample", "--model=dgan_celeba", "--out=a.png"), "no trained weights"),
        (lambda: discgan("sample", "--model=dgan_mnist_smal", "--out=a.png"), "Did you mean"),
        (lambda: discgan("train", "--preset=edgan_cifar10_small", "--out=a"), "is a mixture"),
    ],
)
def test_invalid_pretrained_arguments_raise_with_a_hint(call, message):
    with pytest.raises((ValueError, SystemExit), match=message):
        call()
