"""Extends trained networks to another image size or class set, for fine-tuning.

Every trained layer is kept. Each added branch starts at zero, so the extended generator initially
gives the resized images of the original.
"""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers

from tf_discgan.backbones.backbone import Backbone
from tf_discgan.backend.keras_compat import reconnect_layers
from tf_discgan.backend.types import Shape, Tensor, TensorTree
from tf_discgan.layers.colour import ColourConv2D
from tf_discgan.layers.power_iteration import SNDense
from tf_discgan.layers.resizing import BilinearResizing
from tf_discgan.networks import backbone_heads, conditioning, geometry, patch
from tf_discgan.networks.adapters import convert_to_functional, rename_operations
from tf_discgan.networks.controls import CONTROLS

_MAX_IMAGE_CHANNELS = 4


def _require_functional(network: keras.Model) -> keras.Model:
    if (functional := convert_to_functional(network)) is None:
        raise ValueError(
            "Changing `image_shape` or the class count requires networks built with the Keras "
            f"functional API. Received: a {type(network).__name__} named {network.name!r}"
        )
    rename_operations(functional)
    return functional


def _create_inputs(
    shape: Shape, previous_names: Sequence[str], class_names: Sequence[str]
) -> tuple[Tensor, Tensor | None, list[Tensor]]:
    """Returns the main input, the label input, and the labels as the trained layers expect them."""
    inputs, labels = conditioning.create_inputs(shape, len(class_names))
    if not previous_names or len(class_names) == len(previous_names):
        return inputs, labels, [labels] if previous_names else []
    # A known class keeps its code. Each new class starts as a different blend of the known ones.
    blends = np.random.default_rng(0).dirichlet(np.ones(len(previous_names)), len(class_names))
    for index, name in enumerate(class_names):
        if name in previous_names:
            blends[index] = np.array(previous_names) == name
    adapter = layers.Dense(len(previous_names), use_bias=False)
    adapted_labels = adapter(labels)
    adapter.set_weights([blends])
    return inputs, labels, [adapted_labels]


def _apply_detail_branch(images: Tensor, hidden_map: Tensor, shape: Shape) -> Tensor:
    """Adds learned detail at the new size to the upsampled `images`."""
    x = BilinearResizing(geometry.get_map_size(shape, 1))(hidden_map)
    x = CONTROLS["none"].conv(x.shape[-1], 3, padding="same")(x)
    x = layers.ReLU(negative_slope=patch.NEGATIVE_SLOPE)(x)
    detail = ColourConv2D(shape[2], 3, padding="same", resample="up", kernel_initializer="zeros")(x)
    summed = layers.Add()([images, geometry.crop_map(detail, shape[:2])])
    return layers.Activation("hard_tanh")(summed)


def _retarget_generator(
    generator: keras.Model, shape: Shape, previous_names: Sequence[str], class_names: Sequence[str]
) -> keras.Model:
    """Returns a generator of `shape` and `class_names` that shares the layers of `generator`."""
    latents, labels, adapted_labels = _create_inputs(
        generator.inputs[0].shape[1:], previous_names, class_names
    )
    code = latents
    if len(class_names) > len(previous_names):
        offsets = layers.Dense(latents.shape[1], use_bias=False, kernel_initializer="zeros")(labels)
        code = layers.Add()([latents, offsets])
    hidden_maps: list[Tensor] = []

    def call_layer(layer: keras.Layer, *args: TensorTree, **kwargs: TensorTree) -> TensorTree:
        outputs = layer(*args, **kwargs)
        is_map = len(getattr(outputs, "shape", ())) == 4 and outputs.shape[1] > 1
        if is_map and (outputs.shape[3] > _MAX_IMAGE_CHANNELS or not hidden_maps):
            hidden_maps.append(outputs)
        return outputs

    images = previous_images = reconnect_layers(generator, [code, *adapted_labels], call_layer)
    if images.shape[1:] != shape:
        images = BilinearResizing(shape[:2])(images)
    if any(new > previous for new, previous in zip(shape, previous_images.shape[1:], strict=True)):
        images = _apply_detail_branch(images, hidden_maps[-1], shape)
    return conditioning.create_model(latents, labels, images, generator.name)


