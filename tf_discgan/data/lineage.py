"""Recovers the attributes of a tf.data pipeline from its input datasets.

Each transformation returns a new object, without the attributes of its input.
"""

from collections.abc import Iterator

from tf_discgan.backend.keras_compat import get_input_datasets, preserves_last_component
from tf_discgan.backend.types import Dataset


def find_class_names(dataset: Dataset) -> Iterator[tuple[list[str] | None, bool]]:
    """Yields each source's class names, and whether `dataset` has its labels unchanged."""
    names, inputs = getattr(dataset, "class_names", None), get_input_datasets(dataset)
    if names is not None or not inputs:
        yield None if names is None else list(map(str, names)), True
        return
    for parent in inputs:
        for parent_names, is_unchanged in find_class_names(parent):
            is_unchanged = bool(parent_names) and is_unchanged and preserves_last_component(dataset)
            yield parent_names, is_unchanged


def is_fully_shuffled(dataset: Dataset) -> bool:
    """Whether the pipeline's only source is `load_images` with `shuffle=True`."""
    if hasattr(dataset, "is_shuffled"):
        return dataset.is_shuffled
    inputs = get_input_datasets(dataset)
    return len(inputs) == 1 and is_fully_shuffled(inputs[0])
