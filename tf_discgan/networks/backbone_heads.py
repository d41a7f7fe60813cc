"""A discriminator of trainable heads over a frozen backbone's feature maps."""

import math

import keras

from tf_discgan.backbones.backbone import Backbone
from tf_discgan.backend.types import Shape, Tensor
from tf_discgan.layers.standardization import ChannelStandardization
from tf_discgan.networks import conditioning, geometry, patch
from tf_discgan.networks.controls import Control, get_control

# The maps at strides 4, 8 and 16.
_MAP_COUNT = 3
# Smaller images are upsampled: the backbone's features are poor far below its native 224 px.
_MIN_INPUT_SIDE = 96
# The typical norm of a fixed embedding. It scales that embedding's straight-through gradient.
_FEATURE_NORM = 1.7
_HEAD_DEPTH, _MIN_HEAD_SIDE = 2, 4


def _apply_head(x: Tensor, filters: int, control: Control) -> Tensor:
    for _ in range(_HEAD_DEPTH):
        kernel_size, strides = (4, 2) if min(x.shape[1:3]) > _MIN_HEAD_SIDE else (3, 1)
        x = control.conv(filters, kernel_size, strides, "same", activation="leaky_relu")(x)
    return x


def _embed_positions(x: Tensor, labels: Tensor | None, outputs: int, control: Control) -> Tensor:
    """With labels on the whole-image outputs alone, the generator mostly ignores them."""
    embedding = control.conv(outputs, 1)(x)
    if labels is None:
        return embedding
    projection = conditioning.apply_class_projection(x, labels, outputs, control.dense)
    return keras.layers.Add()([embedding, projection])


def get_backbone_input_size(shape: Shape) -> Shape:
    scale = max(1.0, _MIN_INPUT_SIDE / (shape[0] * shape[1]) ** 0.5)
    return round(scale * shape[0]), round(scale * shape[1])


def backbone_discriminator(
    image_shape: Shape,
    outputs: int = 1,
    width: int = 16,
    control: str | Control = "power_iteration",
    classes: int = 0,
    backbone: str = "mobilenet_v2",
    include_features: bool = False,
) -> keras.Model:
    """Builds a discriminator over a frozen pretrained network, the default for colour images.

    Each of the backbone's first three feature maps has a small head. A half-width
    `patch_discriminator` runs beside them, since the backbone ignores some colour and fine detail.
    The first call downloads the backbone.

    Args:
        image_shape: `(height, width, channels)`, with 1 or 3 channels.
        outputs: 1 for a score, or the size of a discrepancy embedding.
        width: Base number of channels. Each head has `3 * width` filters.
        control: The name of a spectrum control, or a `Control`. It applies to the trainable layers.
        classes: Number of classes, or 0 for an unconditional network.
        backbone: The `architecture` of a `Backbone`.
        include_features: Whether to also output the backbone's maps, as fixed embeddings for
            `DiscrepancyLoss`. They give the generator a gradient before the heads are trained.

    Returns:
        A `keras.Model` from images, or `[images, one_hot_labels]` if `classes` is set, to a list
        of tensors. The first has the shape `(batch_size, outputs)`.

    Example:

    >>> dg.networks.backbone_discriminator((64, 64, 3), outputs=8).output_shape[:2]
    [(None, 8), (None, 6, 6, 8)]
    """
    shape = geometry.check_image_shape(image_shape)
    constructors = get_control(control)
    images, labels = conditioning.create_inputs(shape, classes)
    feature_maps = Backbone(backbone, _MAP_COUNT, get_backbone_input_size(shape))(images)["maps"]
    feature_maps = [ChannelStandardization()(x) for x in feature_maps]
    heads = [_apply_head(x, 3 * width, constructors) for x in feature_maps]
    embeddings = [
        conditioning.apply_projection_head(
            keras.layers.Flatten()(heads[-1]), labels, outputs, constructors
        ),
        *(_embed_positions(x, labels, outputs, constructors) for x in heads),
        *patch.apply_discriminator_layers(
            images, labels, outputs, math.ceil(width / 2), constructors
        ),
    ]
    if include_features:
        embeddings += [
            keras.layers.Rescaling(_FEATURE_NORM * x.shape[-1] ** -0.5)(x) for x in feature_maps
        ]
    return conditioning.create_model(images, labels, embeddings, "discriminator")
