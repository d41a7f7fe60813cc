"""A tf.data pipeline over arrays that are not copied out of NumPy."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import overload

import numpy as np

from tf_discgan.backend.types import Dataset, Tensor, TensorTree
from tf_discgan.data import arrays
from tf_discgan.data.shuffling import Columns

# Each Python call fetches many batches, since it contends with the training loop for the GIL.
_MAX_FETCH_BATCHES, _FETCH_BYTES = 128, 2**22
# The cardinality of a pipeline that repeats indefinitely, as in tf.data.
INFINITE_CARDINALITY = -1


def create_pass_orders(row_count: int, seed: int | None) -> Callable[[int], np.ndarray]:
    """Returns a function from pass index to row order. `seed=None` disables shuffling."""

    @functools.lru_cache(maxsize=2)
    def get_order(pass_index: int) -> np.ndarray:
        if seed is None:
            return np.arange(row_count)
        return np.random.default_rng([seed, pass_index]).permutation(row_count)

    return get_order


@overload
def take_batch(columns: Columns, indices: np.ndarray | slice) -> Columns: ...
@overload
def take_batch(columns: np.ndarray, indices: np.ndarray | slice) -> np.ndarray: ...
def take_batch(columns: Columns | np.ndarray, indices: np.ndarray | slice) -> Columns | np.ndarray:
    """Indexes examples or (examples, labels), and casts examples to float32 unless uint8."""
    batch, *labels = (
        column[indices] for column in (columns if isinstance(columns, tuple) else (columns,))
    )
    batch = batch if batch.dtype == np.uint8 else batch.astype(np.float32, copy=False)
    return (batch, *labels) if isinstance(columns, tuple) else batch


def disable_autotune(dataset: Dataset) -> Dataset:
    """Autotuning can block an iterator's shutdown for a minute, so it stays on only if set."""
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = bool(dataset.options().autotune.enabled)
    return dataset.with_options(options)


def get_cardinality(dataset: Dataset) -> int:
    """Returns the element count of `dataset`; negative if it is infinite or unknown."""
    if arrays.is_dataset(dataset):
        return int(dataset.cardinality())
    return INFINITE_CARDINALITY if dataset.num_batches is None else dataset.num_batches


def iterate_elements(dataset: Dataset) -> Iterator[TensorTree]:
    """Yields one pass over a tf.data pipeline or a `PyDataset`."""
    if arrays.is_dataset(dataset):
        yield from dataset.as_numpy_iterator()
        return
    dataset.on_epoch_begin()
    batch_count = dataset.num_batches
    indices = itertools.count() if batch_count is None else range(batch_count)
    yield from (dataset[index] for index in indices)
    dataset.on_epoch_end()


def map_elements(dataset: Dataset, function: Callable[[TensorTree], TensorTree]) -> Dataset:
    """`dataset.map`, with each element as one argument, and without autotuning."""
    import tensorflow as tf

    @tf.autograph.experimental.do_not_convert
    def apply_function(*components: TensorTree) -> TensorTree:
        return function(components[0] if len(components) == 1 else components)

    return disable_autotune(dataset).map(apply_function)


def create_array_dataset(
    columns: Columns | np.ndarray,
    row_count: int,
    batch_size: int,
    get_pass_index: Callable[[], int],
    get_indices: Callable[[int, int, int], np.ndarray],
) -> Dataset:
    """Creates a dataset whose passes read the rows `get_indices(pass_index, start, stop)`."""
    # `Dataset.from_generator` is avoided: it reconfigures malloc, which slows the entire process.
    import tensorflow as tf

    example = take_batch(columns, np.arange(1))
    components = tf.nest.flatten(example)
    batch_bytes = batch_size * arrays.extract_examples(example).nbytes
    stride = batch_size * min(_MAX_FETCH_BATCHES, 1 + _FETCH_BYTES // batch_bytes)

    def read_rows(pass_index: int, start: int) -> list[np.ndarray]:
        indices = get_indices(int(pass_index), int(start), min(row_count, int(start) + stride))
        return tf.nest.flatten(take_batch(columns, indices))

    def fetch_rows(pass_index: Tensor, start: Tensor) -> TensorTree:
        values = tf.numpy_function(
            read_rows, [pass_index, start], [component.dtype for component in components]
        )
        for value, component in zip(values, components, strict=True):
            value.set_shape((None, *component.shape[1:]))
        return tf.nest.pack_sequence_as(example, values)

    def create_pass_dataset(_: Tensor) -> Dataset:
        pass_index = tf.numpy_function(lambda: np.int64(get_pass_index()), [], tf.int64)
        starts = tf.data.Dataset.range(0, row_count, stride)
        return starts.map(disable_autograph(lambda start: fetch_rows(pass_index, start)))

    disable_autograph = tf.autograph.experimental.do_not_convert
    dataset = tf.data.Dataset.range(1).flat_map(disable_autograph(create_pass_dataset))
    # A static batch size lets TensorFlow simplify the step.
    dataset = dataset.rebatch(batch_size, drop_remainder=row_count % batch_size == 0)
    dataset = dataset.apply(
        tf.data.experimental.assert_cardinality(math.ceil(row_count / batch_size))
    )
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    # A pass must not start before it is requested, since it may depend on the training step.
    options.experimental_warm_start = False
    return disable_autotune(dataset.prefetch(2).with_options(options))
