"""Every private Keras and TensorFlow API that the project uses, and every patch.

tests/backend/test_keras_compat.py has a test for each, which fails if the library changes it.
"""

import contextlib
import functools
import inspect
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import keras
from keras import ops
from keras.src.saving import saving_lib, serialization_lib

from tf_discgan.backend.types import Dataset, Tensor, TensorFunction, TensorTree

# In Keras 3.16 this function always misses its own cache. Each save then creates new variables,
# whose kernels TensorFlow retains: a leak of 0.2 MB per checkpoint, or 400 MB per day.
saving_lib.get_attr_skipset = functools.cache(saving_lib.get_attr_skipset)


class PrebuiltModel(keras.Model):
    """A model whose constructor builds all of its variables."""

    def _maybe_symbolic_build(self, *args: object, **kwargs: object) -> None:
        """Does nothing: the base method would try to average uint8 batches over replicas."""


def flatten_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Returns `layer` and all of its sublayers, without duplicates."""
    return layer._flatten_layers()


def list_seed_states(layer: keras.Layer) -> list[keras.Variable]:
    """Returns the state variables of every `SeedGenerator` in `layer` and its sublayers."""
    return [variable for variable in layer.variables if variable.name == "seed_generator_state"]


def get_restored_epoch(model: keras.Model) -> int | None:
    """Returns the epoch at which `BackupAndRestore` resumes, after its `on_train_begin`."""
    return model._initial_epoch


def is_safe_mode_disabled() -> bool:
    """Returns whether a model is being loaded with `safe_mode=False`."""
    return serialization_lib.in_safe_mode() is False


class Producer(NamedTuple):
    """The layer call that produced a symbolic tensor. `key` identifies that tensor in its graph."""

    key: Hashable
    layer: keras.Operation
    inputs: list[keras.KerasTensor]


def get_producer(tensor: keras.KerasTensor) -> Producer:
    history = tensor._keras_history
    node = history.operation._inbound_nodes[history.node_index]
    return Producer(history, history.operation, node.input_tensors)


def reconnect_layers(
    network: keras.Model, inputs: list[Tensor], call_layer: TensorFunction
) -> TensorTree:
    """Runs a functional model's graph on `inputs`, as `call_layer(layer, *args, **kwargs)`."""
    return network._run_through_graph(inputs, lambda layer: layer, call_layer)


def _call_in_inference_mode(call: TensorFunction, *args: object, **kwargs: object) -> TensorTree:
    arguments = inspect.signature(call).bind(*args, **kwargs)
    arguments.arguments["training"] = False
    return call(*arguments.args, **arguments.kwargs)


@contextlib.contextmanager
def keep_frozen_layers_in_inference(network: keras.Layer) -> Iterator[None]:
    """Patches frozen layers' `call`, since Keras passes `training=True`, which enables dropout."""
    frozen_layers = (layer for layer in flatten_layers(network) if not layer.trainable)
    # A sublayer without weights may keep `trainable=True` inside a frozen parent.
    descendants = {id(x): x for layer in frozen_layers for x in flatten_layers(layer)}
    patched_layers = [
        layer
        for layer in descendants.values()
        if not layer.trainable_weights
        and "call" not in vars(layer)
        and "training" in inspect.signature(layer.call).parameters
    ]
    for layer in patched_layers:
        vars(layer)["call"] = functools.partial(_call_in_inference_mode, layer.call)
    try:
        yield
    finally:
        for layer in patched_layers:
            del vars(layer)["call"]


def _apply_fused_adam(
    adam: keras.optimizers.Adam, gradient: Tensor, variable: Tensor, learning_rate: Tensor
) -> None:
    import tensorflow as tf

    index, step = adam._get_variable_index(variable), tf.cast(adam.iterations + 1, "float32")
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=adam._momentums[index].value.handle,
        v=adam._velocities[index].value.handle,
        beta1_power=adam.beta_1**step,
        beta2_power=adam.beta_2**step,
        lr=ops.cast(learning_rate, "float32"),
        beta1=adam.beta_1,
        beta2=adam.beta_2,
        epsilon=adam.epsilon,
        grad=gradient,
    )


def enable_fused_adam(optimizer: keras.optimizers.Optimizer) -> None:
    """Patches a built, plain Adam to use TensorFlow's fused kernel. Others are left unchanged."""
    is_plain_adam = type(optimizer) is keras.optimizers.Adam and not optimizer.amsgrad
    is_fusable = is_plain_adam and all(x.dtype == "float32" for x in optimizer._momentums)
    if is_fusable and keras.config.backend() == "tensorflow":
        optimizer.update_step = functools.partial(_apply_fused_adam, optimizer)


def is_onednn_enabled() -> bool:
    from tensorflow.python.util import _pywrap_util_port

    return _pywrap_util_port.IsMklEnabled()


def get_input_datasets(dataset: Dataset) -> list[Dataset]:
    """Returns the inputs of one tf.data transformation; none for a source or a `PyDataset`."""
    return dataset._inputs() if hasattr(dataset, "_inputs") else []


def preserves_last_component(dataset: Dataset) -> bool:
    """Returns whether one tf.data transformation leaves its elements' last component unchanged."""
    class_name = type(dataset).__name__
    if class_name in ("_FilterDataset", "_TakeWhileDataset"):  # Their functions are predicates.
        return True
    for wrapper in dataset._functions():
        function = wrapper.function
        output = function.graph.outputs[-1]
        while output.op.type == "Identity":
            output = output.op.inputs[0]
        if output is not function.inputs[-1 - len(function.captured_inputs)]:
            return False
    return class_name != "_ZipDataset"
