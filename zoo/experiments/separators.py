"""The first paper's Figure 1, and how the estimates of discrepancy converge."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import norm

import tf_discgan as dg
from tf_discgan.utils.plotting import create_figure, render_figure
from zoo.experiments.context import ExperimentContext

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHIFT = 0.01
_SAMPLE_COUNTS = np.array([125, 500, 2000, 8000, 32_000])
_TRIAL_COUNT = 20


def _compute_wasserstein(real: np.ndarray, other: np.ndarray) -> float:
    costs = cdist(real, other)
    return float(costs[linear_sum_assignment(costs)].mean())


def _plot_shifted_points(axes: "Axes", real: np.ndarray, name: str) -> str:
    other = real + np.array([_SHIFT, 0])
    distance, estimate = _compute_wasserstein(real, other), dg.zero_one_discrepancy(real, other)
    axes.scatter(real[:, 0], real[:, 1], s=3, color="tab:red")
    axes.scatter(other[:, 0], other[:, 1], s=3, color="tab:blue")
    summary = f"Wasserstein {distance:.3f}, 0-1 discrepancy {estimate:.2f}"
    axes.set(title=f"{name}\n{summary}", xlim=(-0.04, 0.05))
    return f"{name}: {summary}"


def _plot_convergence(axes: "Axes", rng: np.random.Generator) -> list[str]:
    # Two unit Gaussians at distance 1: the optimal event is a half-plane, and M = e1 e1'.
    estimators: dict[str, tuple[Callable[[np.ndarray, np.ndarray], float], float]] = {
        "transfer bound": (dg.transfer_bound, 4.0),
        "0-1 discrepancy": (dg.zero_one_discrepancy, 2 * norm.cdf(0.5) - 1),
    }
    lines = []
    for name, (estimator, true_value) in estimators.items():
        errors = []
        for count in _SAMPLE_COUNTS:
            point_sets = rng.normal(size=(_TRIAL_COUNT, 2, count, 2))
            point_sets[:, 1, :, 0] += 1
            squared_errors = [(estimator(x, y) - true_value) ** 2 for x, y in point_sets]
            errors.append(np.sqrt(np.mean(squared_errors)))
        slope = np.polyfit(np.log(_SAMPLE_COUNTS), np.log(errors), 1)[0]
        axes.loglog(_SAMPLE_COUNTS, errors, marker="o", label=f"{name}, slope {slope:.2f}")
        lines.append(f"The error of the {name} falls as n^{slope:.2f}")
    axes.loglog(_SAMPLE_COUNTS, 5 / np.sqrt(_SAMPLE_COUNTS), "k:", label="1 / sqrt(n)")
    axes.set(title="Error of the estimates", xlabel="examples in each set", ylabel="RMS error")
    axes.legend()
    return lines


def write_figure1(context: ExperimentContext) -> str:
    rng = np.random.default_rng(0)
    figure = create_figure(1, 3, (4.4, 3.4))
    line_points = np.column_stack([np.zeros(1000), rng.uniform(-1, 1, 1000)])
    gaussian_points = rng.normal(size=(1000, 2)) * [0.003, 0.5]
    lines = [
        _plot_shifted_points(figure.axes[0], line_points, "Apart"),
        _plot_shifted_points(figure.axes[1], gaussian_points, "Overlapping"),
        *_plot_convergence(figure.axes[2], rng),
    ]
    note = "It is the same at every scale, on points in the plane with no embedding."
    return context.write_figure("figure1", render_figure(figure), "\n".join([note, *lines]))
