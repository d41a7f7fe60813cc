"""Kernel density estimates of the log-likelihood."""

import numpy as np
from scipy.stats import norm

from zoo.experiments.likelihood import compute_kde_likelihood


def test_kde_log_likelihood_approximates_the_analytic_value():
    samples, points = np.random.default_rng(0).normal(size=(2, 3000, 2))
    expected = norm.logpdf(points).sum(axis=1).mean()
    assert expected - 0.05 < compute_kde_likelihood(samples, points) < expected
