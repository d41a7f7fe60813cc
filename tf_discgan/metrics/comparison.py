"""The input and output types of every metric in `table.py`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from tf_discgan.data.labels import Labelled
from tf_discgan.moments import Moments


class FeatureSummary(Protocol):
    """`features` may hold only the first rows, and `class_sums` is empty without logits."""

    moments: Moments
    features: np.ndarray
    class_sums: np.ndarray


class LabelledPair(NamedTuple):
    """Labelled examples in the order of their feature rows. Both have the same `class_names`."""

    real: Labelled
    generated: Labelled


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Real and generated examples under one embedding. `dg.evaluate` documents the settings."""

    real: FeatureSummary
    generated: FeatureSummary
    labelled_pair: LabelledPair | None = None
    radius: float = 1.0
    seed: int = 0

    @property
    def example_counts(self) -> tuple[int, int]:
        return self.real.moments.count, self.generated.moments.count


class MetricResult(NamedTuple):
    """Values and notes, keyed by the fields of `dg.Scores`."""

    values: dict[str, float | Mapping[str, object] | None]
    notes: dict[str, str]


class Metric(NamedTuple):
    compute: Callable[[Comparison], MetricResult]
    # Fields of `dg.Scores` that get an interval from their values on blocks of the examples.
    interval_fields: tuple[str, ...] = ()
    # Fields of `dg.Scores` that get a note when the example count exceeds the stored row count.
    truncated_fields: tuple[str, ...] = ()
    # Whether intervals omit each block in turn, because one block's neighbourhoods are too large.
    uses_jackknife: bool = False
