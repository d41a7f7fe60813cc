"""Shuffles and rebatches a stream of NumPy batches, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

# Examples, and their labels if they have any.
type Columns = tuple[np.ndarray, ...]

# The first step waits until the buffer is full, so its row count is bounded too.
MAX_BUFFER_BYTES, MAX_BUFFER_ROWS = 2**30, 2**16
_FLUSH_BATCH_ROWS = 1024


def concatenate_batches(batches: Sequence[Columns]) -> Columns:
    if len(batches) == 1:
        return batches[0]
    return tuple(map(np.concatenate, zip(*batches, strict=True)))


def rebatch_rows(batches: Iterable[Columns], batch_size: int) -> Iterator[Columns]:
    """Yields batches of `batch_size` rows. Only the last may be smaller."""
    pending: list[Columns] = []
    pending_count = 0
    for batch in batches:
        pending.append(batch)
        pending_count += len(batch[0])
        if pending_count >= batch_size:
            concatenated = concatenate_batches(pending)
            full_count, pending_count = pending_count, pending_count % batch_size
            full_count -= pending_count
            for start in range(0, full_count, batch_size):
                yield tuple(column[start : start + batch_size] for column in concatenated)
            pending = (
                [tuple(column[full_count:] for column in concatenated)] if pending_count else []
            )
    if pending:
        yield concatenate_batches(pending)


def shuffle_rows(batches: Iterable[Columns], rng: np.random.Generator) -> Iterator[Columns]:
    """Shuffles uniformly if the stream fits in the buffer; otherwise new rows evict random ones."""
    buffer: Columns = ()
    row_count = 0
    for batch in batches:
        if not buffer:
            capacity = max(1, min(MAX_BUFFER_ROWS, MAX_BUFFER_BYTES // batch[0][0].nbytes))
            buffer = tuple(np.empty((capacity, *x.shape[1:]), x.dtype) for x in batch)
        stored_count = min(len(batch[0]), capacity - row_count)
        for buffer_column, column in zip(buffer, batch, strict=True):
            buffer_column[row_count : row_count + stored_count] = column[:stored_count]
        row_count += stored_count
        for start in range(stored_count, len(batch[0]), capacity):
            incoming = [column[start : start + capacity] for column in batch]
            indices = rng.choice(capacity, len(incoming[0]), replace=False)
            yield tuple(buffer_column[indices] for buffer_column in buffer)
            for buffer_column, column in zip(buffer, incoming, strict=True):
                buffer_column[indices] = column
    order = rng.permutation(row_count)
    for start in range(0, row_count, _FLUSH_BATCH_ROWS):
        yield tuple(
            buffer_column[order[start : start + _FLUSH_BATCH_ROWS]] for buffer_column in buffer
        )
