"""The time and the peak memory of fitting cells and solving, on simulated features."""

import time

import numpy as np

from benchmarks.common import generate_relu_features, get_peak_megabytes, parse_flags
from tf_discgan.ensemble.cells import fit_cells
from tf_discgan.ensemble.frechet_solver import FrechetObjective, solve_cells
from tf_discgan.ensemble.solver import DEFAULT_GAP
from tf_discgan.moments import Moments

_CHEAP_FEATURE_COUNT = 1328


def main() -> None:
    flags = parse_flags(__doc__, features=2048, members=5, cells=30, count=10_000)
    real, *members = (
        generate_relu_features(flags.count, flags.features, seed, 0.1).astype(np.float32)
        for seed in range(1 + flags.members)
    )
    start_time, row_count = time.perf_counter(), flags.members * flags.count
    objective = FrechetObjective(Moments.from_rows(real), members)
    costs, member_cells = objective.linearize(np.full(row_count, 1 / row_count))[1], []
    for rows, member_costs in zip(members, np.split(costs, flags.members), strict=True):
        inputs = (rows[:, :_CHEAP_FEATURE_COUNT], np.ones((flags.count, 1)))
        kernel = fit_cells(*inputs, rows, member_costs, flags.cells)
        member_cells.append((np.hstack(inputs) @ kernel).argmax(axis=1))
    solution = solve_cells(objective, member_cells, flags.cells, DEFAULT_GAP)
    print(
        f"{time.perf_counter() - start_time:.0f} s, {get_peak_megabytes():.0f} MB, distance "
        f"{solution.distance:.4f}, lower bound {solution.lower_bound:.4f}"
    )


if __name__ == "__main__":
    main()
