"""Text for the cells and notes of an experiment's table."""

from collections.abc import Sequence

import numpy as np


def format_mean_and_deviation(values: Sequence[float | None], digit_count: int) -> str:
    if None in values:
        return "-"
    numbers = np.array(values)
    deviation_text = f" ± {numbers.std():.{digit_count}f}" if len(numbers) > 1 else ""
    return f"{numbers.mean():.{digit_count}f}{deviation_text}"
