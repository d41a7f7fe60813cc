"""Differentiable image augmentation."""

import numpy as np
import tensorflow as tf

from tests.helpers import make_images
from tf_discgan.data import augmentation


def test_augmentation_is_deterministic_and_differentiable():
    x = tf.constant(make_images(8, (16, 12, 3)) / 127.5 - 1, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(x)
        augmented = augmentation.augment_images(x, 1)
        total = tf.reduce_sum(augmented**2)
    np.testing.assert_array_equal(augmented, augmentation.augment_images(x, 1))
    assert not np.allclose(augmented, augmentation.augment_images(x, 2))
    assert np.mean(tape.gradient(total, x) != 0) > 0.7
