"""Scores of each class of a conditional model, against the real examples of that class."""

from tf_discgan.metrics.comparison import Comparison, MetricResult
from tf_discgan.metrics.density_coverage import NEIGHBOUR_COUNT, density_coverage
from tf_discgan.metrics.intervals import BLOCK_COUNT, compute_margin, split_blocks
from tf_discgan.metrics.kernel_distance import kernel_distance


def compute_metric(comparison: Comparison) -> MetricResult:
    if (pair := comparison.labelled_pair) is None:
        return MetricResult({}, {})
    scores: dict[str, dict[str, float]] = {}
    for index, name in enumerate(pair.real.class_names):
        real, generated = (
            summary.features[labelled.labels[: len(summary.features)] == index]
            for summary, labelled in zip((comparison.real, comparison.generated), pair, strict=True)
        )
        scores[name] = {"real_count": len(real), "sample_count": len(generated)}
        row_count = min(len(real), len(generated))
        if row_count > NEIGHBOUR_COUNT:
            density, coverage = density_coverage(real, generated)
            kid = kernel_distance(real, generated)[0]
            scores[name] |= {"kid": kid, "density": density, "coverage": coverage}
        if row_count >= 2 * BLOCK_COUNT:
            block_results = map(kernel_distance, split_blocks(real), split_blocks(generated))
            scores[name]["kid_margin"] = compute_margin([kid for kid, _ in block_results])
    return MetricResult({"class_scores": scores}, {})
