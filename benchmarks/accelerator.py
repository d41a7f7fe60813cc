"""The step time of `fit` on a GPU, with one default disabled per variant. For either back end."""

import contextlib
import time
from unittest import mock

import numpy as np

import zoo
from benchmarks.common import parse_flags
from tf_discgan.backend import hardware
from tf_discgan.backend.precision import get_precision

_VARIANTS = "default,float32,eigensolver,host_array,single_step"
_PATCHES = {
    "eigensolver": ("tf_discgan.losses.discrepancy.backend", mock.Mock(has_accelerator=bool)),
    "host_array": ("tf_discgan.data.batching.MAX_ACCELERATOR_BYTES", 0),
}


def measure_variant(preset: str, variant: str, seconds: float) -> str:
    images = np.random.default_rng(0).integers(0, 256, (10_000, 32, 32, 3), np.uint8)
    gan = getattr(zoo, preset)((32, 32, 3), precision="float32" if variant == "float32" else None)
    gan.compile(steps_per_execution=1 if variant == "single_step" else "auto")

    gan._should_calibrate_after_fit = False  # Calibration is a cost per `fit` call, not per step.

    def time_step(step_count: int) -> float:
        start_time = time.perf_counter()
        gan.fit(images, steps_per_epoch=step_count, verbose=0)
        return (time.perf_counter() - start_time) / step_count

    with mock.patch(*_PATCHES[variant]) if variant in _PATCHES else contextlib.nullcontext():
        time_step(1)
        step_count = max(2, round(seconds / time_step(30)))
        step_count = max(2, round(seconds / time_step(step_count)))
        milliseconds = 1000 * np.median([time_step(step_count) for _ in range(3)])
    return f"{get_precision(gan)}: {milliseconds:.2f} ms per step"


if __name__ == "__main__":
    flags = parse_flags(__doc__, presets="dgan,dgan_cifar10", variants=_VARIANTS, seconds=1.0)
    print(hardware.describe_devices())
    for preset in flags.presets.split(","):
        for variant in flags.variants.split(","):
            print(preset, variant, measure_variant(preset, variant, flags.seconds), flush=True)
