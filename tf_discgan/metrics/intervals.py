"""95% confidence intervals from a statistic's values on disjoint blocks of the examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

BLOCK_COUNT = 8


class Estimate(NamedTuple):
    """A value, and the limits of its 95% confidence interval."""

    value: float
    lower: float
    upper: float

    def __str__(self) -> str:
        return f"{self.value:.4g} ({self.lower:.4g} to {self.upper:.4g})"


def split_blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[index::BLOCK_COUNT] for index in range(BLOCK_COUNT)]


def compute_margin(independent_values: Sequence[float] | np.ndarray) -> float:
    """Returns the half-width of Student's 95% interval for the mean of `independent_values`."""
    from scipy.special import stdtrit

    count = len(independent_values)
    return float(stdtrit(count - 1, 0.975) * np.std(independent_values, ddof=1) / np.sqrt(count))


def create_estimate(
    value: float, margin: float, minimum: float = -np.inf, maximum: float = np.inf
) -> Estimate:
    return Estimate(float(value), max(minimum, value - margin), min(maximum, value + margin))


def estimate_proportion(fraction: float, count: int) -> Estimate:
    """Wilson's interval, which has a nonzero width at 0 and at 1."""
    z_squared = 1.96**2
    centre = (count * fraction + z_squared / 2) / (count + z_squared)
    variance = z_squared * (count * fraction * (1 - fraction) + z_squared / 4)
    margin = variance**0.5 / (count + z_squared)
    return Estimate(fraction, max(0.0, centre - margin), min(1.0, centre + margin))
