"""`measure_utility`."""

import numpy as np
import pytest

import tf_discgan as dg
from tests.helpers import build_small_gan, make_images


def make_labelled(labels, seed):
    """Class 1 is bright on the left, and class 0 on the right."""
    images = make_images(len(labels), seed=seed) // 2
    images[labels == 1, :, :3] += 100
    images[labels == 0, :, 3:] += 100
    return images, labels


def test_mislabelled_samples_lower_the_accuracy_and_the_rare_class_recall():
    training = make_labelled(np.repeat([0, 1], [60, 6]), 0)
    test = make_labelled(np.arange(40) % 2, 1)
    images, labels = make_labelled(np.arange(100) % 2, 2)
    utility = dg.measure_utility((images, 1 - labels), training, test, 2, step_count=40)
    assert utility.accuracy["real_augmented"].value == utility.recall["real_augmented"]["1"][0] == 1
    assert utility.accuracy["synthetic"].value == 0
    assert utility.gain.upper < -0.5
    with pytest.raises(ValueError, match="class-conditional"):
        dg.measure_utility(build_small_gan(), training, test)
