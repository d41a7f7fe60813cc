"""Class conditioning. Without labels, each function builds the unconditional form."""

from collections.abc import Callable
from functools import partial

import keras

from tf_discgan.backend.types import Shape, Tensor
from tf_discgan.layers.fused import BatchNormalization
from tf_discgan.networks.controls import Control

_create_batch_norm = partial(BatchNormalization, momentum=0.9, epsilon=1e-5)


def create_inputs(shape: Shape, class_count: int) -> tuple[Tensor, Tensor | None]:
    """Returns a network's main input, and its one-hot label input or None."""
    return keras.Input(shape), keras.Input((class_count,)) if class_count else None


def create_model(inputs: Tensor, labels: Tensor | None, outputs: Tensor, name: str) -> keras.Model:
    return keras.Model(inputs if labels is None else [inputs, labels], outputs, name=name)


def concatenate_labels(latents: Tensor, labels: Tensor | None) -> Tensor:
    # A class code with the magnitude of the latents makes each class collapse to one image.
    return latents if labels is None else keras.layers.Concatenate()([latents, labels])


def apply_modulated_norm(
    x: Tensor, code: Tensor, create_projection: Callable[[int, str], keras.Layer]
) -> Tensor:
    """Applies batch normalisation, with a scale and a shift that are projections of `code`."""
    # The arguments are the output size, and the initializer for the initial output value.
    scale, shift = (
        keras.layers.Reshape((1, 1, -1))(create_projection(x.shape[-1], initializer)(code))
        for initializer in ("ones", "zeros")
    )
    x = _create_batch_norm(center=False, scale=False)(x)
    return keras.layers.Add()([keras.layers.Multiply()([x, scale]), shift])


def _create_class_projection(units: int, initializer: str) -> keras.Layer:
    return keras.layers.Dense(units, use_bias=False, kernel_initializer=initializer)


def apply_norm_relu(x: Tensor, labels: Tensor | None, negative_slope: float = 0.0) -> Tensor:
    """Applies batch normalisation with a per-class scale and shift, then ReLU."""
    if labels is None:
        x = _create_batch_norm()(x)
    else:
        x = apply_modulated_norm(x, labels, _create_class_projection)
    return keras.layers.ReLU(negative_slope=negative_slope)(x)


def apply_projection_head(
    features: Tensor, labels: Tensor | None, output_count: int, control: Control
) -> Tensor:
    """Adds a shared and a class-specific projection (Miyato and Koyama, 2018)."""
    shared_projection = control.dense(output_count)(features)
    if labels is None:
        return shared_projection
    label_projection = apply_class_projection(features, labels, output_count, control.dense)
    return keras.layers.Add()([shared_projection, label_projection])


def apply_class_projection(
    features: Tensor, labels: Tensor, output_count: int, create_dense: Callable[..., keras.Layer]
) -> Tensor:
    """`features` is a vector, or a feature map whose positions are projected separately."""
    class_count, positions = labels.shape[1], features.shape[1:-1]
    projections = create_dense(class_count * output_count, use_bias=False)(features)
    projections = keras.layers.Reshape((*positions, class_count, output_count))(projections)
    return keras.layers.Dot(axes=(1 + len(positions), 1))([projections, labels])
