"""The metric registry. A new metric needs a module, an entry here, and fields in `Scores`."""

from tf_discgan.metrics import (
    accuracy,
    class_scores,
    density_coverage,
    discrepancy,
    frechet,
    inception_score,
    kernel_distance,
    precision_recall,
    transfer,
)
from tf_discgan.metrics.comparison import Metric

_PRECISION_RECALL, _DENSITY_COVERAGE = ("precision", "recall"), ("density", "coverage")

METRICS = {
    "inception_score": Metric(inception_score.compute_metric, ("inception_score",)),
    "fid": Metric(frechet.compute_metric, ("fid",)),
    "kid": Metric(kernel_distance.compute_metric, ("kid",), ("kid",)),
    "precision_recall": Metric(
        precision_recall.compute_metric, _PRECISION_RECALL, _PRECISION_RECALL, uses_jackknife=True
    ),
    "density_coverage": Metric(
        density_coverage.compute_metric, _DENSITY_COVERAGE, _DENSITY_COVERAGE, uses_jackknife=True
    ),
    "discrepancy": Metric(discrepancy.compute_metric, ("discrepancy",)),
    "transfer": Metric(transfer.compute_metric),
    "class_scores": Metric(class_scores.compute_metric),
    "accuracy": Metric(accuracy.compute_metric),
}
