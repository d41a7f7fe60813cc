"""Measurements of a network's kernels: exact singular values, and the bounds derived from them."""

import dataclasses
import math

import keras
import numpy as np
from keras import layers, ops

from tf_discgan.backend.keras_compat import flatten_layers, get_producer
from tf_discgan.backend.types import Shape, Tensor
from tf_discgan.layers.base import ConvOperation, DenseOperation
from tf_discgan.layers.pooling import SumPooling2D
from tf_discgan.layers.svd import FactoredKernel
from tf_discgan.layers.whitening import compute_patch_whitening
from tf_discgan.utils.arguments import check_integer

_DENSE_CLASSES = (DenseOperation, layers.Dense)
_CONV_CLASSES = (ConvOperation, layers.Conv2D)
_ACTIVATION_CONSTANTS = {
    "linear": 1.0,
    "relu": 1.0,
    "leaky_relu": 1.0,
    "tanh": 1.0,
    "elu": 1.0,
    "sigmoid": 0.25,
}
_NON_EXPANSIVE_CLASSES = (layers.Flatten, layers.Reshape, layers.Dropout, layers.Identity)


@dataclasses.dataclass(frozen=True)
class LayerSpectrum:
    """The spectrum of one layer's kernel.

    Attributes:
        name: The layer's name.
        singular_values: The singular values of the effective kernel, by SVD, in descending order.
        orthogonality_error: `sqrt(||U'U - I||_F^2 + ||V'V - I||_F^2)` for an SVD layer. For other
            layers, `||W'W - I||_F`, with the smaller of the kernel's two Gram matrices.
    """

    name: str
    singular_values: np.ndarray
    orthogonality_error: float


@dataclasses.dataclass(frozen=True)
class Capacity:
    """A network's Lipschitz bound and generalisation term.

    Attributes:
        lipschitz_bound: An upper bound on the network's Lipschitz constant.
        beta: `lipschitz_bound` times the bound on an example's norm.
        largest_width: d, the largest dimension of any kernel matrix.
        depth: L, the number of dense and convolutional layers.
        generalisation_term: `beta * sqrt(d^2 L / n)`, without constants or logarithmic factors.
    """

    lipschitz_bound: float
    beta: float
    largest_width: int
    depth: int
    generalisation_term: float

    def __str__(self) -> str:
        return "\n".join(f"{name:<20} {value:.4g}" for name, value in vars(self).items())


def _convert_to_matrix(tensor: Tensor) -> np.ndarray:
    values = ops.convert_to_numpy(tensor).astype(np.float64)
    return values.reshape(-1, values.shape[-1])


def _compute_singular_values(layer: keras.Layer) -> np.ndarray:
    return np.linalg.svd(_convert_to_matrix(layer.kernel), compute_uv=False)


def _list_kernel_layers(network: keras.Model) -> list[keras.Layer]:
    return [x for x in flatten_layers(network) if isinstance(x, _DENSE_CLASSES + _CONV_CLASSES)]


def layer_spectra(network: keras.Model) -> list[LayerSpectrum]:
    """Computes the spectrum of each dense and convolutional layer.

    Args:
        network: A built Keras model. Nested layers are included.

    Returns:
        A list with one `LayerSpectrum` per layer, with the fields `name`, `singular_values` and
        `orthogonality_error`.

    Example:

    >>> network = keras.Sequential([keras.Input((8,)), dg.SVDDense(4)])
    >>> dg.layer_spectra(network)[0].singular_values.shape
    (4,)
    """
    spectra = []
    for layer in _list_kernel_layers(network):
        values = _compute_singular_values(layer)
        errors = [values**2 - 1]
        if isinstance(layer, FactoredKernel):
            errors = [
                a.T @ a - np.eye(len(values)) for a in map(_convert_to_matrix, (layer.u, layer.v))
            ]
        spectra.append(LayerSpectrum(layer.name, values, float(np.linalg.norm(errors))))
    return spectra


def _get_activation_constant(layer: keras.Layer) -> float:
    name = getattr(layer.activation, "__name__", "")
    if name not in _ACTIVATION_CONSTANTS:
        raise ValueError(
            f"No Lipschitz constant is known for the activation of layer {layer.name}. "
            f"Received: activation={name!r}"
        )
    return _ACTIVATION_CONSTANTS[name]


def _compute_conv_factor(layer: keras.Layer) -> float:
    """Bounds the ratio of operator norm to matrix norm, from the windows that share a pixel."""
    window_count = math.prod(
        size if dilation > 1 else math.ceil(size / stride)
        for size, stride, dilation in zip(
            layer.kernel_size, layer.strides, layer.dilation_rate, strict=True
        )
    )
    resampling_factor = {None: 1.0, "down": 0.5, "up": 2.0}[getattr(layer, "resample", None)]
    whitening = (
        compute_patch_whitening(layer.kernel_shape[:3]) if getattr(layer, "whiten", 0) else [[1]]
    )
    return math.sqrt(window_count) * resampling_factor * float(np.linalg.norm(whitening, 2))


