"""Trains from fixed weights and noise, so that back ends and replicas can be compared.

Run as a script, it blocks the TensorFlow import, saves the weight changes, and then exercises
the CLI, `ScoreMonitor` and `EDGAN` on JAX.
"""

import contextlib
import sys
from pathlib import Path
from unittest import mock

if __name__ == "__main__":
    sys.modules["tensorflow"] = None

import keras
import numpy as np
from keras import ops

import tf_discgan as dg
import zoo

RECIPES = [
    {},
    {"norm": "spectral", "control": "weight_clipping", "gradient_penalty": 1.0},
    {"objective": "hinge", "control": "d_optimal", "discriminator_steps": 2, "classes": 3},
    {"norm": "spectral", "power_iterations": 20, "momentum": 0, "simultaneous": True},
]
SIZES = {"width": 2, "latent_dim": 4, "embedding_dim": 3, "batch_size": 8, "augment": False}
DATA = np.random.default_rng(0).integers(0, 256, (24, 6, 6, 1), np.uint8)


def reset_weights(gan):
    """Assigns backend-independent weights to `gan` and compiles it with SGD."""
    rng = np.random.default_rng(0)
    for weight in [*gan.generator.trainable_weights, *gan.discriminator.weights]:
        stddev = 0.1 if weight.name != "e" else 0.01
        weight.assign(rng.normal(0.9 * (weight.name == "e"), stddev, weight.shape))
    gan.compile(keras.optimizers.SGD(0.003), keras.optimizers.SGD(0.003))
    return gan


@contextlib.contextmanager
def derive_noise_from_data():
    """Derives latents from each example's pixels, so they are independent of the replica."""

    def derive_latents(real, latent_dim, seed):
        return 2 * ops.reshape(real, (-1, 36))[:, :4]

    def return_constant(shape, **settings):
        return ops.full(shape, 0.25)

    with mock.patch("tf_discgan.training.update.draw_latents", derive_latents):  # noqa: SIM117
        with mock.patch("keras.random.uniform", return_constant):
            yield


def compute_changes(gan):
    weights = [*gan.generator.weights, *gan.discriminator.weights]
    before = [weight.numpy() for weight in weights]
    with derive_noise_from_data():
        history = gan.fit(DATA, np.arange(24) % 3, steps_per_epoch=3, verbose=0).history
    deltas = [
        (weight.numpy() - previous).ravel()
        for weight, previous in zip(weights, before, strict=True)
    ]
    return np.concatenate([history["loss"], *deltas])


def compute_all_changes():
    return [
        compute_changes(reset_weights(zoo.dgan((6, 6, 1), **SIZES, **recipe))) for recipe in RECIPES
    ]


if __name__ == "__main__":
    from zoo import cli
    from zoo.cli.parser import parse_arguments

    output_directory = Path(sys.argv[1])
    np.savez(output_directory / "changes.npz", *compute_all_changes())
    np.save(output_directory / "data.npy", DATA)
    flags = [
        f"--data={output_directory}/data.npy",
        f"--out={output_directory}/run",
        "--steps=2",
        "--set=width=2",
    ]
    cli.dispatch_command(parse_arguments(["discgan", "train", *flags]))
    gan = zoo.dgan((6, 6, 1), **SIZES)
    gan.fit(DATA, epochs=2, validation_data=DATA, callbacks=[dg.ScoreMonitor(DATA)], verbose=0)
    mixture = dg.EDGAN([output_directory / "run", DATA, gan], "random_conv", count=50)
    mixture.fit(DATA)
    print("samples' weight", mixture.mixture_weights[1].round(3), mixture.sample(3).shape)
