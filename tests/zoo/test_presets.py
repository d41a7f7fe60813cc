"""Preset construction, seeding and argument validation."""

import keras
import numpy as np
import pytest

import tf_discgan as dg
import zoo
from zoo.presets import PRESETS


@pytest.mark.parametrize("name", PRESETS)
def test_preset_is_built_and_supports_checkpoint_callbacks(name, tmp_path):
    shape = PRESETS[name].image_shape or (12, 20, 3)
    gan = getattr(zoo, name)(image_shape=shape, width=1)
    backup = keras.callbacks.BackupAndRestore(tmp_path / "backup")
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "gan.keras")
    callbacks = keras.callbacks.CallbackList([backup, checkpoint], model=gan)
    callbacks.on_train_begin()
    callbacks.on_epoch_end(0, {})
    assert (tmp_path / "gan.keras").exists()
    assert list((tmp_path / "backup").glob("*.h5"))
    assert gan.sample(2).shape == (2, *shape)
    assert isinstance(gan.objective, dg.DiscrepancyLoss) == name.startswith("dgan")


def test_seed_determines_initial_weights():
    first, repeated, other = (zoo.dgan((8, 8, 1), seed=seed).get_weights() for seed in (1, 1, 2))
    assert all(map(np.array_equal, first, repeated))
    assert not all(map(np.array_equal, first, other))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: zoo.dgan_cifar, "Did you mean 'dgan_cifar10'"),
        (lambda: zoo.dgan_mnist(widht=3), "Did you mean 'width'"),
        (lambda: zoo.dgan_mnist(width="3"), "must be int"),
        (lambda: zoo.svdgan_cifar10(control="doptimal"), "Did you mean 'd_optimal'"),
        (lambda: zoo.dgan(), "Pass `image_shape`"),
        (lambda: zoo.dgan((3, 32, 32)), "height, width, channels"),
    ],
)
def test_invalid_preset_arguments_raise_with_a_hint(call, message):
    with pytest.raises((ValueError, AttributeError), match=message):
        call()
