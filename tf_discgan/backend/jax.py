"""The JAX backend. `tensorflow.py` defines and documents the same functions."""

import contextlib
import weakref
from collections.abc import Callable, Sequence

import jax
import keras
import numpy as np

from tf_discgan.backend.types import (
    MAX_STEPS_PER_CALL,
    Device,
    IndexedBatches,
    Logs,
    LossFunction,
    StepLoop,
    Strategy,
    Tensor,
    TensorFunction,
    TensorTree,
    Variables,
    assign_variables,
)

NAME = "jax"
SEED_DTYPE = "uint32"
IS_STATELESS = True
HAS_TENSORFLOW_OPS = False


def list_accelerators() -> list[Device]:
    return [
        Device(
            f"{device.platform}:{index}",
            device.device_kind,
            tuple(map(int, device.compute_capability.split(".")))
            if device.device_kind.startswith(("NVIDIA", "Tesla", "Quadro"))
            else (),
        )
        for index, device in enumerate(jax.local_devices() if has_accelerator() else [])
    ]


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def can_use_gpu() -> bool:
    return has_accelerator() or jax.config.jax_platforms == "cpu"


def disable_tf32() -> contextlib.AbstractContextManager[object]:
    return jax.default_matmul_precision("highest")


def run_outside_graph(function: Callable[[], None]) -> bool:
    """Does not run `function`: a stateless call has already collected its variables' values."""
    return True


def can_index_on_device(array: np.ndarray) -> bool:
    return True


def copy_to_device(array: np.ndarray) -> Tensor:
    distribution = keras.distribution.distribution()
    if distribution is None:
        return jax.device_put(array)
    replicated_layout = keras.distribution.TensorLayout(
        [None] * array.ndim, distribution.device_mesh
    )
    return jax.device_put(array, replicated_layout.backend_layout)


def _get_state_variables(model: keras.Model, is_training: bool) -> list[Variables]:
    """Returns the variable groups of the `state` that Keras passes to a step."""
    optimizer_groups = [model.optimizer.variables] * is_training
    weight_groups = [model.trainable_variables, model.non_trainable_variables]
    return [*weight_groups, *optimizer_groups, model.metrics_variables]


def run_step(
    model: keras.Model, step: Callable[[TensorTree], Logs], *arguments: TensorTree
) -> TensorTree:
    state, data = arguments
    groups = _get_state_variables(model, is_training=len(state) == 4)
    mapping = [
        pair
        for group, values in zip(groups, state, strict=True)
        for pair in zip(group, values, strict=True)
    ]
    with keras.StatelessScope(mapping, collect_losses=True) as scope:
        logs = step(data)
    return logs, tuple([scope.get_current_value(v) for v in group] for group in groups)


