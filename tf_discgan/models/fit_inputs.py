"""Converts the data arguments of `fit` and `evaluate` to validated batches."""

import math
from collections.abc import Callable

from numpy.typing import ArrayLike

from tf_discgan.backend import backend
from tf_discgan.backend.types import Dataset, Tensor
from tf_discgan.data import arrays
from tf_discgan.data.batching import ArrayBatches, Batches
from tf_discgan.data.labels import Labelled, validate_labels
from tf_discgan.data.pipeline_batches import PipelineBatches, ValidatedPipeline
from tf_discgan.data.validation import ValueRange, check_value_range, validate_examples
from tf_discgan.models.base import GenerativeModel
from tf_discgan.utils.arguments import MAX_BATCH_SIZE, check_integer

# An array, a pipeline, (examples, labels), or a `Labelled`.
type FitData = ArrayLike | Dataset | tuple[ArrayLike, ...] | Labelled

# The maximum value count of one step's real examples: 4 GiB in float32, excluding feature maps.
MAX_STEP_VALUES = 2**30


def _unpack_data(x: FitData, y: ArrayLike | None) -> tuple[Tensor, Tensor | None, list[str]]:
    """Returns the examples, their labels, and the class names that those index, if known."""
    if isinstance(x, Labelled):
        return x
    if isinstance(x, tuple):
        return x[0], x[1] if len(x) > 1 else y, []
    return x, y, []


def split_validation_data(
    x: FitData, y: ArrayLike | None, fraction: float
) -> tuple[Labelled, Labelled]:
    """Splits off the last `fraction` of the examples for validation, as Keras does."""
    if arrays.is_pipeline(x):
        raise ValueError(
            "`validation_split` requires `x` to be an array. Pass `validation_data` instead. "
            f"Received: type(x)={type(x).__name__}"
        )
    examples, labels, class_names = _unpack_data(x, y)
    training_count = len(examples) - math.ceil(len(examples) * fraction)
    if not 0 < training_count < len(examples):
        raise ValueError(
            f"`validation_split` leaves {training_count} of {len(examples)} examples for "
            "training, but both subsets must be non-empty. "
            f"Received: validation_split={fraction}"
        )
    training_data, validation_data = (
        Labelled(examples[rows], None if labels is None else labels[rows], class_names)  # type: ignore[arg-type]
        for rows in (slice(training_count), slice(training_count, None))
    )
    return training_data, validation_data


def create_batches(
    model: GenerativeModel,
    x: FitData,
    y: ArrayLike | None,
    value_range: ValueRange | None,
    batch_size: int | None,
    default_batch_size: int,
    batches_per_step: int = 1,
    seed: int | None = None,
    get_first_step: Callable[[], int] = lambda: 0,
) -> Batches:
    """`batch_size` overrides a pipeline's batch size. `seed=None` disables shuffling."""
    shape, class_names = model.example_shape, model.class_names
    replica_count, value_range = backend.get_batch_multiple(model), check_value_range(value_range)
    size = default_batch_size if batch_size is None else batch_size
    check_integer("batch_size", size, maximum=MAX_BATCH_SIZE)
    if size * batches_per_step * math.prod(shape) > MAX_STEP_VALUES:
        raise ValueError(
            f"{batches_per_step} batches of {size} examples of shape {shape} exceed the limit of "
            f"{MAX_STEP_VALUES:,} values per step. Reduce `batch_size` or `discriminator_steps`. "
            f"Received: batch_size={size}"
        )
    if arrays.is_pipeline(x):
        pipeline = ValidatedPipeline(x, shape, class_names, size, value_range)
        return PipelineBatches(
            pipeline, batch_size, batches_per_step, replica_count, seed, get_first_step
        )
    examples, labels, data_class_names = _unpack_data(x, y)
    columns = [validate_examples(examples, shape, value_range)]
    if class_names:
        columns.append(validate_labels(labels, class_names, len(columns[0]), data_class_names))
    size = math.ceil(size / replica_count) * replica_count * batches_per_step
    return ArrayBatches(tuple(columns), size, seed, get_first_step)
