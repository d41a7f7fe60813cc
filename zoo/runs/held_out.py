"""Selects the images that a run scores on instead of training on."""

import numpy as np

from tf_discgan.data.storage import join_batches
from tf_discgan.evaluation.provenance import hash_images

_MAX_HELD_OUT_COUNT = 500
# Fewer images give no usable score, so all of them are trained on.
_MIN_HELD_OUT_COUNT = 10
_BYTES_PER_CHUNK = 2**24


def select_held_out(images: np.ndarray, labels: np.ndarray | None, fraction: float) -> np.ndarray:
    """Returns a mask of at most `fraction` of each class. Equal images are on the same side."""
    is_held_out = np.zeros(len(images), bool)
    fraction = min(fraction, _MAX_HELD_OUT_COUNT / len(images))
    if fraction * len(images) < _MIN_HELD_OUT_COUNT:
        return is_held_out
    hashes = hash_images(images)
    labels = np.zeros(len(images), int) if labels is None else labels
    for label in np.unique(labels):
        class_hashes = hashes[labels == label]
        threshold = np.sort(class_hashes)[int(fraction * len(class_hashes))]
        is_held_out[labels == label] = class_hashes < threshold
    return is_held_out & (is_held_out.sum() >= 2)


def select_rows(images: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Returns `images[mask]`, in a temporary file if it is too large for memory."""
    if mask.all():
        return images
    chunks = np.array_split(np.flatnonzero(mask), 1 + images.nbytes // _BYTES_PER_CHUNK)
    return join_batches(images[indices] for indices in chunks if len(indices))