def _pad_rows(array: Tensor, row_count: int) -> Tensor:
    """Pads `array` to a fixed `row_count`, since XLA recompiles for each shape."""
    if len(array) == row_count:
        return array
    padded = np.zeros((row_count, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def _shard_batch(batch: Tensor) -> Tensor:
    distribution = keras.distribution.distribution()
    if distribution is None:
        return batch
    return keras.distribution.distribute_tensor(batch, distribution.get_data_layout(batch.shape))


def compile_step_loop(model: keras.Model, step: TensorFunction) -> StepLoop:
    groups = _get_state_variables(model, is_training=step == model.train_step)
    is_compiled = model.jit_compile and not model.run_eagerly
    # XLA's CPU convolutions are four times slower inside a loop, so the CPU uses a Python loop.
    is_on_cpu = any(device.platform == "cpu" for device in model.variables[0].value.devices())

    def run_batch(state: TensorTree, batch: tuple[Tensor, ...]) -> tuple[Logs, TensorTree]:
        return step(state, tuple(map(_shard_batch, batch)))

    step_function = jax.jit(run_batch) if is_compiled else run_batch

    @jax.jit
    def run_loop(
        state: TensorTree, columns: tuple[Tensor, ...], indices: Tensor, step_count: Tensor
    ) -> TensorTree:
        def run_iteration(
            index: Tensor, carry: tuple[TensorTree, TensorTree]
        ) -> tuple[Logs, TensorTree]:
            return step_function(carry[1], tuple(column[indices[index]] for column in columns))

        shapes, _ = jax.eval_shape(run_iteration, 0, (None, state))
        logs = jax.tree.map(lambda value: jax.numpy.zeros(value.shape, value.dtype), shapes)
        return jax.lax.fori_loop(0, step_count, run_iteration, (logs, state))

    def run_batches(batches: IndexedBatches) -> Logs:
        state = tuple([variable.value for variable in group] for group in groups)
        if is_compiled and not is_on_cpu:
            columns = tuple(_pad_rows(x, batches.row_capacity) for x in batches.columns)
            indices = _pad_rows(batches.indices, MAX_STEPS_PER_CALL)
            logs, state = run_loop(state, columns, indices, len(batches.indices))
        else:
            for indices in batches.indices:
                batch = tuple(jax.numpy.asarray(column[indices]) for column in batches.columns)
                logs, state = step_function(state, batch)
        for group, values in zip(groups, state, strict=True):
            assign_variables(group, values)
        return jax.block_until_ready(logs)

    return run_batches


def compile_function(function: TensorFunction) -> TensorFunction:
    return jax.jit(function)


def compile_method(model: keras.Model, method: TensorFunction) -> TensorFunction:
    variables, proxy = model.variables, weakref.proxy(model)

    @jax.jit
    def call_stateless(values: list[Tensor], inputs: TensorTree) -> Tensor:
        with keras.StatelessScope(list(zip(variables, values, strict=True))):
            return method(proxy, inputs)

    def call_padded(inputs: TensorTree) -> np.ndarray:
        row_count = len(jax.tree.leaves(inputs)[0])
        padded = jax.tree.map(lambda x: _pad_rows(x, 1 << (row_count - 1).bit_length()), inputs)
        return np.asarray(call_stateless([v.value for v in variables], padded))[:row_count]

    return call_padded


def find_indices(mask: Tensor) -> Tensor:
    # Repetition to a power of 4 limits the shapes, each of which XLA compiles separately.
    indices = np.flatnonzero(mask).astype(np.int32)
    return np.resize(
        indices, len(indices) and min(len(mask), 4 ** (((len(indices) - 1).bit_length() + 1) // 2))
    )


def run_dynamic_branch(
    condition: Tensor, if_true: Callable[[], Tensor], if_false: Callable[[], Tensor]
) -> Tensor:
    return if_true() if condition else if_false()


def run_dynamic_loop(
    condition: TensorFunction, body: TensorFunction, state: tuple[Tensor, ...]
) -> tuple[Tensor, ...]:
    while condition(*state):
        state = body(*state)
    return state


def run_sharded(
    strategy: Strategy | None, function: Callable[[Tensor], TensorTree], batch: np.ndarray
) -> TensorTree:
    return function(batch)


def compute_weight_gradients(
    variables: Variables, compute_losses: LossFunction, groups: Sequence[Variables]
) -> tuple[list[list[Tensor]], TensorTree]:
    # A nested scope inherits no values, and its updates must be returned as outputs.
    current_values = [(v, v.value) for v in variables]
    # `compute_losses` may update the other network.
    differentiated_ids = {id(variable) for group in groups for variable in group}
    updated_variables = [
        variable for variable, _ in current_values if id(variable) not in differentiated_ids
    ]

    def compute_group_loss(values: list[Tensor], index: int) -> tuple[Tensor, TensorTree]:
        mapping = [*current_values, *zip(groups[index], values, strict=True)]
        with keras.StatelessScope(mapping, collect_losses=True) as scope:
            losses, auxiliary = compute_losses()
        return losses[index], (auxiliary, [scope.get_current_value(v) for v in updated_variables])

    # XLA merges the forward passes that the groups share.
    results = [
        jax.grad(compute_group_loss, has_aux=True)([v.value for v in group], index)
        for index, group in enumerate(groups)
    ]
    auxiliary, values = results[0][1]
    assign_variables(updated_variables, values)
    return [gradients for gradients, _ in results], auxiliary


def apply_gradients(
    optimizer: keras.optimizers.Optimizer, gradients: list[Tensor], variables: Variables
) -> None:
    weights, state = optimizer.stateless_apply(
        [v.value for v in optimizer.variables], gradients, [v.value for v in variables]
    )
    assign_variables([*variables, *optimizer.variables], [*weights, *state])


def compute_input_gradient(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    return jax.grad(lambda x: function(x).sum())(inputs)


def get_batch_multiple(model: keras.Model) -> int:
    distribution = keras.distribution.distribution()
    return distribution.num_model_replicas if distribution else 1


def create_strategy(is_multi_worker: bool) -> None:
    if is_multi_worker:
        raise ValueError(
            "Multi-worker training requires KERAS_BACKEND=tensorflow. Set it, or unset TF_CONFIG."
        )
    if len(keras.distribution.list_devices()) > 1:
        keras.distribution.set_distribution(keras.distribution.DataParallel())


# Sharded JAX code is written for the global batch, as if on one device.
def get_strategy(model: keras.Model) -> Strategy | None:
    return None


def is_multi_worker(model: keras.Model) -> bool:
    return False


def get_replica_count(model: keras.Model) -> int:
    return 1


def get_active_replica_count() -> int:
    return 1


def get_replica_id() -> Tensor:
    return 0


def average_over_replicas(value: Tensor) -> Tensor:
    return value


def synchronize_statistics(networks: Sequence[keras.Model]) -> None:
    pass