def _compute_lipschitz_constant(layer: keras.Layer, input_shape: Shape) -> float:
    """Returns the Lipschitz constant of a single-input layer in inference mode."""
    if isinstance(layer, _DENSE_CLASSES + _CONV_CLASSES):
        conv_factor = _compute_conv_factor(layer) if isinstance(layer, _CONV_CLASSES) else 1.0
        return (
            float(_compute_singular_values(layer)[0])
            * conv_factor
            * _get_activation_constant(layer)
        )
    if isinstance(layer, keras.Model):
        return lipschitz_bound(layer)
    if isinstance(layer, _NON_EXPANSIVE_CLASSES):
        return 1.0
    if isinstance(layer, layers.Activation):
        return _get_activation_constant(layer)
    if isinstance(layer, (layers.ReLU, layers.LeakyReLU)) and not getattr(layer, "threshold", 0):
        return max(1.0, float(layer.negative_slope))
    if isinstance(layer, (SumPooling2D, layers.GlobalAveragePooling2D)):
        sqrt_pixel_count = math.sqrt(math.prod(input_shape[1:3]))
        return sqrt_pixel_count if isinstance(layer, SumPooling2D) else 1 / sqrt_pixel_count
    is_pooling = isinstance(layer, (layers.AveragePooling2D, layers.MaxPooling2D))
    if is_pooling and layer.strides == layer.pool_size and layer.padding == "valid":
        is_average = isinstance(layer, layers.AveragePooling2D)
        return math.prod(layer.pool_size) ** -0.5 if is_average else 1.0
    raise ValueError(
        "No Lipschitz constant is known for a layer of `network`. "
        f"Received: layer={layer.name} ({type(layer).__name__})"
    )


def lipschitz_bound(network: keras.Model) -> float:
    """Computes an upper bound on `||f(x) - f(y)|| / ||x - y||` from the exact kernel norms.

    Args:
        network: A Sequential or Functional model with one input. Multiple outputs are treated as
            one concatenated vector.

    Returns:
        The bound in inference mode, as a float.

    Raises:
        ValueError: If the Lipschitz constant of a layer or an activation is unknown.

    Example:

    >>> network = keras.Sequential([keras.Input((8,)), dg.SVDDense(4, activation="relu")])
    >>> round(dg.lipschitz_bound(network), 2)
    1.0
    """
    if len(getattr(network, "inputs", None) or []) != 1:
        raise ValueError(
            "`network` must be a Sequential or Functional model with one input. "
            f"Received: network={network}"
        )
    bounds = {get_producer(network.inputs[0]).key: 1.0}

    def compute_bound(tensor: keras.KerasTensor) -> float:
        key, layer, inputs = get_producer(tensor)
        if key not in bounds:
            input_bounds = [compute_bound(x) for x in inputs]
            if isinstance(layer, layers.Add) and len({x.shape for x in inputs}) == 1:
                bounds[key] = sum(input_bounds)
            elif isinstance(layer, layers.Concatenate):
                bounds[key] = math.hypot(*input_bounds)
            else:
                bounds[key] = _compute_lipschitz_constant(layer, inputs[0].shape) * input_bounds[0]
        return bounds[key]

    return math.hypot(*map(compute_bound, network.outputs))


def capacity(network: keras.Model, count: int, input_norm: float | None = None) -> Capacity:
    """Computes a network's Lipschitz bound and generalisation term.

    Args:
        network: A Sequential or Functional model with one input.
        count: Number of training examples.
        input_norm: Upper bound on an example's Euclidean norm. The default is valid for values
            in `[-1, 1]`.

    Returns:
        A `Capacity`, with the fields `lipschitz_bound`, `beta`, `largest_width`, `depth` and
        `generalisation_term`.

    Example:

    >>> network = keras.Sequential([keras.Input((4,)), dg.SVDDense(4)])
    >>> round(dg.capacity(network, count=100).generalisation_term, 2)
    0.8
    """
    bound = lipschitz_bound(network)
    if input_norm is None:
        input_norm = math.sqrt(math.prod(network.inputs[0].shape[1:]))
    shapes = [_convert_to_matrix(layer.kernel).shape for layer in _list_kernel_layers(network)]
    largest_width, beta = max(map(max, shapes), default=0), input_norm * bound
    generalisation_term = beta * math.sqrt(
        largest_width**2 * len(shapes) / check_integer("count", count)
    )
    return Capacity(bound, beta, largest_width, len(shapes), generalisation_term)
