"""A training step with SVD layers against one with power iteration, at batch size 64."""

import functools

import numpy as np

import zoo
from benchmarks.common import parse_flags, time_alternately

if __name__ == "__main__":
    flags = parse_flags(__doc__, width=64, rounds=5, control="d_optimal")
    for name, round_count in [("cifar10", 3 * flags.rounds), ("cifar10_resnet", flags.rounds)]:
        step_functions = {}
        for label, control in [("power", "power_iteration"), ("svd", flags.control)]:
            gan = getattr(zoo, f"svdgan_{name}")(width=flags.width, control=control)
            shape = (64 * gan.discriminator_steps, 32, 32, 3)
            batch = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
            step_functions[label] = functools.partial(gan.train_on_batch, batch)
            step_functions[label]()
        (power_seconds, _), (svd_seconds, _) = time_alternately(
            round_count, **step_functions
        ).values()
        print(
            f"{name}: power iteration {power_seconds:.3f} s, SVD {svd_seconds:.3f} s, "
            f"ratio {svd_seconds / power_seconds:.3f}"
        )
