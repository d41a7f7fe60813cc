"""The Inception Score, from class logits."""

import numpy as np
from numpy.typing import ArrayLike

from tf_discgan.metrics.comparison import Comparison, MetricResult
from tf_discgan.moments import validate_features


def compute_class_sums(logits: np.ndarray) -> np.ndarray:
    """Returns a batch's sufficient statistics: each class's sum of p, then the sum of p log p."""
    shifted_logits = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    log_probabilities = shifted_logits - np.log(np.exp(shifted_logits).sum(axis=1, keepdims=True))
    probabilities = np.exp(log_probabilities)
    return np.append(probabilities.sum(axis=0), (probabilities * log_probabilities).sum())


def compute_score_from_sums(class_sums: np.ndarray) -> float:
    example_count = class_sums[:-1].sum()
    marginal = class_sums[:-1][class_sums[:-1] > 0] / example_count
    return float(np.exp(class_sums[-1] / example_count - (marginal * np.log(marginal)).sum()))


def inception_score(logits: ArrayLike) -> float:
    """Computes the Inception Score, exp(mean KL(p(y|x) || p(y))).

    All rows form a single split, as in TF-GAN.

    Args:
        logits: Class logits of shape `(example_count, class_count)`.

    Returns:
        The score, from 1 to `class_count`. Higher is better.
    """
    rows = validate_features(logits, "logits")
    return compute_score_from_sums(compute_class_sums(rows))


def compute_metric(comparison: Comparison) -> MetricResult:
    real, generated = comparison.real, comparison.generated
    if not len(generated.class_sums):
        return MetricResult({}, {"inception_score": "this embedding has no class logits"})
    real_score, score = (
        compute_score_from_sums(summary.class_sums) if len(summary.class_sums) else None
        for summary in (real, generated)
    )
    return MetricResult({"inception_score": score, "real_inception_score": real_score}, {})
