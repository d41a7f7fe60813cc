"""Splits each member's examples into cells, with a classifier much cheaper than the embedding.

The classifier regresses the embedding on cheap features, and takes the nearest k-means centroid of
the prediction. Both steps are linear, so each member needs one matrix.
"""

import itertools
import math
import warnings
from collections.abc import Mapping, MutableMapping
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from tf_discgan.backbones import mobilenet
from tf_discgan.backbones.backbone import Backbone
from tf_discgan.backbones.weights import PretrainedWeights
from tf_discgan.backend import backend
from tf_discgan.backend.types import Tensor
from tf_discgan.data import arrays
from tf_discgan.utils.resizing import resize_images

CLASSIFIER_BACKBONE = "mobilenet_v2"
_BACKBONE_SIDE, _THUMBNAIL_SIDE, _MAP_COUNT = 96, 8, 4
_USED_PREFIXES = ("conv_stem.", "bn1.", "blocks.")
_COMPONENT_COUNT, _MIN_ROWS_PER_CELL = 64, 20


class CellClassifier(keras.layers.Layer):
    """Stores its arrays as constants, since their shapes are unknown before fitting.

    They include a copy of the backbone's weights, so a saved mixture needs no download.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.load_own_variables({})
        self.built = True

    def save_own_variables(self, store: MutableMapping[str, ArrayLike]) -> None:
        for name, array in self.get_arrays().items():
            store[name] = array

    def load_own_variables(self, store: Mapping[str, ArrayLike]) -> None:
        constants = {name: np.asarray(store[name], np.float32) for name in store.keys()}  # noqa: SIM118
        self.get_arrays = constants.copy  # Unlike a dictionary, Keras does not track a method.
        self.compute_features_compiled = backend.compile_method(self, type(self).compute_features)

    def reset(self, use_backbone: bool) -> None:
        weights = Backbone(CLASSIFIER_BACKBONE).load_constants().arrays if use_backbone else {}
        self.load_own_variables({x: weights[x] for x in weights if x.startswith(_USED_PREFIXES)})

    @property
    def is_fitted(self) -> bool:
        return "acceptance" in self.get_arrays()

    def set_cells(self, kernels: np.ndarray, acceptance: np.ndarray) -> None:
        """`kernels` is (member, feature, cell), and `acceptance` (member, cell) probabilities."""
        self.load_own_variables(self.get_arrays() | {"kernels": kernels, "acceptance": acceptance})

    def compute_features(self, examples: Tensor) -> Tensor:
        x, constants = arrays.convert_to_float(examples), self.get_arrays()
        if not arrays.is_image(x.shape[1:]):
            return _flatten(x)
        if "conv_stem.weight" not in constants:
            return _flatten(resize_images(x, (_THUMBNAIL_SIDE,) * 2))
        x = resize_images(ops.clip(x, -1, 1), (_BACKBONE_SIDE,) * 2)
        x = ops.tile(x, (1, 1, 1, 3 // x.shape[-1]))
        iterator = mobilenet.iterate_maps(PretrainedWeights(constants), x)
        maps = list(itertools.islice(iterator, _MAP_COUNT))
        features = [ops.mean(y, axis=(1, 2)) for x in maps for y in (x, ops.abs(x))]
        return ops.concatenate([*features, _flatten(resize_images(maps[2], (2, 2)))], axis=1)

    def compute_acceptance(
        self, features: Tensor, labels: Tensor | None, member_indices: Tensor
    ) -> Tensor:
        """Returns each example's probability of acceptance."""
        constants = self.get_arrays()
        labels = ops.ones_like(features[:, :1]) if labels is None else labels
        logits = ops.einsum(
            "bf,mfc->bmc", ops.concatenate([features, labels], axis=1), constants["kernels"]
        )
        cells = ops.take_along_axis(ops.argmax(logits, axis=2), member_indices[:, None], axis=1)
        flat_indices = member_indices * logits.shape[2] + ops.cast(cells[:, 0], "int32")
        return ops.take(constants["acceptance"].ravel(), flat_indices)


def _flatten(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, math.prod(x.shape[1:])))


def _regress(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Ridge regression on centred rows, with a penalty that scales with each column's variance."""
    gram = inputs.T @ inputs
    penalty = gram.diagonal() * (0.1 * len(gram) / len(inputs) + 1e-4)
    gram += np.diag(penalty + 1e-9 * (penalty.max() or 1.0))
    return np.linalg.solve(gram, inputs.T @ targets)


def fit_cells(
    cheap_features: np.ndarray,
    labels: np.ndarray,
    features: np.ndarray,
    costs: np.ndarray,
    cell_count: int,
) -> np.ndarray:
    """Returns the matrix that maps `[cheap_features, labels]` to one member's cell logits.

    `labels` are one-hot, or a column of ones. Features are centred within each class, so that
    rejection by cell changes the class frequencies little. `costs` is the objective's gradient for
    each row. It is a coordinate with half of the variance, so cells separate rows by their use.
    """
    from scipy.cluster.vq import kmeans2

    class_means = labels.T @ cheap_features / np.maximum(labels.sum(axis=0), 1)[:, None]
    inputs = cheap_features - labels @ class_means
    centred = features - features.mean(axis=0)
    components = np.linalg.eigh((centred.T @ centred).astype(np.float64))[1][:, -_COMPONENT_COUNT:]
    costs = costs.clip(*np.quantile(costs, [0.02, 0.9]))  # Outliers would dominate the regression.
    projection = _regress(inputs, np.column_stack([centred @ components, costs - costs.mean()]))
    variances = (inputs @ projection).var(axis=0)
    projection[:, -1] *= np.sqrt(variances[:-1].sum() / (variances[-1] or 1.0))
    points = inputs @ projection
    used_count = max(1, min(cell_count, len(points) // _MIN_ROWS_PER_CELL))
    with warnings.catch_warnings(action="ignore"):  # An empty cell gets zero weight.
        centroids, _ = kmeans2(points, used_count, 20, minit="points", rng=0)
    kernel = projection @ centroids.T
    biases = -class_means @ kernel - np.square(centroids).sum(axis=1) / 2
    matrix = np.pad(np.concatenate([kernel, biases]), [(0, 0), (0, cell_count - used_count)])
    matrix[len(kernel) :, used_count:] = -1e30
    return matrix.astype(np.float32)