def _retarget_discriminator(
    discriminator: keras.Model,
    shape: Shape,
    previous_names: Sequence[str],
    class_names: Sequence[str],
) -> keras.Model:
    """Returns a discriminator of `shape` and `class_names`, with the layers of `discriminator`."""
    images, labels, adapted_labels = _create_inputs(shape, previous_names, class_names)
    # By output tensor, the input of each trainable layer. The output keeps its `id` in use.
    layer_inputs: dict[int, tuple[Tensor, Tensor]] = {}

    def call_layer(layer: keras.Layer, *args: TensorTree, **kwargs: TensorTree) -> TensorTree:
        if isinstance(layer, Backbone):
            input_size = backbone_heads.get_backbone_input_size(shape)
            layer = Backbone(layer.architecture, layer.map_count, input_size)
        if isinstance(layer, layers.Flatten) and len(args[0].shape) == 4:
            # Convolutions take any size, but the dense layer after this one does not.
            x, trained_size = args[0], layer.input.shape[1:3]
            return layer(x if x.shape[1:3] == trained_size else BilinearResizing(trained_size)(x))
        outputs = layer(*args, **kwargs)
        if getattr(layer, "trainable_weights", None) and len(keras.tree.flatten(args)) == 1:
            layer_inputs[id(outputs)] = (args[0], outputs)
        elif isinstance(layer, layers.Add) and id(args[0][0]) in layer_inputs:
            layer_inputs[id(outputs)] = (layer_inputs[id(args[0][0])][0], outputs)
        return outputs

    def add_class_projection(output: Tensor) -> Tensor:
        features = layer_inputs.get(id(output), [None])[0]
        if features is None or features.shape[:-1] != output.shape[:-1]:  # A fixed embedding.
            return output
        projection = conditioning.apply_class_projection(
            features, labels, output.shape[-1], SNDense
        )
        return layers.Add()([output, projection])

    outputs = reconnect_layers(discriminator, [images, *adapted_labels], call_layer)
    if len(class_names) > len(previous_names):
        first_output = keras.tree.flatten(outputs)[0]
        layer_inputs.setdefault(id(first_output), (first_output, first_output))
        outputs = keras.tree.map_structure(add_class_projection, outputs)
    return conditioning.create_model(images, labels, outputs, discriminator.name)


def retarget_networks(
    generator: keras.Model,
    discriminator: keras.Model,
    image_shape: Shape | None,
    previous_names: Sequence[str],
    class_names: Sequence[str],
) -> tuple[keras.Model, keras.Model]:
    """Pass copies, whose layers are reused. With the same shape and class count, they are kept."""
    has_same_count = len(class_names) == len(previous_names)
    for index, name in enumerate(class_names if has_same_count else ()):
        if name in previous_names and previous_names[index] != name:
            raise ValueError(
                f"The class {name!r} must keep its index in {list(previous_names)}. "
                f"Received: class_names={list(class_names)}"
            )
    if previous_names and not class_names:
        raise ValueError("A conditional model must keep at least 1 class. Received: class_names=[]")
    if has_same_count and image_shape is None:
        return generator, discriminator
    generator, discriminator = map(_require_functional, (generator, discriminator))
    previous_shape = generator.outputs[0].shape[1:]
    shape = previous_shape if image_shape is None else geometry.check_image_shape(image_shape)
    if has_same_count and shape == previous_shape:
        return generator, discriminator
    if shape[2:] != previous_shape[2:]:
        raise ValueError(
            f"`image_shape` must have the channel count of the model's shape {previous_shape}. "
            f"Received: image_shape={shape}"
        )
    return (
        _retarget_generator(generator, shape, previous_names, class_names),
        _retarget_discriminator(discriminator, shape, previous_names, class_names),
    )
