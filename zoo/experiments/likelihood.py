"""Log-likelihood under a Gaussian kernel density estimate, as AdaGAN's paper measures it."""

import numpy as np
from scipy.spatial.distance import cdist

_BANDWIDTHS = np.geomspace(0.01, 10, 19)
_VALIDATION_FRACTION = 0.2


def compute_log_density(
    squared_distances: np.ndarray, bandwidth: float, dimension_count: int
) -> np.ndarray:
    """Computes each point's log-density from its row of squared distances to the centres."""
    min_distances = squared_distances.min(axis=1)
    exponent_scale = np.float32(-0.5 / bandwidth**2)
    exponents = np.maximum((squared_distances - min_distances[:, None]) * exponent_scale, -60)
    log_normalizer = dimension_count / 2 * np.log(2 * np.pi * bandwidth**2)
    return np.log(np.exp(exponents).mean(axis=1)) + min_distances * exponent_scale - log_normalizer


def compute_kde_likelihood(samples: np.ndarray, points: np.ndarray) -> float:
    """Computes the mean log-density of `points`, with a bandwidth fit on held-out `samples`."""
    validation_count = int(len(samples) * _VALIDATION_FRACTION)
    centres, dimension_count = samples[validation_count:], samples.shape[1]
    validation_distances, test_distances = (
        cdist(rows, centres, "sqeuclidean").astype(np.float32)
        for rows in (samples[:validation_count], points)
    )
    bandwidth = max(
        _BANDWIDTHS,
        key=lambda candidate: compute_log_density(
            validation_distances, candidate, dimension_count
        ).mean(),
    )
    return float(compute_log_density(test_distances, bandwidth, dimension_count).mean())
