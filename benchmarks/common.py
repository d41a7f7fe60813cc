"""Flags, timing and scoring that the benchmarks share."""

import argparse
import time
from collections.abc import Callable

import numpy as np

import tf_discgan as dg
from tf_discgan.backend.types import Logs


def parse_flags(description: str | None, **defaults: str | float | None) -> argparse.Namespace:
    """Parses one flag per keyword. A default of None makes it a required string."""
    parser = argparse.ArgumentParser(description=description)
    for name, default in defaults.items():
        if default is False:
            parser.add_argument(f"--{name}", action="store_true")
            continue
        flag_type = str if default is None else type(default)
        parser.add_argument(f"--{name}", type=flag_type, default=default, required=default is None)
    return parser.parse_args()


def time_alternately[T](
    round_count: int, **functions: Callable[[], T]
) -> dict[str, tuple[float, T]]:
    """Returns each function's median seconds and last result, interleaved to cancel drift."""
    durations: dict[str, list[float]] = {name: [] for name in functions}
    results = {}
    for _ in range(round_count):
        for name, function in functions.items():
            start_time = time.perf_counter()
            results[name] = function()
            durations[name].append(time.perf_counter() - start_time)
    return {name: (float(np.median(durations[name])), results[name]) for name in functions}


def compile_bare_step(gan: dg.GAN) -> Callable[[], Logs]:
    """Compiles `gan.train_step` on one constant random batch, without the overhead of `fit`."""
    import tensorflow as tf

    shape = (gan.batch_size * gan.batches_per_step, *gan.example_shape)
    batch = tf.constant(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    step = tf.function(gan.train_step, autograph=False)
    step(batch)
    return lambda: step(batch)


def read_split(source: str, split: str) -> dg.Labelled:
    """Reads `split` from a .npz file (x_train, x_test) or a directory (train/, test/)."""
    if source.endswith(".npz"):
        return dg.read_labelled_images(source, split=split)
    return dg.read_labelled_images(f"{source}/{split}")


def generate_relu_features(
    count: int, feature_count: int, seed: int, perturbation: float
) -> np.ndarray:
    """Simulates network features: non-negative and correlated, with a decaying spectrum."""
    shared_rng, seeded_rng = np.random.default_rng(0), np.random.default_rng(seed)
    mixing_matrix = shared_rng.standard_normal(
        (feature_count, feature_count), np.float32
    ) / np.float32(feature_count**0.5)
    scales = np.arange(1, feature_count + 1) ** -0.5
    scale_factors = np.exp(perturbation * seeded_rng.normal(size=feature_count))
    offsets = perturbation * seeded_rng.normal(size=feature_count)
    rows = seeded_rng.standard_normal((count, feature_count), np.float32) * (
        scales * scale_factors
    ).astype(np.float32)
    return np.maximum(0, 10 * (rows + (scales * offsets).astype(np.float32)) @ mixing_matrix)


def get_peak_megabytes() -> float:
    """Returns this process's peak resident memory. Linux only."""
    with open("/proc/self/status", encoding="ascii") as status_file:
        return next(int(line.split()[1]) for line in status_file if line.startswith("VmHWM")) / 1000
