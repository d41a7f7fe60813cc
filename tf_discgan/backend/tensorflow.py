"""The TensorFlow backend. `jax.py` defines the same functions."""

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf_discgan.backend.keras_compat import flatten_layers
from tf_discgan.backend.types import (
    Device,
    IndexedBatches,
    Logs,
    LossFunction,
    Shape,
    StepLoop,
    Strategy,
    Tensor,
    TensorFunction,
    TensorTree,
    Variables,
    assign_variables,
)

NAME = "tensorflow"
SEED_DTYPE = "int32"
# Whether a compiled function receives its variables as arguments and requires static shapes.
IS_STATELESS = False
# SavedModels, TF-Hub modules and the fused kernels require this.
HAS_TENSORFLOW_OPS = True


def list_accelerators() -> list[Device]:
    devices: list[Device] = []
    for device in tf.config.get_visible_devices():
        if device.device_type != "CPU":
            details = tf.config.experimental.get_device_details(device)
            index = sum(other.name.startswith(device.device_type.lower()) for other in devices)
            name = f"{device.device_type.lower()}:{index}"
            capability = details.get("compute_capability") or ()
            devices.append(Device(name, details.get("device_name", ""), capability))
    return devices


def has_accelerator() -> bool:
    return any(device.device_type != "CPU" for device in tf.config.get_visible_devices())


def can_use_gpu() -> bool:
    """Returns whether a GPU initialised, even if the program has since made it invisible."""
    return bool(tf.config.list_physical_devices("GPU"))


@contextlib.contextmanager
def disable_tf32() -> Iterator[None]:
    previous = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(previous)


def run_outside_graph(function: Callable[[], None]) -> bool:
    """Runs `function` eagerly, even during tracing. Returns whether a graph is being traced."""
    is_tracing = not tf.executing_eagerly()
    with tf.init_scope():
        function()
    return is_tracing


def can_index_on_device(array: np.ndarray) -> bool:
    """Returns whether rows have the even byte size that `_gather_rows` requires on a GPU."""
    return array[0].nbytes % 2 == 0


