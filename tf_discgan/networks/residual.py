"""A residual generator whose latents modulate each batch normalisation (Chen et al., 2019)."""

import math

import keras
from keras import layers

from tf_discgan.backend.types import Shape, Tensor
from tf_discgan.networks import conditioning, geometry, patch
from tf_discgan.networks.controls import CONTROLS

_STYLE_SIZE = 128
# Larger maps have no residual block, to limit the step time at large image sizes.
_MAX_BLOCK_PIXELS = 32 * 32


def _create_style_projection(units: int, initializer: str) -> keras.Layer:
    return layers.Dense(units, kernel_initializer="zeros", bias_initializer=initializer)


def _apply_norm_relu(x: Tensor, style: Tensor) -> Tensor:
    x = conditioning.apply_modulated_norm(x, style, _create_style_projection)
    return layers.ReLU(negative_slope=patch.NEGATIVE_SLOPE)(x)


def _apply_residual_block(x: Tensor, style: Tensor) -> Tensor:
    if math.prod(x.shape[1:3]) > _MAX_BLOCK_PIXELS:
        return x
    residual = x
    for _ in range(2):
        conv = CONTROLS["none"].conv(x.shape[-1], 3, padding="same", use_bias=False)
        residual = conv(_apply_norm_relu(residual, style))
    return layers.Add()([x, residual])


def residual_generator(
    image_shape: Shape, latent_dim: int = 64, width: int = 16, classes: int = 0
) -> keras.Model:
    """Builds a residual, self-modulated generator, the default for colour images.

    Args:
        image_shape: `(height, width, channels)`, with 1 to 4 channels.
        latent_dim: Size of a latent vector.
        width: Number of channels in the last hidden feature map.
        classes: Number of classes, or 0 for an unconditional network.

    Returns:
        A `keras.Model` from latents, or `[latents, one_hot_labels]` if `classes` is set, to images
        in `[-1, 1]`.

    Example:

    >>> dg.networks.residual_generator((48, 64, 3), width=4).output_shape
    (None, 48, 64, 3)
    """
    shape = geometry.check_image_shape(image_shape)
    level_count = geometry.count_levels(shape)
    latents, labels = conditioning.create_inputs((latent_dim,), classes)
    code = conditioning.concatenate_labels(latents, labels)
    style = layers.Dense(_STYLE_SIZE, activation="leaky_relu")(code)
    style = conditioning.concatenate_labels(style, labels)
    x = geometry.project_latents(
        code,
        geometry.get_map_size(shape, level_count),
        geometry.get_level_width(width, level_count - 1),
    )
    x = _apply_norm_relu(_apply_residual_block(x, style), style)
    for level in range(level_count - 1, 0, -1):
        x = patch.upsample_to_level(x, shape, width, level)
        x = _apply_norm_relu(_apply_residual_block(x, style), style)
    return conditioning.create_model(
        latents, labels, patch.apply_output_layer(x, shape), "generator"
    )
