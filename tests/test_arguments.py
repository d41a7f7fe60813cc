"""Scalar arguments are validated by the call that receives them."""

import numpy as np
import pytest

import tf_discgan as dg

ROWS = np.eye(5)
IMAGES = np.zeros((4, 8, 8, 3), "uint8")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dg.grid(IMAGES, columns=-1), "columns=-1"),
        (lambda: dg.precision_recall(ROWS, ROWS, neighbours=0), "neighbours=0"),
        (lambda: dg.mixture_error(ROWS, [], 1.0), "must not be empty"),
        (lambda: dg.mixture_error(ROWS, [ROWS[:, :3]], 1.0), "same number of columns"),
        (lambda: dg.EDGAN([ROWS], gap=2), "gap=2"),
        (lambda: dg.GradientPenalty(-1), "weight=-1"),
        (lambda: dg.LipschitzPenalty(float("nan")), "weight=nan"),
    ],
)
def test_invalid_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_image_file_has_no_test_split(tmp_path):
    dg.grid(IMAGES).save(tmp_path / "image.png")
    with pytest.raises(ValueError, match="has no splits"):
        dg.read_images(tmp_path / "image.png", split="test")
