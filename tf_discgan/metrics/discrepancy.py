"""The discrepancy between two feature sets' second moments."""

from tf_discgan.metrics.comparison import Comparison, MetricResult
from tf_discgan.moments import compute_moment_discrepancy


def compute_metric(comparison: Comparison) -> MetricResult:
    value = compute_moment_discrepancy(comparison.real.moments, comparison.generated.moments)
    return MetricResult({"discrepancy": value}, {})
