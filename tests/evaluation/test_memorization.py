"""Copy detection on planted copies of real images."""

import numpy as np
import pytest

import tf_discgan as dg
from benchmarks.copies import ALTERATIONS, plant_copies
from tests.helpers import read_fashion_mnist


@pytest.fixture(scope="module")
def splits():
    return np.split(read_fashion_mnist().images[:2000], [1200, 1600])


@pytest.mark.parametrize("fraction", [0, 0.05, 0.2])
def test_copy_fraction_matches_the_planted_fraction(splits, fraction):
    training, held_out, others = splits
    samples, sources = plant_copies(others, training, fraction, list(ALTERATIONS), seed=0)
    result = dg.measure_memorization(samples, training, held_out)
    assert result.copy_fraction == pytest.approx(fraction, abs=0.03 if fraction else 0.02)
    assert result.interval.lower <= fraction <= result.interval.upper
    if fraction:
        closest = result.pairs[0]
        assert closest.is_copy
        assert closest.training_index == sources[closest.sample_index]


def test_repeated_training_images_and_flat_samples_do_not_change_the_result(splits):
    training, held_out, _ = splits
    samples = np.concatenate([training[:20], np.zeros_like(training[:20])])
    result = dg.measure_memorization(samples, np.concatenate([training] * 3), held_out)
    assert result.copy_fraction == pytest.approx(0.5, abs=0.03)


def test_unusable_held_out_data_is_rejected(splits):
    training, held_out, others = splits
    with pytest.raises(ValueError, match="at least 10 images"):
        dg.measure_memorization(others, training, held_out[:3])
    with pytest.raises(ValueError, match="separate from"):
        dg.measure_memorization(others, training, training[:50])
