"""Embeddings that need no download. Their weights are generated from a fixed seed."""

import hashlib

import numpy as np
from keras import ops

from tf_discgan.backend.types import Shape, Tensor
from tf_discgan.data import arrays
from tf_discgan.evaluation.embedding import Embedding

_CONV_FILTER_COUNTS = (32, 64, 128)
_MAX_CONV_RESOLUTION = 64
_FREQUENCY_COUNT = 128
_MAX_FIT_EXAMPLES = 1024


def create_identity_embedding() -> Embedding:
    return Embedding("identity", lambda examples: examples, cached=False)


def create_random_conv_embedding(shape: Shape) -> Embedding:
    """Three random convolutions, each average-pooled globally, and the last also per quadrant."""
    if not arrays.is_image(shape):
        raise ValueError(
            "The embedding random_conv requires images. For vectors, use 'fourier'. "
            f"Received: example_shape={shape}"
        )
    # NumPy guarantees that `RandomState` streams are stable across releases.
    rng = np.random.RandomState(0)
    kernels = []
    for fan_in, fan_out in zip((shape[2], *_CONV_FILTER_COUNTS), _CONV_FILTER_COUNTS, strict=False):
        kernel = rng.normal(size=(4, 4, fan_in, fan_out)) * (2 / (16 * fan_in)) ** 0.5
        kernels.append(kernel.astype(np.float32))
    resolution = 32 if max(shape[:2]) <= 32 else _MAX_CONV_RESOLUTION

    def compute_features(x: Tensor) -> Tensor:
        features = []
        for kernel in kernels:
            x = ops.relu(ops.conv(x, kernel, 2, "same", "channels_last"))
            features.append(ops.mean(x, axis=(1, 2)))
        quadrants = ops.average_pool(
            x[..., :64], resolution // 16, resolution // 16, data_format="channels_last"
        )
        return 10.0 * ops.concatenate([*features, ops.reshape(quadrants, (-1, 256))], axis=1)

    return Embedding("random_conv", compute_features, (resolution, resolution), cached=False)


def _sample_frequencies(
    rows: np.ndarray, column_scales: np.ndarray, rng: np.random.RandomState
) -> np.ndarray:
    """Samples frequencies whose wavelengths span the distances in `rows / column_scales`."""
    from scipy.spatial.distance import pdist

    distances = pdist(rows / column_scales)
    distances = distances[distances > 0] if distances.any() else np.ones(1)
    length_scales = np.quantile(distances, np.geomspace(0.01, 0.5, _FREQUENCY_COUNT // 2))
    directions = rng.normal(size=(len(column_scales), len(length_scales)))
    return directions / (column_scales[:, None] * length_scales)


def fit_fourier_embedding(real: np.ndarray) -> Embedding:
    """Fits random Fourier features, whose moments distinguish modes that raw moments cannot."""
    rng = np.random.RandomState(0)
    rows = real[np.linspace(0, len(real) - 1, min(len(real), _MAX_FIT_EXAMPLES)).astype(int)]
    rows = (
        ops.convert_to_numpy(arrays.convert_to_float(rows))
        .reshape(len(rows), -1)
        .astype(np.float64)
    )
    centre, std = rows.mean(axis=0).astype(np.float32), rows.std(axis=0)
    std[std == 0] = std.max() or 1.0
    # Fitting to `real` supports any scale. Half of the frequencies use one scale for all
    # columns, and half standardise each column.
    frequencies = [_sample_frequencies(rows, scales, rng) for scales in (np.ones_like(std), std)]
    return create_fourier_embedding(centre, np.hstack(frequencies).astype(np.float32))


def create_fourier_embedding(centre: np.ndarray, frequencies: np.ndarray) -> Embedding:
    def compute_features(x: Tensor) -> Tensor:
        phases = ops.matmul(ops.reshape(x, (-1, len(centre))) - centre, frequencies)
        return ops.concatenate([ops.cos(phases), ops.sin(phases)], axis=1) * _FREQUENCY_COUNT**-0.5

    digest = hashlib.sha256(frequencies.tobytes()).hexdigest()[:8]
    embedding = Embedding(f"fourier ({digest})", compute_features, cached=False)
    embedding.fitted_state = {"centre": centre, "frequencies": frequencies}
    return embedding
