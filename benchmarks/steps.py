"""A ResNet step against mimicry's, and a CNN step against the matrix-product rate."""

import math
import subprocess

import tf_discgan as dg  # isort: skip  (It must load before Keras, to turn oneDNN on.)

import keras
import numpy as np
import tensorflow as tf

import zoo
from benchmarks.common import compile_bare_step, parse_flags, time_alternately

_MATRIX_SIDE = 3072


def count_multiplications(network: keras.Model) -> list[int]:
    """Returns each layer's multiplication count for one example."""
    counts = []
    for layer in network.layers:
        if hasattr(layer, "kernel"):
            feature_map = (
                layer.input if isinstance(layer, keras.layers.Conv2DTranspose) else layer.output
            )
            counts.append(math.prod(layer.kernel.shape) * math.prod(feature_map.shape[1:-1]))
    return counts


def count_step_operations(gan: dg.GAN) -> float:
    """Counts the FLOPs of a step with one discriminator update, without input gradients."""
    generator_counts = count_multiplications(gan.generator)
    discriminator_counts = count_multiplications(gan.discriminator)
    discriminator_update = 2 * (3 * sum(discriminator_counts) - discriminator_counts[0])
    generator_update = (
        3 * sum(generator_counts) - generator_counts[0] + 2 * sum(discriminator_counts)
    )
    return 2.0 * gan.batch_size * (discriminator_update + generator_update)


def compare_with_mimicry(baseline_python: str, width: int, round_count: int) -> None:
    ((step_seconds, _),) = time_alternately(
        round_count, ours=compile_bare_step(zoo.sngan_cifar10_resnet(width=width))
    ).values()
    command = [
        baseline_python,
        "-m",
        "benchmarks.baselines.mimicry_step",
        str(width),
        str(round_count),
    ]
    mimicry_seconds = float(subprocess.check_output(command))
    print(
        f"ResNet, width {width}: ours {step_seconds:.3f} s, mimicry {mimicry_seconds:.3f} s, "
        f"{mimicry_seconds / step_seconds:.2f}x"
    )


def compare_with_matmul(width: int, round_count: int) -> None:
    gan = zoo.sngan_cifar10(width=width)
    matrix = np.random.default_rng(0).standard_normal((_MATRIX_SIDE,) * 2, np.float32)
    tensor = tf.constant(matrix)
    ((numpy_seconds, _),) = time_alternately(round_count, numpy=lambda: matrix @ matrix).values()
    (step_seconds, _), (tensorflow_seconds, _) = time_alternately(
        round_count, step=compile_bare_step(gan), tensorflow=lambda: tensor @ tensor
    ).values()
    step_flops = count_step_operations(gan) / step_seconds
    peak_flops = 2 * _MATRIX_SIDE**3 / min(numpy_seconds, tensorflow_seconds)
    print(
        f"CNN: {step_seconds:.3f} s, {step_flops / 1e9:.0f} of {peak_flops / 1e9:.0f} GFLOP/s, "
        f"{step_flops / peak_flops:.0%}"
    )


if __name__ == "__main__":
    flags = parse_flags(__doc__, peer_python=None, quick=False)
    for width, round_count in [(8, 2)] if flags.quick else [(16, 7), (64, 2)]:
        compare_with_mimicry(flags.peer_python, width, round_count)
    compare_with_matmul(16 if flags.quick else 64, 9)
