"""Incremental accumulation of moments."""

import numpy as np

from tests.helpers import make_correlated_features
from tf_discgan.moments import Moments


def test_moments_are_independent_of_chunk_boundaries():
    rows = make_correlated_features(1, 5000) + 1e6
    moments = Moments.create_empty(24)
    for chunk in np.split(rows, [1, 8, 2500]):
        moments.add_rows(chunk)
    np.testing.assert_allclose(moments.scatter / (len(rows) - 1), np.cov(rows.T), atol=1e-8)
    np.testing.assert_allclose(moments.second_moment, rows.T @ rows / 5000)
