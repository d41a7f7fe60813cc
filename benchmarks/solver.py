"""Times the mixture solver against CVXPY, Algorithm 2 and one dense eigenproblem, on moments."""

import subprocess
import sys

import numpy as np

from benchmarks.common import (
    generate_relu_features,
    get_peak_megabytes,
    parse_flags,
    time_alternately,
)
from tests.references.implementations import run_algorithm2, solve_mixture_sdp
from tf_discgan.ensemble.solver import solve_moments
from tf_discgan.moments import Moments


def generate_problem(
    feature_count: int, member_count: int, row_count: int = 4000
) -> tuple[np.ndarray, list[np.ndarray]]:
    real_moment, *member_moments = (
        Moments.from_rows(
            generate_relu_features(row_count, feature_count, seed, 0.3 * (seed > 1))
        ).second_moment
        for seed in range(1, member_count + 2)
    )
    return real_moment, member_moments


def measure_speed() -> None:
    small_problem, large_problem = generate_problem(256, 5), generate_problem(2048, 5)
    results: dict[str, tuple[float, object]] = time_alternately(
        5, ours_256=lambda: solve_moments(*small_problem).discrepancy
    )
    results |= time_alternately(
        1, scs_256=lambda: solve_mixture_sdp(*small_problem, solver="SCS", eps=1e-4)[1]
    )
    results |= time_alternately(
        3,
        ours_2048=lambda: solve_moments(*large_problem).discrepancy,
        eigvalsh_2048=lambda: np.linalg.eigvalsh(large_problem[1][0] - large_problem[0]).shape,
    )
    results |= time_alternately(1, algorithm2_2048=lambda: run_algorithm2(*large_problem)[1])
    for name, (seconds, value) in results.items():
        print(f"{name:<18}{seconds:8.3f} s  {value}")


if __name__ == "__main__":
    flags = parse_flags(__doc__, size=0, members=5)
    if flags.size:
        moments = generate_problem(flags.size, flags.members, row_count=1000)
        seconds, _ = time_alternately(1, ours=lambda: solve_moments(*moments))["ours"]
        print(
            f"{flags.size} x {flags.members}: {seconds:.1f} s, peak {get_peak_megabytes():.0f} MB"
        )
    else:
        measure_speed()
        for size_flags in (["--size=7168"], ["--size=2048", "--members=50"]):
            subprocess.run([sys.executable, "-m", __spec__.name, *size_flags], check=True)
