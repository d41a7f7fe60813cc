"""Converts a tf.data pipeline or a `PyDataset` to validated, shuffled, full batches."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tf_discgan.backend.types import Dataset, IndexedBatches, Shape, Tensor, TensorTree
from tf_discgan.data import arrays, labels, lineage, pipelines, validation
from tf_discgan.data.batching import create_sequential_batches, get_transfer_step_count
from tf_discgan.data.shuffling import Columns, concatenate_batches, rebatch_rows, shuffle_rows

# A float pipeline with no dark pixel in this many images is assumed not to be in [-1, 1].
_RANGE_PROBE_ROWS = 2048


class ValidatedPipeline:
    """Yields validated batches. An unbatched pipeline is batched by `default_batch_size`."""

    def __init__(
        self,
        dataset: Dataset,
        shape: Shape,
        class_names: Sequence[str],
        default_batch_size: int,
        value_range: validation.ValueRange | None,
    ) -> None:
        self._shape, self._class_names = shape, class_names
        self._data_class_names = (
            labels.match_pipeline_classes(dataset, class_names) if class_names else ()
        )
        self.is_shuffled = lineage.is_fully_shuffled(dataset)
        if arrays.is_dataset(dataset):
            dataset = pipelines.map_elements(dataset, self._select_columns)
        element = next(pipelines.iterate_elements(dataset), None)
        if element is None:
            raise ValueError(
                "The dataset is empty. Check its source, filters and `drop_remainder`."
            )
        examples = self._select_columns(element)[0]
        first_batch = validation.validate_element(examples, shape)
        self.batch_size = len(first_batch)
        if arrays.is_dataset(dataset):
            if arrays.matches_shape(np.shape(examples), shape):
                dataset, self.batch_size = dataset.batch(default_batch_size), default_batch_size
            # The next call's batches load while this call's steps run.
            dataset = dataset.prefetch(
                get_transfer_step_count(first_batch[0].nbytes * self.batch_size)
            )
        self._dataset = dataset
        self.batch_count = pipelines.get_cardinality(dataset)
        if value_range is None and first_batch.dtype.kind == "f" and arrays.is_image(shape):
            self._check_default_range()
            value_range = validation.SIGNED_RANGE
        self._value_range = value_range

    def _select_columns(self, element: TensorTree) -> tuple[Tensor, ...]:
        examples = arrays.extract_examples(element)
        return (examples, labels.extract_labels(element)) if self._class_names else (examples,)

    def _iterate_unchecked(self) -> Iterator[tuple[np.ndarray, ...]]:
        return map(self._select_columns, pipelines.iterate_elements(self._dataset))

    def _check_default_range(self) -> None:
        """Reads batches until it finds a dark pixel, since a single batch may be bright."""
        minimum, maximum, row_count = math.inf, -math.inf, 0
        for examples, *_ in self._iterate_unchecked():
            low, high = validation.compute_extrema(
                validation.validate_element(examples, self._shape)
            )
            minimum, maximum = min(minimum, low), max(maximum, high)
            row_count += len(examples)
            if minimum < -0.5 or row_count >= _RANGE_PROBE_ROWS:
                break
        validation.check_signed_range(minimum, maximum)

    def __iter__(self) -> Iterator[Columns]:
        for examples, *label_columns in self._iterate_unchecked():
            examples = validation.validate_element(examples, self._shape)
            examples = validation.validate_examples(examples, self._shape, self._value_range)
            indices = (
                labels.validate_labels(y, self._class_names, len(examples), self._data_class_names)
                for y in label_columns
            )
            yield pipelines.take_batch((examples, *indices), slice(None))


class PipelineBatches:
    """Concatenates `batches_per_step` batches per step; pads a partial step from the previous."""

    # `batch_size` rebatches the pipeline. With a `seed`, each pass is shuffled in an order that
    # depends on `seed` and `get_first_step()`.

    def __init__(
        self,
        pipeline: ValidatedPipeline,
        batch_size: int | None,
        batches_per_step: int,
        replica_count: int,
        seed: int | None,
        get_first_step: Callable[[], int],
    ) -> None:
        self._pipeline, self._get_first_step = pipeline, get_first_step
        self._seed = None if pipeline.is_shuffled else seed
        self._step_size = (batch_size or pipeline.batch_size) * batches_per_step
        self._size_multiple = batches_per_step * replica_count
        is_step_count_known = pipeline.batch_count > 0 and batch_size in (None, pipeline.batch_size)
        self.steps_per_pass = (
            -(-pipeline.batch_count // batches_per_step) if is_step_count_known else None
        )
        self._iterator: Iterator[Columns] = iter(())
        self._pending_step: Columns | None = None

    def _iterate_steps(self) -> Iterator[Columns]:
        batches = iter(self._pipeline)
        if self._seed is not None:
            rng = np.random.default_rng([self._seed, self._get_first_step()])
            batches = shuffle_rows(batches, rng)
        size = math.ceil(self._step_size / self._size_multiple) * self._size_multiple
        previous_batches: list[Columns] = []
        for batch in rebatch_rows(batches, size):
            if len(batch[0]) < size:
                available_rows = concatenate_batches([batch, *previous_batches])
                batch = pipelines.take_batch(
                    available_rows, np.arange(size) % len(available_rows[0])
                )
            yield batch
            previous_batches = [batch]

    def has_at_most_rows(self, row_count: int) -> bool:
        if self._pipeline.batch_count == pipelines.INFINITE_CARDINALITY:
            return False
        counts = itertools.accumulate(len(batch[0]) for batch in self._pipeline)
        return all(count <= row_count for count in counts)

    def _peek_step(self) -> Columns | None:
        self._pending_step = self._pending_step or next(self._iterator, None)
        return self._pending_step

    def begin_epoch(self, is_one_pass: bool) -> None:
        if is_one_pass or self._peek_step() is None:
            self._iterator, self._pending_step = self._iterate_steps(), None

    def take_batches(self, max_count: int) -> IndexedBatches | None:
        if (first_step := self._peek_step()) is None:
            return None
        step_count = min(max_count, get_transfer_step_count(first_step[0].nbytes))
        steps = [first_step, *itertools.islice(self._iterator, step_count - 1)]
        self._pending_step = None
        return create_sequential_batches(concatenate_batches(steps), len(first_step[0]))
