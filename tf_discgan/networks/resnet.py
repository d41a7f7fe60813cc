"""The ResNets of SN-GAN (Miyato et al., 2018), for any image shape."""

import keras

from tf_discgan.backend.types import Shape, Tensor
from tf_discgan.layers.pooling import SumPooling2D
from tf_discgan.networks import conditioning, geometry
from tf_discgan.networks.controls import CONTROLS, Control, get_control

_PLAIN_CONTROL = CONTROLS["none"]


def _compute_block_widths(shape: Shape, width: int) -> list[int]:
    """Highest resolution first. At 128 px and `width=64`: 64, 128, 256, 512, 1024, 1024."""
    return [width * min(2**level, 16) for level in range(geometry.count_levels(shape) + 1)]


def _is_low_resolution(shape: Shape) -> bool:
    """Up to 32 px, the published networks use one width for all blocks."""
    return shape[0] * shape[1] <= 32 * 32


def _apply_generator_block(x: Tensor, labels: Tensor | None, filters: int, size: Shape) -> Tensor:
    # A 1x1 convolution commutes with resampling, so it runs on the smaller map.
    skip = keras.layers.UpSampling2D()(_PLAIN_CONTROL.conv(filters, 1)(x))
    x = conditioning.apply_norm_relu(x, labels)
    x = _PLAIN_CONTROL.conv(filters, 3, padding="same", resample="up", use_bias=False)(x)
    x = _PLAIN_CONTROL.conv(filters, 3, padding="same")(conditioning.apply_norm_relu(x, labels))
    return geometry.crop_map(keras.layers.Add()([x, skip]), size)


def _apply_discriminator_block(
    x: Tensor, constructors: Control, filters: int, is_downsampling: bool, is_first: bool
) -> Tensor:
    is_downsampling = is_downsampling and min(x.shape[1:3]) > 1
    skip = keras.layers.AveragePooling2D(2)(x) if is_downsampling else x
    if is_downsampling or x.shape[-1] != filters:
        skip = constructors.conv(filters, 1)(skip)
    hidden_filters = filters if is_first else x.shape[-1]
    x = x if is_first else keras.layers.ReLU()(x)
    x = constructors.conv(hidden_filters, 3, padding="same", activation="relu")(x)
    x = constructors.conv(filters, 3, padding="same", resample="down" if is_downsampling else None)(
        x
    )
    return keras.layers.Add()([x, skip])


def resnet_generator(
    image_shape: Shape, latent_dim: int = 128, width: int = 64, classes: int = 0
) -> keras.Model:
    """Builds the ResNet generator of SN-GAN (Miyato et al., 2018).

    Args:
        image_shape: `(height, width, channels)`, with 1 to 4 channels.
        latent_dim: Size of a latent vector.
        width: Base number of channels. 64 gives the published networks for 32, 48 and 128 px.
        classes: Number of classes, or 0 for an unconditional network.

    Returns:
        A `keras.Model` from latents, or `[latents, one_hot_labels]` if `classes` is set, to images
        in `[-1, 1]`.

    Example:

    >>> dg.networks.resnet_generator((28, 28, 1), width=4).output_shape
    (None, 28, 28, 1)
    """
    shape = geometry.check_image_shape(image_shape)
    level_count = geometry.count_levels(shape)
    widths = (
        [4 * width] * (level_count + 1)
        if _is_low_resolution(shape)
        else _compute_block_widths(shape, width)
    )
    latents, labels = conditioning.create_inputs((latent_dim,), classes)
    x = geometry.project_latents(
        latents, geometry.get_map_size(shape, level_count), widths[level_count]
    )
    for level in reversed(range(level_count)):
        x = _apply_generator_block(x, labels, widths[level], geometry.get_map_size(shape, level))
    x = conditioning.apply_norm_relu(x, labels)
    images = _PLAIN_CONTROL.conv(shape[2], 3, padding="same", activation="tanh")(x)
    return conditioning.create_model(latents, labels, images, "generator")


def resnet_discriminator(
    image_shape: Shape,
    outputs: int = 1,
    width: int = 64,
    control: str | Control = "power_iteration",
    classes: int = 0,
) -> keras.Model:
    """Builds the ResNet discriminator of SN-GAN (Miyato et al., 2018).

    Args:
        image_shape: `(height, width, channels)`, with 1 to 4 channels.
        outputs: 1 for a score, or the size of a discrepancy embedding.
        width: Base number of channels. Up to 32 px, every block has `2 * width` filters.
        control: The name of a spectrum control, or a `Control`.
        classes: Number of classes, or 0 for an unconditional network.

    Returns:
        A `keras.Model` from images, or `[images, one_hot_labels]` if `classes` is set, to a
        tensor of shape `(batch_size, outputs)`.

    Example:

    >>> dg.networks.resnet_discriminator((28, 28, 1), width=4).output_shape
    (None, 1)
    """
    shape = geometry.check_image_shape(image_shape)
    constructors = get_control(control)
    if _is_low_resolution(shape):
        block_specs = [
            (2 * width, is_downsampling) for is_downsampling in (True, True, False, False)
        ]
    else:
        downsampling_count = max(4, geometry.count_levels(shape))
        block_specs = [
            (width * min(2**level, 16), level < downsampling_count)
            for level in range(downsampling_count + 1)
        ]
    images, labels = conditioning.create_inputs(shape, classes)
    x = images
    for index, (filters, is_downsampling) in enumerate(block_specs):
        x = _apply_discriminator_block(
            x, constructors, filters, is_downsampling, is_first=index == 0
        )
    x = SumPooling2D()(keras.layers.ReLU()(x))
    x = conditioning.apply_projection_head(x, labels, outputs, constructors)
    return conditioning.create_model(images, labels, x, "discriminator")
