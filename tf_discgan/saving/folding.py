"""Rewrites a generator for inference: constant kernels, with batch norm folded into them."""

import collections
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import keras
import numpy as np
from keras import layers, ops

from tf_discgan.backend.keras_compat import reconnect_layers
from tf_discgan.backend.precision import disable_mixed_precision
from tf_discgan.backend.types import Tensor, TensorTree
from tf_discgan.data.validation import SIGNED_RANGE
from tf_discgan.layers import fused
from tf_discgan.layers.base import ConvOperation, DenseOperation
from tf_discgan.layers.resampling import fold_upsampling
from tf_discgan.layers.resizing import BilinearResizing
from tf_discgan.models.base import GenerativeModel
from tf_discgan.models.gan import GAN
from tf_discgan.models.sampler import Sampler
from tf_discgan.networks.adapters import (
    convert_to_functional,
    copy_network,
    pack_inputs,
    rename_operations,
)
from tf_discgan.utils.resizing import create_interpolation_matrix


class _LinearLayer(NamedTuple):
    create_layer: Callable[[], keras.Layer]
    kernel: np.ndarray
    bias: np.ndarray
    output_axis: int = -1

    def apply(self, inputs: Tensor) -> Tensor:
        return _apply_with_weights(self.create_layer(), inputs, [self.kernel, self.bias])

    def fold_batch_norm(self, norm: layers.BatchNormalization) -> "_LinearLayer":
        scale = np.asarray(norm.gamma if norm.scale else 1.0, np.float64)
        scale = scale / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
        shift = np.asarray(norm.beta if norm.center else 0.0)
        kernel = self.kernel * scale.reshape(-1, *[1] * (-1 - self.output_axis))
        return self._replace(
            kernel=kernel, bias=(self.bias - norm.moving_mean.numpy()) * scale + shift
        )


def _apply_with_weights(layer: keras.Layer, inputs: Tensor, weights: list[np.ndarray]) -> Tensor:
    outputs = layer(inputs)
    layer.set_weights([np.asarray(weight, np.float32) for weight in weights])
    return outputs


def _convert_linear_layer(layer: keras.Operation) -> _LinearLayer | None:
    """Returns `None` unless a stock layer can replace `layer`."""
    is_conv = isinstance(layer, ConvOperation) and not layer.whiten and layer.resample != "down"
    is_stock = type(layer) in (layers.Dense, layers.Conv2D, layers.Conv2DTranspose)
    if not (is_conv or is_stock or isinstance(layer, DenseOperation)):
        return None
    kernel = ops.convert_to_numpy(layer.kernel)
    bias = layer.bias.numpy() if layer.use_bias else np.zeros(layer.output.shape[-1])
    settings = {"activation": layer.activation, "dtype": "float32"}
    if is_stock:
        config = layer.get_config() | {"use_bias": True, "name": None}
        output_axis = -2 if isinstance(layer, layers.Conv2DTranspose) else -1
        return _LinearLayer(partial(type(layer).from_config, config), kernel, bias, output_axis)
    if not is_conv:
        return _LinearLayer(partial(layers.Dense, layer.units, **settings), kernel, bias)
    if layer.resample == "up":
        create_layer = partial(layers.Conv2DTranspose, layer.filters, 4, 2, "same", **settings)
        return _LinearLayer(create_layer, ops.convert_to_numpy(fold_upsampling(kernel)), bias, -2)
    geometry = (layer.filters, layer.kernel_size, layer.strides, layer.padding)
    create_layer = partial(layers.Conv2D, *geometry, dilation_rate=layer.dilation_rate, **settings)
    return _LinearLayer(create_layer, kernel, bias)


def _apply_stock_resizing(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """Multiplies along each axis in turn, since converters do not support antialiased resizing."""
    for side, permutation in zip(size, [(3, 2, 1), (1, 3, 2)], strict=True):
        x = layers.Permute(permutation)(x)
        matrix = create_interpolation_matrix(x.shape[-1], side).T
        x = _apply_with_weights(layers.Dense(side, use_bias=False, dtype="float32"), x, [matrix])
    return layers.Permute((2, 3, 1))(x)


def _apply_folded(network: keras.Model, inputs: list[Tensor], is_stock: bool) -> TensorTree:
    use_counts = collections.Counter(
        id(x) for operation in network.operations for x in keras.tree.flatten(operation.input)
    )
    # By output tensor, the layers that a following batch norm can be folded into.
    foldable: dict[int, tuple[_LinearLayer, Tensor, Tensor]] = {}

    def call_layer(layer: keras.Operation, *args: TensorTree, **kwargs: TensorTree) -> TensorTree:
        if linear := _convert_linear_layer(layer):
            outputs = linear.apply(args[0])
            if layer.activation is keras.activations.linear and use_counts[id(layer.output)] == 1:
                foldable[id(outputs)] = (linear, args[0], outputs)
            return outputs
        is_norm = isinstance(layer, layers.BatchNormalization)
        if is_norm and layer.axis in (-1, len(args[0].shape) - 1) and id(args[0]) in foldable:
            linear, linear_inputs, _ = foldable[id(args[0])]
            return linear.fold_batch_norm(layer).apply(linear_inputs)
        if isinstance(layer, keras.Model) and (nested := convert_to_functional(layer)):
            return _apply_folded(nested, keras.tree.flatten(args[0]), is_stock)
        if is_stock and isinstance(layer, BilinearResizing):
            return _apply_stock_resizing(args[0], layer.size)
        if is_stock and type(layer) in (fused.BatchNormalization, fused.Cropping2D):
            stock_layer = getattr(layers, type(layer).__name__).from_config(
                layer.get_config() | {"name": None}
            )
            return _apply_with_weights(stock_layer, args[0], layer.get_weights())
        return layer(*args, **kwargs)

    return reconnect_layers(network, inputs, call_layer)


def fold_model(model: GenerativeModel, is_stock: bool) -> GenerativeModel:
    """Returns an equivalent `Sampler`, or `model` itself if it has no graph of layers.

    `is_stock` also replaces the library's layers that only have faster TensorFlow kernels.
    """
    if not (isinstance(model, (GAN, Sampler)) and convert_to_functional(model.generator)):
        return model
    with disable_mixed_precision(model.generator):
        generator = model.snapshot().generator if isinstance(model, GAN) else model.generator
        generator = convert_to_functional(copy_network(generator, generator.weights))
    rename_operations(generator)
    latents = keras.Input((model.latent_dim,), dtype="float32", name="latents")
    labels = keras.Input((len(model.class_names),), name="labels") if model.class_names else None
    inputs = pack_inputs(latents, labels)
    outputs = keras.tree.flatten(_apply_folded(generator, keras.tree.flatten(inputs), is_stock))[0]
    folded = Sampler(
        keras.Model(inputs, outputs, name="generator"), model.class_names, SIGNED_RANGE
    )
    folded.training_networks = list(model.training_networks)
    if model.class_names:
        folded.class_probabilities.assign(model.class_probabilities.numpy())
    return folded