def _gather_rows(column: Tensor, indices: Tensor) -> Tensor:
    row_size = math.prod(column.shape[1:])
    if column.dtype != tf.uint8 or row_size % 2 or not has_accelerator():
        return tf.gather(column, indices)
    # Gather has no GPU kernel for uint8, and would copy the whole array to the host at each step.
    byte_pairs = tf.bitcast(tf.reshape(column, (-1, row_size // 2, 2)), tf.float16)
    return tf.reshape(
        tf.bitcast(tf.gather(byte_pairs, indices), tf.uint8), (indices.shape[0], *column.shape[1:])
    )


def copy_to_device(array: np.ndarray) -> Tensor:
    # A constant stays on the host until an operation reads it.
    return tf.identity(tf.constant(array))


def run_step(
    model: keras.Model, step: Callable[[TensorTree], Logs], *arguments: TensorTree
) -> TensorTree:
    """Calls `step(data)`, adapting it to the signature of this backend's `train_step`."""
    return step(*arguments)


def compile_step_loop(model: keras.Model, step: TensorFunction) -> StepLoop:
    """Compiles a loop over `step`, the model's `train_step` or `test_step`."""
    strategy = model.distribute_strategy
    replica_count = strategy.num_replicas_in_sync

    def run_replica(batch: tuple[Tensor, ...]) -> Logs:
        if replica_count > 1:
            shards = (tf.reshape(x, (replica_count, -1, *x.shape[1:])) for x in batch)
            batch = tuple(x[get_replica_id()] for x in shards)
        return step(batch)

    def run_batch(batch: tuple[Tensor, ...]) -> Logs:
        logs = strategy.run(run_replica, (batch,))
        return tf.nest.map_structure(lambda value: strategy.reduce("MEAN", value, None), logs)

    def run_eagerly(batches: IndexedBatches) -> Logs:
        for indices in batches.indices:
            logs = run_batch(tuple(_gather_rows(column, indices) for column in batches.columns))
        return logs

    if model.run_eagerly:
        return run_eagerly
    # The gather stays outside XLA, which would recompile for each row count of the columns.
    compiled_step = tf.function(run_batch, autograph=False, jit_compile=model.jit_compile)

    def run_loop(columns: tuple[Tensor, ...], indices: Tensor) -> Logs:
        specs = tuple(tf.TensorSpec((indices.shape[1], *x.shape[1:]), x.dtype) for x in columns)
        function = compiled_step.get_concrete_function(specs)
        logs = tf.nest.map_structure(
            lambda value: tf.zeros(value.shape, value.dtype), function.structured_outputs
        )
        return tf.while_loop(
            lambda index, _: index < tf.shape(indices)[0],
            lambda index, _: (
                index + 1,
                function(tuple(_gather_rows(column, indices[index]) for column in columns)),
            ),
            (0, logs),
            parallel_iterations=1,
        )[1]

    compiled_loop = compile_function(run_loop)
    return lambda batches: compiled_loop(batches.columns, batches.indices)


def _get_batch_spec(shape: Shape, dtype: tf.DType) -> tf.TensorSpec:
    return tf.TensorSpec((None, *shape[1:]) if len(shape) else (), dtype)


def avoid_single_row(function: TensorFunction) -> TensorFunction:
    """Repeats a batch of one, for which oneDNN may select a convolution that is 30 times slower."""

    def call_padded(*arguments: TensorTree) -> TensorTree:
        row_count = tf.shape(tf.nest.flatten(arguments)[0])[0]
        indices = tf.range(row_count + tf.cast(row_count == 1, tf.int32)) % tf.maximum(row_count, 1)
        outputs = function(*tf.nest.map_structure(lambda x: tf.gather(x, indices), arguments))
        return tf.nest.map_structure(lambda x: x[:row_count], outputs)

    return call_padded


def compile_function(function: TensorFunction) -> TensorFunction:
    """Traces `function` once per example shape and dtype, for any batch size."""
    traced_functions: dict[tuple[tf.TensorSpec, ...], TensorFunction] = {}

    def call_traced(*arguments: TensorTree) -> TensorTree:
        tensors = tf.nest.map_structure(tf.convert_to_tensor, arguments)
        specs = tf.nest.map_structure(lambda x: _get_batch_spec(x.shape, x.dtype), tensors)
        if tf.executing_eagerly() and tf.nest.flatten(tensors)[0].shape[0] == 1:
            return avoid_single_row(call_traced)(*tensors)
        key = tuple(tf.nest.flatten(specs))
        if key not in traced_functions:
            traced_functions[key] = tf.function(function, autograph=False).get_concrete_function(
                *specs
            )
        return traced_functions[key](*tensors)

    return call_traced


def compile_method(model: keras.Model, method: TensorFunction) -> TensorFunction:
    """Compiles `method(model, inputs)`, which maps rows to rows with the current weights."""
    return compile_function(functools.partial(method, weakref.proxy(model)))


def find_indices(mask: Tensor) -> Tensor:
    """Returns the indices of a vector's nonzero entries, some of which may be repeated."""
    indices = tf.cast(tf.where(mask)[:, 0], tf.int32)
    return tf.tile(
        indices, [1 + tf.cast(tf.size(indices) == 1, tf.int32)]
    )  # See `avoid_single_row`.


def run_dynamic_branch(
    condition: Tensor, if_true: Callable[[], Tensor], if_false: Callable[[], Tensor]
) -> Tensor:
    """Runs one of two functions, whose results may have data-dependent shapes."""
    return tf.cond(condition, if_true, if_false)


def run_dynamic_loop(
    condition: TensorFunction, body: TensorFunction, state: tuple[Tensor, ...]
) -> tuple[Tensor, ...]:
    """Runs a while loop whose `body` may compute tensors with data-dependent shapes."""
    return tf.while_loop(condition, body, state)


def run_sharded(
    strategy: Strategy | None, function: Callable[[Tensor], TensorTree], batch: np.ndarray
) -> TensorTree:
    """Applies `function` to a shard of `batch` on each replica, and concatenates the outputs."""
    if strategy is None:
        return function(batch)
    return _run_on_replicas(strategy, function, tf.constant(batch))


# In eager mode, `gather` across workers would trace a new graph for every batch.
@tf.function(autograph=False)
def _run_on_replicas(
    strategy: Strategy, function: Callable[[Tensor], TensorTree], batch: Tensor
) -> TensorTree:
    replica_count, row_count = strategy.num_replicas_in_sync, batch.shape[0]
    shard_size = -(-row_count // replica_count)
    padded = tf.gather(batch, tf.range(shard_size * replica_count) % row_count)
    shards = strategy.experimental_distribute_values_from_function(
        lambda context: padded[context.replica_id_in_sync_group * shard_size :][:shard_size]
    )
    outputs = strategy.run(function, (shards,))
    return tf.nest.map_structure(lambda x: strategy.gather(x, axis=0)[:row_count], outputs)


def compute_weight_gradients(
    variables: Variables, compute_losses: LossFunction, groups: Sequence[Variables]
) -> tuple[list[list[Tensor]], TensorTree]:
    """Differentiates each loss for its group. `compute_losses` may read and update `variables`."""
    sources = [[variable.value for variable in group] for group in groups]
    with tf.GradientTape(len(groups) > 1, watch_accessed_variables=False) as tape:
        tape.watch(sources)
        losses, auxiliary = compute_losses()
    return [
        tape.gradient(loss, source, unconnected_gradients="zero")
        for loss, source in zip(losses, sources, strict=True)
    ], auxiliary


def apply_gradients(
    optimizer: keras.optimizers.Optimizer, gradients: list[Tensor], variables: Variables
) -> None:
    if get_active_replica_count() > 1 and isinstance(
        optimizer, keras.optimizers.LossScaleOptimizer
    ):
        # The optimizer checks only replica 0 for overflow, so all-reduce the overflow flag.
        overflow_fraction = average_over_replicas(
            tf.cast(~optimizer.check_finite(gradients), "float32")
        )
        gradients = [tf.where(overflow_fraction > 0, np.nan, gradients[0]), *gradients[1:]]
    optimizer.apply(gradients, variables)


def compute_input_gradient(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(inputs)
        outputs = function(inputs)
    return tape.gradient(outputs, inputs, unconnected_gradients="zero")


def create_strategy(is_multi_worker: bool) -> Strategy | None:
    """Distributes over all visible GPUs, and the workers in TF_CONFIG. None for one device."""
    if is_multi_worker:
        return tf.distribute.MultiWorkerMirroredStrategy()
    return (
        tf.distribute.MirroredStrategy() if len(tf.config.list_logical_devices("GPU")) > 1 else None
    )


def get_strategy(model: keras.Model) -> Strategy | None:
    """Returns the model's strategy, or the one in scope, if it has multiple replicas."""
    return model.distribute_strategy if get_replica_count(model) > 1 else None


def is_multi_worker(model: keras.Model) -> bool:
    return isinstance(model.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy)


def get_batch_multiple(model: keras.Model) -> int:
    return get_replica_count(model)


def get_replica_count(model: keras.Model) -> int:
    return model.distribute_strategy.num_replicas_in_sync


def get_active_replica_count() -> int:
    """Returns the replica count of the running step."""
    return tf.distribute.get_replica_context().num_replicas_in_sync


def get_replica_id() -> Tensor:
    return tf.distribute.get_replica_context().replica_id_in_sync_group


def average_over_replicas(value: Tensor) -> Tensor:
    return tf.distribute.get_replica_context().all_reduce("MEAN", value)


def synchronize_statistics(networks: Sequence[keras.Model]) -> None:
    """Averages the batch-norm statistics, which Keras keeps separately on each replica."""
    statistics = [
        variable
        for network in networks
        for layer in flatten_layers(network)
        if isinstance(layer, keras.layers.BatchNormalization)
        for variable in (layer.moving_mean, layer.moving_variance)
    ]
    if statistics and get_active_replica_count() > 1:
        assign_variables(statistics, average_over_replicas([v.value + 0 for v in statistics]))
