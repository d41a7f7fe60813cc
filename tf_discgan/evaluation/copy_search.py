"""Finds each image's closest training image, under mirroring, shifts and changes of brightness.

A coarse search over all pairs selects candidates, and a fine one aligns each of them. Both use the
correlation of band-passed luminance, which noise and compression change little.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tqdm import trange

from tf_discgan.data.arrays import convert_to_uint8
from tf_discgan.utils.resizing import create_interpolation_matrix

# At `_SIDE` px, a training image's centre is matched to every window of a query.
_SIDE, _MAX_SHIFT = 32, 4
_WINDOW_SIDE = _SIDE - 2 * _MAX_SHIFT
_COARSE_SIDE, _COARSE_STRIDE = 8, 2
_FINE_BLUR, _BACKGROUND_BLUR = 0.8, 3.0
CANDIDATE_COUNT, _MIN_DISTANCE = 8, 1e-3
_QUERIES_PER_BLOCK, _TRAINING_ROWS_PER_BLOCK, _VALUES_PER_BLOCK = 32, 512, 2**22


class Matches(NamedTuple):
    """For each query, its closest training image and their `ratios`.

    A ratio is that image's distance divided by the distance of the next candidates. It is near 0
    for a copy, and near 1 for an image that merely resembles many.
    """

    indices: np.ndarray
    ratios: np.ndarray


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    rows = rows - rows.mean(axis=-1, keepdims=True)
    # The constant makes a flat image match nothing, where rounding errors would otherwise decide.
    return rows / np.sqrt(np.einsum("...i,...i->...", rows, rows)[..., None] + 1.0)


def _filter_images(images: np.ndarray) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    luminance = convert_to_uint8(images).mean(axis=3, dtype=np.float32)
    row_weights, column_weights = (create_interpolation_matrix(x, _SIDE) for x in images.shape[1:3])
    resized = row_weights @ luminance @ column_weights.T
    fine, background = (
        gaussian_filter(resized, sigma, axes=(1, 2)) for sigma in (_FINE_BLUR, _BACKGROUND_BLUR)
    )
    return fine - background


def _describe_windows(windows: np.ndarray, is_coarse: bool) -> np.ndarray:
    if is_coarse:
        weights = create_interpolation_matrix(_WINDOW_SIDE, _COARSE_SIDE)
        flat = windows.reshape(-1, _WINDOW_SIDE**2) @ np.kron(weights, weights).T
        return _normalize_rows(flat.reshape(len(windows), -1, _COARSE_SIDE**2))
    return _normalize_rows(windows.reshape(len(windows), -1, _WINDOW_SIDE**2))


def _iterate_filtered(images: np.ndarray) -> Iterator[np.ndarray]:
    block_size = max(1, _VALUES_PER_BLOCK // math.prod(images.shape[1:]))
    for start in range(0, len(images), block_size):
        yield _filter_images(images[start : start + block_size])


def _find_peaks(correlations: np.ndarray) -> np.ndarray:
    """Interpolates a parabola along each axis, since a shift need not be a whole pixel here."""
    side = 2 * _MAX_SHIFT + 1
    indices = correlations.argmax(axis=2, keepdims=True)
    centres = peaks = np.take_along_axis(correlations, indices, axis=2)
    for stride in (1, side):
        is_inside = (indices // stride % side > 0) & (indices // stride % side < side - 1)
        before, after = (
            np.take_along_axis(correlations, indices + x * is_inside, axis=2)
            for x in (-stride, stride)
        )
        peaks = peaks + np.square(after - before) / (8 * (2 * centres - before - after) + 1e-6)
    return peaks[..., 0]


class CopyIndex:
    """Stores 2.6 kB for each of at least 2 training images."""

    def __init__(self, training_images: np.ndarray) -> None:
        centre = slice(_MAX_SHIFT, -_MAX_SHIFT)
        blocks = [
            [
                _describe_windows(x[:, centre, centre], is_coarse)[:, 0]
                for is_coarse in (True, False)
            ]
            for x in _iterate_filtered(training_images)
        ]
        self._coarse, self._fine = (np.concatenate(column) for column in zip(*blocks, strict=True))

    def _select_candidates(self, windows: np.ndarray) -> np.ndarray:
        coarse = _describe_windows(windows[:, :, ::_COARSE_STRIDE, ::_COARSE_STRIDE], True)
        rows = coarse.reshape(-1, coarse.shape[2])
        scores = np.empty((len(windows), len(self._coarse)), np.float32)
        for start in range(0, len(self._coarse), _TRAINING_ROWS_PER_BLOCK):
            block = slice(start, start + _TRAINING_ROWS_PER_BLOCK)
            products = rows @ self._coarse[block].T
            products.reshape(*coarse.shape[:2], -1).max(axis=1, out=scores[:, block])
        count = min(CANDIDATE_COUNT, len(self._coarse))
        return np.argpartition(scores, -count, axis=1)[:, -count:]

    def search(self, images: np.ndarray) -> Matches:
        indices, ratios = [], []
        for start in trange(
            0, len(images), _QUERIES_PER_BLOCK, desc="copies", delay=3, leave=False, disable=None
        ):
            filtered = _filter_images(images[start : start + _QUERIES_PER_BLOCK])
            orientations = np.stack([filtered, filtered[:, :, ::-1]], axis=1)
            windows = sliding_window_view(orientations, (_WINDOW_SIDE,) * 2, axis=(2, 3))
            candidates = self._select_candidates(windows)
            correlations = self._fine[candidates] @ _describe_windows(windows, False).mT
            distances = (1 - _find_peaks(correlations)).clip(_MIN_DISTANCE)
            indices.append(candidates[np.arange(len(candidates)), distances.argmin(axis=1)])
            distances.sort(axis=1)
            # The farther half is the reference, since the training set may repeat the closest.
            ratios.append(distances[:, 0] / distances[:, distances.shape[1] // 2 :].mean(axis=1))
        return Matches(np.concatenate(indices), np.concatenate(ratios))
