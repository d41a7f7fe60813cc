"""Inspects, copies and rescales a user's Keras generator."""

from collections.abc import Sequence

import keras
from keras import ops

from tf_discgan.backend.types import Tensor, TensorTree
from tf_discgan.data.validation import SIGNED_RANGE, ValueRange


def pack_inputs(inputs: Tensor, one_hot: Tensor | None) -> TensorTree:
    """Returns the argument of a network's call: `inputs`, with `one_hot` if it is conditional."""
    return inputs if one_hot is None else [inputs, one_hot]


def unpack_inputs(inputs: TensorTree) -> tuple[Tensor, Tensor | None]:
    """The inverse of `pack_inputs`."""
    return (inputs[0], inputs[1]) if isinstance(inputs, (list, tuple)) else (inputs, None)


def copy_network(network: keras.Model, weights: Sequence[Tensor]) -> keras.Model:
    if getattr(network, "inputs", None):
        copy = keras.models.clone_model(network, recursive=True)
    else:
        copy = type(network).from_config(network.get_config())
        copy.build_from_config(network.get_build_config())
    copy.set_weights([ops.convert_to_numpy(weight) for weight in weights])
    return copy


def convert_to_functional(network: keras.Model) -> keras.Model | None:
    """Returns a functional model with the same layers, or `None` if `network` has no graph."""
    if isinstance(network, keras.Function):
        return network
    inputs = getattr(network, "inputs", None)
    return keras.Model(inputs[0], network.outputs[0], name=network.name) if inputs else None


def rename_operations(network: keras.Model, prefix: str = "base") -> None:
    """Renames in place, since a loaded layer's name may be generated again for a new layer."""
    for index, operation in enumerate(getattr(network, "operations", network.layers)):
        operation.name = f"{prefix}_{index}"
        if isinstance(operation, keras.Model):
            rename_operations(operation, operation.name)


def get_input_sizes(generator: keras.Model) -> list[int]:
    """Returns the latent size, followed by the class count if `generator` takes labels."""
    inputs = getattr(generator, "inputs", None)
    build_config = (
        (generator.get_build_config() or {}) if isinstance(generator, keras.Layer) else {}
    )
    shapes = [x.shape for x in inputs] if inputs else build_config.get("input_shape", ())
    if not (shapes and isinstance(shapes[0], Sequence)):
        shapes = [shapes]
    if len(shapes) > 2 or any(len(shape) != 2 or shape[1] is None for shape in shapes):
        raise ValueError(
            "`generator` must be a built Keras model with an input of shape (batch_size, "
            "latent_dim). Define its input with `keras.Input((latent_dim,))`. "
            f"Received: input_shapes={shapes}"
        )
    return [int(shape[1]) for shape in shapes]


def rescale_outputs(generator: keras.Model, output_range: ValueRange) -> keras.Model:
    """Returns a model that shares `generator`'s weights and maps `output_range` to [-1, 1]."""
    if output_range == SIGNED_RANGE:
        return generator
    minimum, maximum = output_range
    latents, *labels = (keras.Input((size,)) for size in get_input_sizes(generator))
    inputs = pack_inputs(latents, labels[0] if labels else None)
    rescaling = keras.layers.Rescaling(
        2 / (maximum - minimum), (minimum + maximum) / (minimum - maximum)
    )
    return keras.Model(inputs, rescaling(generator(inputs)))
