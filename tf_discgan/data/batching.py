"""Provides the batches of multiple consecutive steps in one call."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from tf_discgan.backend import backend
from tf_discgan.backend.types import IndexedBatches
from tf_discgan.data import pipelines
from tf_discgan.data.shuffling import Columns

# Arrays up to this size stay in device memory. On a CPU that is a second copy, with little speedup.
MAX_ACCELERATOR_BYTES, MAX_CPU_BYTES = 2**30, 2**24
# The maximum total size of the batches that one call copies from the host.
MAX_TRANSFER_BYTES = 2**24
_MAX_TRANSFER_STEPS = 256


class Batches(Protocol):
    # For the progress bar. It may be an estimate for a pipeline.
    steps_per_pass: int | None

    def has_at_most_rows(self, row_count: int) -> bool: ...

    def begin_epoch(self, is_one_pass: bool) -> None:
        """Starts a new pass if `is_one_pass`; otherwise continues from the current position."""

    def take_batches(self, max_count: int) -> IndexedBatches | None:
        """Returns 1 to `max_count` batches of equal size, or None at the end of the data."""


def get_transfer_step_count(batch_bytes: int) -> int:
    return min(_MAX_TRANSFER_STEPS, max(1, MAX_TRANSFER_BYTES // batch_bytes))


def create_sequential_batches(columns: Columns, batch_size: int) -> IndexedBatches:
    indices = np.arange(len(columns[0]), dtype=np.int32).reshape(-1, batch_size)
    capacity = batch_size * get_transfer_step_count(columns[0][:batch_size].nbytes)
    return IndexedBatches(columns, indices, capacity)


class ArrayBatches:
    """Splits an infinite sequence of shuffled passes over `columns` into batches."""

    # A batch depends only on `seed` and the step, so a resumed run reads the same data. The last
    # batch of a pass is completed from the next pass. `seed=None` disables shuffling.

    def __init__(
        self,
        columns: Columns,
        batch_size: int,
        seed: int | None,
        get_first_step: Callable[[], int] = lambda: 0,
    ) -> None:
        self._row_count, self._batch_size = len(columns[0]), batch_size
        self.steps_per_pass: int | None = math.ceil(self._row_count / batch_size)
        self._get_order = pipelines.create_pass_orders(self._row_count, seed)
        self._get_first_step, self._next_step = get_first_step, 0
        example = pipelines.take_batch(columns[0], slice(1))
        self._transfer_step_count = get_transfer_step_count(example.nbytes * batch_size)
        max_bytes = MAX_ACCELERATOR_BYTES if backend.has_accelerator() else MAX_CPU_BYTES
        self.is_on_device = (
            example.nbytes * self._row_count <= max_bytes and backend.can_index_on_device(example)
        )
        if self.is_on_device:
            columns = tuple(map(backend.copy_to_device, pipelines.take_batch(columns, slice(None))))
        self._columns = columns

    def has_at_most_rows(self, row_count: int) -> bool:
        return self._row_count <= row_count

    def begin_epoch(self, is_one_pass: bool) -> None:
        self._next_step = self._get_first_step()
        pass_end = self._next_step + math.ceil(self._row_count / self._batch_size)
        self._end_step = pass_end if is_one_pass else math.inf

    def _take_indices(self, step_count: int) -> np.ndarray:
        first_pass, offset = divmod(self._next_step * self._batch_size, self._row_count)
        self._next_step += step_count
        stop = offset + step_count * self._batch_size
        orders = [
            self._get_order(first_pass + index)[max(0, offset - start) : stop - start]
            for index, start in enumerate(range(0, stop, self._row_count))
        ]
        return np.concatenate(orders, dtype=np.int32).reshape(step_count, self._batch_size)

    def take_batches(self, max_count: int) -> IndexedBatches | None:
        max_count = int(min(max_count, self._end_step - self._next_step))
        if not max_count:
            return None
        if self.is_on_device:
            return IndexedBatches(self._columns, self._take_indices(max_count), self._row_count)
        indices = self._take_indices(min(max_count, self._transfer_step_count))
        columns = pipelines.take_batch(self._columns, indices.ravel())
        return create_sequential_batches(columns, self._batch_size)
