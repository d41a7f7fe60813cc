"""DCGAN (Radford et al., 2016) and SN-GAN's standard CNN, for any image shape."""

import keras

from tf_discgan.backend.types import Shape, Tensor
from tf_discgan.networks import conditioning, geometry
from tf_discgan.networks.controls import Control, get_control
from tf_discgan.networks.geometry import get_level_width


def _upsample_map(x: Tensor, filters: int, size: Shape, **settings: object) -> Tensor:
    return geometry.crop_map(
        keras.layers.Conv2DTranspose(filters, 4, 2, "same", **settings)(x), size
    )


def _build_generator_trunk(
    latents: Tensor, labels: Tensor | None, shape: Shape, widths: dict[int, int]
) -> Tensor:
    """Builds the hidden feature maps. `widths` is keyed by the remaining upsampling count."""
    first_level, *remaining_levels = sorted(widths, reverse=True)
    x = conditioning.concatenate_labels(latents, labels)
    x = geometry.project_latents(x, geometry.get_map_size(shape, first_level), widths[first_level])
    x = conditioning.apply_norm_relu(x, labels)
    for level in remaining_levels:
        x = _upsample_map(x, widths[level], geometry.get_map_size(shape, level), use_bias=False)
        x = conditioning.apply_norm_relu(x, labels)
    return x


def dcgan_generator(
    image_shape: Shape, latent_dim: int = 128, width: int = 64, classes: int = 0
) -> keras.Model:
    """Builds the DCGAN generator (Radford et al., 2016).

    Args:
        image_shape: `(height, width, channels)`, with 1 to 4 channels.
        latent_dim: Size of a latent vector.
        width: Number of channels in the last hidden feature map.
        classes: Number of classes, or 0 for an unconditional network.

    Returns:
        A `keras.Model` from latents, or `[latents, one_hot_labels]` if `classes` is set, to images
        in `[-1, 1]`.

    Example:

    >>> dg.networks.dcgan_generator((28, 28, 1), width=4).output_shape
    (None, 28, 28, 1)
    """
    shape = geometry.check_image_shape(image_shape)
    widths = {
        level + 1: get_level_width(width, level) for level in range(geometry.count_levels(shape))
    }
    latents, labels = conditioning.create_inputs((latent_dim,), classes)
    images = _upsample_map(
        _build_generator_trunk(latents, labels, shape, widths),
        shape[2],
        shape[:2],
        activation="tanh",
    )
    return conditioning.create_model(latents, labels, images, "generator")


def cnn_generator(
    image_shape: Shape, latent_dim: int = 128, width: int = 64, classes: int = 0
) -> keras.Model:
    """Builds the generator of SN-GAN's standard CNN (Miyato et al., 2018).

    Args:
        image_shape: `(height, width, channels)`, with 1 to 4 channels.
        latent_dim: Size of a latent vector.
        width: Number of channels in the last hidden feature map.
        classes: Number of classes, or 0 for an unconditional network.

    Returns:
        A `keras.Model` from latents, or `[latents, one_hot_labels]` if `classes` is set, to images
        in `[-1, 1]`.

    Example:

    >>> dg.networks.cnn_generator((28, 28, 1), width=4).output_shape
    (None, 28, 28, 1)
    """
    shape = geometry.check_image_shape(image_shape)
    widths = {
        level: get_level_width(width, level) for level in range(geometry.count_levels(shape) + 1)
    }
    latents, labels = conditioning.create_inputs((latent_dim,), classes)
    x = _build_generator_trunk(latents, labels, shape, widths)
    images = keras.layers.Conv2D(shape[2], 3, padding="same", activation="tanh")(x)
    return conditioning.create_model(latents, labels, images, "generator")


def _build_discriminator(
    shape: Shape,
    conv_specs: list[tuple[int, int, int]],
    output_count: int,
    control: str | Control,
    class_count: int,
) -> keras.Model:
    constructors = get_control(control)
    images, labels = conditioning.create_inputs(shape, class_count)
    x = images
    for filters, kernel_size, strides in conv_specs:
        x = constructors.conv(filters, kernel_size, strides, "same", activation="leaky_relu")(x)
    x = conditioning.apply_projection_head(
        keras.layers.Flatten()(x), labels, output_count, constructors
    )
    return conditioning.create_model(images, labels, x, "discriminator")


def dcgan_discriminator(
    image_shape: Shape,
    outputs: int = 1,
    width: int = 64,
    control: str | Control = "power_iteration",
    classes: int = 0,
) -> keras.Model:
    """Builds the DCGAN discriminator (Radford et al., 2016).

    Args:
        image_shape: `(height, width, channels)`, with 1 to 4 channels.
        outputs: 1 for a score, or the size of a discrepancy embedding.
        width: Number of filters in the first convolution.
        control: The name of a spectrum control, or a `Control`.
        classes: Number of classes, or 0 for an unconditional network.

    Returns:
        A `keras.Model` from images, or `[images, one_hot_labels]` if `classes` is set, to a
        tensor of shape `(batch_size, outputs)`.

    Example:

    >>> dg.networks.dcgan_discriminator((28, 28, 1), width=4).output_shape
    (None, 1)
    """
    shape = geometry.check_image_shape(image_shape)
    conv_specs = [
        (get_level_width(width, level), 4, 2) for level in range(geometry.count_levels(shape))
    ]
    return _build_discriminator(shape, conv_specs, outputs, control, classes)


def cnn_discriminator(
    image_shape: Shape,
    outputs: int = 1,
    width: int = 64,
    control: str | Control = "power_iteration",
    classes: int = 0,
) -> keras.Model:
    """Builds the discriminator of SN-GAN's standard CNN (Miyato et al., 2018).

    Args:
        image_shape: `(height, width, channels)`, with 1 to 4 channels.
        outputs: 1 for a score, or the size of a discrepancy embedding.
        width: Number of filters in the first convolution.
        control: The name of a spectrum control, or a `Control`.
        classes: Number of classes, or 0 for an unconditional network.

    Returns:
        A `keras.Model` from images, or `[images, one_hot_labels]` if `classes` is set, to a
        tensor of shape `(batch_size, outputs)`.

    Example:

    >>> dg.networks.cnn_discriminator((28, 28, 1), width=4).output_shape
    (None, 1)
    """
    shape = geometry.check_image_shape(image_shape)
    conv_specs = [(width, 3, 1)]
    for level in range(1, geometry.count_levels(shape) + 1):
        conv_specs += [(get_level_width(width, level), 4, 2), (get_level_width(width, level), 3, 1)]
    return _build_discriminator(shape, conv_specs, outputs, control, classes)
