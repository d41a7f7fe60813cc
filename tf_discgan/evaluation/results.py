"""The result of `evaluate`, and its text and JSON formats."""

import dataclasses
import json
import math
from typing import Any

import numpy as np

from tf_discgan.backend.types import Shape
from tf_discgan.metrics.intervals import (
    Estimate,
    compute_margin,
    create_estimate,
    estimate_proportion,
)

_RANGES = {"kid": (-math.inf, math.inf)} | dict.fromkeys(
    ("precision", "recall", "coverage"), (0, 1)
)


@dataclasses.dataclass(frozen=True)
class Scores:
    """The result of `evaluate`. A score is `None` if it was not requested or is unavailable.

    Two scores are comparable only if their `embedding`, `resize` and counts are equal.

    Attributes:
        embedding: The name of the embedding.
        resize: The embedding's resize method and target size.
        shape: The shape of one example, before the embedding resizes it.
        real_count: The number of real examples.
        sample_count: The number of samples.
        inception_score: The Inception Score of the samples.
        real_inception_score: The Inception Score of the real examples.
        fid: The Frechet distance.
        fid_floor: An estimate of the `fid` that real examples would have in place of the samples.
        kid: The kernel distance.
        kid_error: The standard error of `kid`.
        precision: The fraction of samples near a real example.
        recall: The fraction of real examples near a sample.
        density: The mean number of real neighbourhoods that contain a sample; 1 for real data.
        coverage: The fraction of real neighbourhoods that contain a sample.
        discrepancy: Twice the spectral norm of the difference of the second moments.
        transfer_bound: The bound on the difference in a linear model's mean squared error.
        sampling_error: The sampling error of `transfer_bound`, at 95% confidence.
        real_halves: `transfer_bound` between two halves of the real data.
        class_scores: With labels, by class name: both counts, `kid` with its 95% `kid_margin`,
            `density` and `coverage`. A class with too few examples has only the counts.
        class_norms: With labels, the weight norm of each class's linear classifier, which is
            fitted on the samples.
        class_bounds: The largest difference in mean squared error between the samples and the real
            examples, over all linear classifiers with the norm in `class_norms`.
        class_gaps: That difference for the fitted classifier.
        accuracy: With labels, the real-data accuracy of a classifier trained on the samples.
        notes: By field name, caveats and the reasons why scores are unavailable.
        training_networks: The pretrained networks that the model was trained or fitted against.
        block_values: Values whose spread gives each score's error, for `intervals` and `compare`.
        real_digest: Identifies the real examples, for `compare`.
    """

    embedding: str
    resize: str
    shape: Shape
    real_count: int
    sample_count: int
    inception_score: float | None = None
    real_inception_score: float | None = None
    fid: float | None = None
    fid_floor: float | None = None
    kid: float | None = None
    kid_error: float | None = None
    precision: float | None = None
    recall: float | None = None
    density: float | None = None
    coverage: float | None = None
    discrepancy: float | None = None
    transfer_bound: float | None = None
    sampling_error: float | None = None
    real_halves: float | None = None
    class_scores: dict[str, dict[str, float]] | None = None
    class_norms: dict[str, float] | None = None
    class_bounds: dict[str, float] | None = None
    class_gaps: dict[str, float] | None = None
    accuracy: float | None = None
    notes: dict[str, str] = dataclasses.field(default_factory=dict)
    training_networks: list[str] = dataclasses.field(default_factory=list)
    block_values: dict[str, list[float]] = dataclasses.field(default_factory=dict, repr=False)
    real_digest: str = dataclasses.field(default="", repr=False)

    @property
    def intervals(self) -> dict[str, Estimate]:
        """Each score with the limits of its 95% interval, which covers sampling noise only."""
        intervals = {
            name: create_estimate(
                getattr(self, name), compute_margin(values), *_RANGES.get(name, (0, math.inf))
            )
            for name, values in self.block_values.items()
        }
        if self.transfer_bound is not None and self.sampling_error is not None:
            intervals["transfer_bound"] = create_estimate(
                self.transfer_bound, self.sampling_error, 0
            )
        if self.accuracy is not None:
            intervals["accuracy"] = estimate_proportion(self.accuracy, self.real_count)
        return intervals

    def compare(self, baseline: "Scores") -> dict[str, Estimate]:
        """Computes paired differences, in which the noise from the real examples cancels.

        Args:
            baseline: Another model's scores, with the same data, embedding and counts.

        Returns:
            By field name, this score minus the baseline's, with its 95% interval.
        """
        for name in ("embedding", "resize", "shape", "real_count", "sample_count", "real_digest"):
            if getattr(self, name) != getattr(baseline, name):
                raise ValueError(
                    "`baseline` must use the same data, embedding and counts. "
                    f"Received: {name}={getattr(baseline, name)!r}, not {getattr(self, name)!r}"
                )
        return {
            name: create_estimate(
                getattr(self, name) - getattr(baseline, name),
                compute_margin(np.subtract(values, baseline.block_values[name])),
            )
            for name, values in self.block_values.items()
            if name in baseline.block_values
        }

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields, with `intervals` as pairs of limits."""
        fields = {x.name: getattr(self, x.name) for x in dataclasses.fields(self) if x.repr}
        return fields | {"intervals": {name: x[1:] for name, x in self.intervals.items()}}

    def to_json(self) -> str:
        """Serialises the scores.

        Returns:
            A JSON object with one key per field, as a string.
        """
        return json.dumps(self.to_dict(), indent=1)

    def __str__(self) -> str:
        rows = {name: x for name, x in self.to_dict().items() if not isinstance(x, dict)}
        rows |= self.intervals | {"training_networks": ", ".join(self.training_networks) or None}
        names = list(rows)
        if "fid" in self.notes:  # FID is mostly bias, so KID leads.
            names.sort(key=lambda name: name in ("fid", "fid_floor") or "inception" in name)
        lines = [
            f"{name:<22}{_format_value(rows.get(name))}"
            + (f"  ({self.notes[name]})" if name in self.notes else "")
            for name in [*names, "intervals"]
            if rows.get(name) is not None or name in self.notes
        ]
        return "\n".join([*lines, *self._format_classes()])

    def _format_classes(self) -> list[str]:
        rows = {name: dict(scores) for name, scores in (self.class_scores or {}).items()}
        for title, column in [("bound", self.class_bounds), ("gap", self.class_gaps)]:
            for name, value in (column or {}).items():
                rows.setdefault(name, {})[title] = value
        return [
            f"class {name!r}: " + ", ".join(f"{key} {_format_value(x)}" for key, x in row.items())
            for name, row in rows.items()
        ]


def _format_value(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else "-" if value is None else str(value)
