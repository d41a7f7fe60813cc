"""Prints the median seconds per step of torch-mimicry's defaults. Arguments: WIDTH ROUND_COUNT."""

import statistics
import sys
import timeit

import numpy as np

from benchmarks.baselines.mimicry import SNGAN

if __name__ == "__main__":
    width, round_count = map(int, sys.argv[1:])
    gan = SNGAN(width)
    images = np.random.default_rng(0).integers(0, 256, (320, 32, 32, 3), np.uint8)
    _, *durations = timeit.repeat(lambda: gan.train_step(images), number=1, repeat=round_count + 1)
    print(statistics.median(durations))
