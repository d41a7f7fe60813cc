"""Loaders for third-party reference implementations, and the paper's solvers."""

import importlib
import importlib.util
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np


def import_submodule(name: str, directories: Sequence[str], module: str) -> Any:
    """Imports `name.module` without running `__init__.py` in the package or in `directories`."""
    if name not in sys.modules:
        spec: Any = importlib.util.find_spec(name)
        for path in ("", *directories):
            package = types.ModuleType(".".join([name, *Path(path).parts]))
            package.__path__ = [str(Path(spec.origin).parent / path)]
            sys.modules[package.__name__] = package
    return importlib.import_module(f"{name}.{module}")


def import_tfgan_module(module: str) -> Any:
    """Imports `tensorflow_gan.python.<module>`, skipping the `__init__.py` files that fail."""
    directories = ("python", "python/eval", "python/losses")
    return import_submodule("tensorflow_gan", directories, f"python.{module}")


def solve_mixture_sdp(
    real: np.ndarray, members: Sequence[np.ndarray], **settings: Any
) -> tuple[np.ndarray, float]:
    """Solves the paper's semidefinite program with CVXPY; returns `(weights, discrepancy)`."""
    import cvxpy

    weights, norm = cvxpy.Variable(len(members), nonneg=True), cvxpy.Variable()
    difference = sum(weights[index] * member for index, member in enumerate(members)) - real
    bound = norm * np.eye(len(real))
    constraints = [cvxpy.sum(weights) == 1, bound - difference >> 0, bound + difference >> 0]
    cvxpy.Problem(cvxpy.Minimize(norm), constraints).solve(**settings)
    return weights.value, 2 * float(norm.value)


def _project_onto_simplex(point: np.ndarray) -> np.ndarray:
    descending = np.sort(point)[::-1]
    shifts = (np.cumsum(descending) - 1) / np.arange(1, len(point) + 1)
    return np.maximum(point - shifts[descending > shifts][-1], 0)


def run_algorithm2(
    real: np.ndarray, members: Sequence[np.ndarray], steps: int = 300
) -> tuple[np.ndarray, float]:
    """Runs projected subgradient descent on the full moments, with warm-started Lanczos."""
    from scipy.sparse.linalg import eigsh

    differences = np.stack(members) - real
    weights, eigenvector = np.full(len(members), 1 / len(members)), np.ones(len(real))
    best = (weights, np.inf)
    for step in range(1, steps + 1):
        eigenvalues, eigenvectors = eigsh(
            np.tensordot(weights, differences, 1), 1, v0=eigenvector, tol=1e-6
        )
        eigenvector = eigenvectors[:, 0]
        best = min(best, (weights, 2 * abs(float(eigenvalues[0]))), key=lambda pair: pair[1])
        subgradient = np.sign(eigenvalues[0]) * (differences @ eigenvector @ eigenvector)
        subgradient -= subgradient.mean()
        weights = _project_onto_simplex(
            weights - 0.2 / step * subgradient / (np.linalg.norm(subgradient) or 1)
        )
    return best


def solve_kid_weights(real: np.ndarray, members: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the weights of `members` that minimize squared MMD to `real` under KID's kernel."""
    import cvxpy

    feature_sets = [rows.astype(np.float64) for rows in [real, *members]]

    def compute_mean_kernel(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.mean((a @ b.T / a.shape[1] + 1) ** 3))

    gram = np.array([[compute_mean_kernel(a, b) for b in feature_sets] for a in feature_sets])
    centred = gram[1:, 1:] - gram[:1, 1:] - gram[1:, :1] + gram[0, 0]
    weights = cvxpy.Variable(len(members), nonneg=True)
    distance = cvxpy.quad_form(weights, cvxpy.psd_wrap(centred / np.abs(centred).max()))
    cvxpy.Problem(cvxpy.Minimize(distance), [cvxpy.sum(weights) == 1]).solve()
    return np.maximum(weights.value, 0)
