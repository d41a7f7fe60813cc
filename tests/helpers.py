"""Builders, assertions and file writers shared by the test modules."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tf_discgan as dg
import zoo
from tf_discgan.data.grids import convert_to_image
from tf_discgan.utils import plotting

ROOT = Path(__file__).parents[1]
SHAPE = (6, 6, 1)
SMALL_SETTINGS = {
    "width": 2,
    "latent_dim": 4,
    "embedding_dim": 3,
    "batch_size": 16,
    "augment": False,
}


def make_images(count=48, shape=SHAPE, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


def make_correlated_features(seed, row_count, feature_count=24):
    rng = np.random.RandomState(seed)
    mixing_matrix = (
        np.random.RandomState(0).normal(size=(feature_count, feature_count))
        / np.arange(1, feature_count + 1)[:, None]
    )
    return np.maximum(
        0, rng.normal(0.1 * seed, 1 + 0.1 * seed, (row_count, feature_count)) @ mixing_matrix
    )


def read_fashion_mnist():
    return dg.read_labelled_images(ROOT / "zoo/demo_data/fashion_mnist.npz")


def build_small_gan(shape=SHAPE, **overrides):
    return zoo.dgan(shape, **{**SMALL_SETTINGS, **overrides})


def get_state(gan):
    gan.prepare_to_sample()
    return [variable.numpy() for variable in [*gan.weights, *gan.optimizer.variables]]


def assert_same_state(first, second, tolerance=0.0):
    for actual, expected in zip(get_state(first), get_state(second), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def compute_gradients(function, *inputs):
    inputs = [tf.constant(array, tf.float32) for array in inputs]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        value = function(*inputs)
    return [
        gradient.numpy() for gradient in tape.gradient(value, inputs, unconnected_gradients="zero")
    ]


def build_linear_generator(kernel, bias, activation=None, shape=None):
    layers = [keras.Input((len(kernel),)), keras.layers.Dense(len(bias), activation)]
    model = keras.Sequential(layers + ([keras.layers.Reshape(shape)] if shape else []))
    model.set_weights([np.asarray(kernel), np.asarray(bias)])
    return model


def run_python(*arguments, **environment):
    """Runs Python in a subprocess, asserts exit code 0 and returns its stdout."""
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, cwd=ROOT, timeout=400
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def write_photos(directory):
    for index, image in enumerate(make_images(12, (30, 40, 3))):
        plotting.save_image(convert_to_image(image), directory / f"{'ab'[index % 2]}/{index}.png")


def write_dataset(path, shape):
    np.savez(path, x_train=make_images(20, shape), x_test=make_images(10, shape, seed=1))


posix_only = pytest.mark.skipif(os.name != "posix", reason="uses a shell script as a mock")


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


class ArrayPyDataset(keras.utils.PyDataset):
    def __init__(self, *columns):
        super().__init__()
        self.columns = columns

    def __len__(self):
        return -(-len(self.columns[0]) // 5)

    def __getitem__(self, index):
        return tuple(column[5 * index : 5 * index + 5] for column in self.columns)


def write_images(directory, pixels):
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(pixels):
        Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).save(
            directory / f"{index:03}.png"
        )
    return directory


def load_backbone(architecture="mobilenet_v2"):
    """Skips the calling test if the weights are neither cached nor downloadable."""
    backbone = dg.networks.Backbone(architecture)
    try:
        backbone.load_constants()
    except OSError as error:
        pytest.skip(str(error))
    return backbone
