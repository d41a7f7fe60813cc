"""Small convolutional networks that need no pretrained weights. See docs/networks.md."""

from collections.abc import Callable
from functools import partial

import keras

from tf_discgan.backend.types import Shape, Tensor
from tf_discgan.layers.colour import ColourConv2D
from tf_discgan.networks import conditioning, geometry
from tf_discgan.networks.controls import CONTROLS, Control, get_control

_PLAIN_CONTROL = CONTROLS["none"]
_create_colour_conv = partial(ColourConv2D, kernel_initializer="glorot_uniform")
# With plain ReLU, a narrow generator outputs constant grey wherever all channels are inactive.
NEGATIVE_SLOPE = 0.2


def _upsample_map(
    create_conv: Callable[..., keras.Layer],
    x: Tensor,
    filters: int,
    size: Shape,
    **settings: object,
) -> Tensor:
    """Upsamples 2x, without the initial checkerboard artefacts of a transposed convolution."""
    upsampled = create_conv(filters, 3, padding="same", resample="up", **settings)(x)
    return geometry.crop_map(upsampled, size)


def upsample_to_level(x: Tensor, shape: Shape, width: int, level: int) -> Tensor:
    """Returns the feature map that is `level` upsamplings away from an image of `shape`."""
    filters, size = geometry.get_level_width(width, level - 1), geometry.get_map_size(shape, level)
    return _upsample_map(_PLAIN_CONTROL.conv, x, filters, size, use_bias=False)


def apply_output_layer(x: Tensor, shape: Shape) -> Tensor:
    """Upsamples the last hidden feature map to an image in [-1, 1]."""
    create_conv = _create_colour_conv if shape[2] == 3 else _PLAIN_CONTROL.conv
    return _upsample_map(create_conv, x, shape[2], shape[:2], activation="tanh")


def patch_generator(
    image_shape: Shape, latent_dim: int = 64, width: int = 16, classes: int = 0
) -> keras.Model:
    """Builds a generator of nearest-neighbour upsampling and convolutions.

    Args:
        image_shape: `(height, width, channels)`, with 1 to 4 channels.
        latent_dim: Size of a latent vector.
        width: Number of channels in the last hidden feature map.
        classes: Number of classes, or 0 for an unconditional network.

    Returns:
        A `keras.Model` from latents, or `[latents, one_hot_labels]` if `classes` is set, to images
        in `[-1, 1]`.

    Example:

    >>> dg.networks.patch_generator((28, 28, 1), width=4).output_shape
    (None, 28, 28, 1)
    """
    shape = geometry.check_image_shape(image_shape)
    level_count = geometry.count_levels(shape)
    latents, labels = conditioning.create_inputs((latent_dim,), classes)
    x = conditioning.concatenate_labels(latents, labels)
    x = geometry.project_latents(
        x,
        geometry.get_map_size(shape, level_count),
        geometry.get_level_width(width, level_count - 1),
    )
    x = conditioning.apply_norm_relu(x, labels, NEGATIVE_SLOPE)
    for level in range(level_count - 1, 0, -1):
        x = upsample_to_level(x, shape, width, level)
        x = conditioning.apply_norm_relu(x, labels, NEGATIVE_SLOPE)
    x = _PLAIN_CONTROL.conv(width, 3, padding="same", use_bias=False)(x)
    x = conditioning.apply_norm_relu(x, labels, NEGATIVE_SLOPE)
    return conditioning.create_model(latents, labels, apply_output_layer(x, shape), "generator")


def patch_discriminator(
    image_shape: Shape,
    outputs: int = 1,
    width: int = 16,
    control: str | Control = "power_iteration",
    classes: int = 0,
) -> keras.Model:
    """Builds a discriminator that scores both whole images and patches.

    Args:
        image_shape: `(height, width, channels)`, with 1 to 4 channels.
        outputs: 1 for a score, or the size of a discrepancy embedding.
        width: Base number of channels. The first convolution has `2 * width` filters.
        control: The name of a spectrum control, or a `Control`.
        classes: Number of classes, or 0 for an unconditional network.

    Returns:
        A `keras.Model` from images, or `[images, one_hot_labels]` if `classes` is set, to two
        tensors: `(batch_size, outputs)` for the whole image, and
        `(batch_size, rows, columns, outputs)` for its patches.

    Example:

    >>> dg.networks.patch_discriminator((28, 28, 1), width=4).output_shape
    [(None, 1), (None, 7, 7, 1)]
    """
    shape = geometry.check_image_shape(image_shape)
    images, labels = conditioning.create_inputs(shape, classes)
    embeddings = apply_discriminator_layers(images, labels, outputs, width, get_control(control))
    return conditioning.create_model(images, labels, embeddings, "discriminator")


def apply_discriminator_layers(
    images: Tensor, labels: Tensor | None, outputs: int, width: int, constructors: Control
) -> list[Tensor]:
    """Returns the two outputs of `patch_discriminator`."""
    feature_maps = [
        constructors.conv(2 * width, 4, 2, "same", whiten=True, activation="relu")(images)
    ]
    for level in range(1, geometry.count_levels(images.shape[1:])):
        conv = constructors.conv(
            geometry.get_level_width(width, level), 4, 2, "same", activation="relu"
        )
        feature_maps.append(conv(feature_maps[-1]))
    image_outputs = conditioning.apply_projection_head(
        keras.layers.Flatten()(feature_maps[-1]), labels, outputs, constructors
    )
    return [image_outputs, constructors.conv(outputs, 1)(feature_maps[-2:][0])]
