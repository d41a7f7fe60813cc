"""Trains, saves, exports and samples a model, and checks that the results agree."""

import tempfile
import time
from pathlib import Path

import keras
import numpy as np

import tf_discgan as dg
from tf_discgan.backend import backend

# TF32 convolutions differ by about 1e-3 with the algorithm that cuDNN selects.
_SAMPLE_TOLERANCE = 1e-2
_SAMPLE_COUNT = 8


def _check_samples(source: str, samples: np.ndarray, expected: np.ndarray) -> None:
    max_error = np.abs(samples - expected).max()
    if not max_error <= _SAMPLE_TOLERANCE:
        raise ValueError(
            f"The samples of the {source} differ from the model's by {max_error:.3g}, "
            f"above the tolerance of {_SAMPLE_TOLERANCE}."
        )


def check_model(gan: dg.GAN, step_count: int = 20) -> float:
    """Returns the seconds per compiled step. Raises ValueError if any result is incorrect."""
    images = np.random.default_rng(0).integers(0, 256, (64, *gan.example_shape), np.uint8)
    labels = np.arange(len(images)) % max(1, len(gan.class_names))
    initial_samples = gan.sample(_SAMPLE_COUNT, seed=0)
    for _ in range(2):  # The first `fit` compiles, and stabilises the float16 loss scale.
        start_time = time.perf_counter()
        gan.fit(images, labels, steps_per_epoch=step_count, verbose=0)
    step_seconds = (time.perf_counter() - start_time) / step_count
    if not all(np.isfinite(weight).all() for weight in gan.get_weights()):
        raise ValueError(f"The weights are not finite after {gan.steps_taken} steps.")
    samples = gan.sample(_SAMPLE_COUNT, seed=0)
    if np.array_equal(samples, initial_samples):
        raise ValueError(f"The samples are unchanged after {gan.steps_taken} steps.")
    with tempfile.TemporaryDirectory() as directory:
        gan.save(Path(directory, "model.keras"))
        loaded_model = keras.saving.load_model(Path(directory, "model.keras"))
        _check_samples("saved model", loaded_model.sample(_SAMPLE_COUNT, seed=0), samples)
        if backend.HAS_TENSORFLOW_OPS:
            import tensorflow as tf

            gan.export(Path(directory, "export"))
            exported_model = tf.saved_model.load(Path(directory, "export"))
            _check_samples("export", exported_model.sample(_SAMPLE_COUNT, 0).numpy(), samples)
    return step_seconds
