"""Class labels: integers that index a list of class names."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tf_discgan.backend.types import Dataset, Tensor, TensorTree
from tf_discgan.data import lineage, storage
from tf_discgan.utils.arguments import check_choice, check_integer

MAX_CLASSES = 100_000
MISSING_LABELS_MESSAGE = (
    "This model is conditional, so the data needs labels. Pass `fit(x, y)`, a dataset of "
    "(example, label) pairs, or `load_images(source, labels=True)`."
)
LABEL_OUT_OF_RANGE_MESSAGE = (
    "A label is not among the classes of the model. Number the classes from 0."
)
# The label that TFDS assigns to an example without a class.
_UNLABELLED = -1
_logger = logging.getLogger("tf_discgan")


class Labelled(NamedTuple):
    """Images with class labels, as `read_labelled_images` returns them and `GAN.fit` accepts them.

    Args:
        images: An array of shape (count, height, width, channels).
        labels: An integer array of shape (count,), with indices into `class_names`.
        class_names: The name of each class. `GAN.fit` matches them to the model's by name.

    Example:
        data = dg.Labelled(np.zeros((3, 8, 8, 1), "uint8"), np.array([0, 1, 0]), ["cat", "dog"])
        dataset = dg.load_images(data, labels=True)
    """

    images: np.ndarray
    labels: np.ndarray
    class_names: list[str]


def validate_class_names(classes: int | Sequence[str]) -> list[str]:
    """Returns default names for a class count, or the validated names."""
    if not isinstance(classes, (Sequence, np.ndarray)):
        return [str(index) for index in range(check_integer("classes", classes, 0, MAX_CLASSES))]
    names = [str(name) for name in classes]
    if isinstance(classes, str) or len(set(names)) != len(names):
        raise ValueError(
            f"`class_names` must be a list of distinct names. Received: class_names={classes!r}"
        )
    return names


def align_class_names(model_names: Sequence[str], data_names: Sequence[str]) -> list[str]:
    """Shared names keep their index. New names replace the unused ones, and then follow them."""
    new_names = (name for name in data_names if name not in model_names)
    aligned = [name if name in data_names else next(new_names, name) for name in model_names]
    return [*aligned, *new_names]


def _convert_to_label_vector(labels: ArrayLike, count: int) -> np.ndarray:
    values = np.atleast_1d(labels)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    if values.shape != (count,):
        raise ValueError(
            f"`labels` must have one label for each of {count} examples, as an index, a name or a "
            f"one-hot row. Received: labels.shape={values.shape}"
        )
    if values.dtype.kind in "OSU":
        return np.array([x.decode() if isinstance(x, bytes) else str(x) for x in values.tolist()])
    if not (np.isfinite(values).all() and (values == np.floor(values)).all()):
        raise ValueError(
            "`labels` must be integers, class names or one-hot rows. Received: non-integer "
            f"values of dtype {values.dtype}"
        )
    return values.astype(np.int64)


def check_known_classes(data_class_names: Sequence[str], class_names: Sequence[str]) -> None:
    if not set(data_class_names) <= set(class_names):
        raise ValueError(
            f"The data's classes are {list(data_class_names)[:20]}, but the model's are "
            f"{list(class_names)[:20]}. Rename the classes to match, or build the model with "
            "the data's `class_names`."
        )


def match_pipeline_classes(dataset: Dataset, class_names: Sequence[str]) -> Sequence[str]:
    """Returns the names that `dataset`'s labels index; empty if unknown or `class_names`."""
    sources = list(lineage.find_class_names(dataset))
    if all(names in (None, list(class_names)) for names, _ in sources):
        return ()
    names = sources[0][0]
    if names is None or any(source != (names, True) for source in sources):
        raise ValueError(
            f"The data's classes are {[names for names, _ in sources]}, the model's are "
            f"{list(class_names)}, and the pipeline changes or combines the labels. Set "
            "`dataset.class_names` on the final dataset to the names that its labels index."
        )
    check_known_classes(names, class_names)
    return names


def validate_labels(
    labels: ArrayLike | None,
    class_names: Sequence[str],
    count: int,
    data_class_names: Sequence[str] = (),
) -> np.ndarray:
    """Converts indices, names or one-hot rows to int32 indices into `class_names`."""
    if labels is None:
        raise ValueError(MISSING_LABELS_MESSAGE)
    if len(data_class_names):  # `labels` index these, and the classes are matched by name.
        indices = validate_labels(labels, data_class_names, count)
        labels = np.array(data_class_names)[indices]
        check_known_classes(np.unique(labels).tolist(), class_names)
    column_count = np.shape(labels)[1] if np.ndim(labels) == 2 else 1
    if column_count not in (1, len(class_names)):
        raise ValueError(
            f"One-hot `labels` must have {len(class_names)} columns, one per class. "
            f"Received: labels.shape={np.shape(labels)}"
        )
    values = _convert_to_label_vector(labels, count)
    if values.dtype.kind == "U":
        names, name_indices = np.unique(values, return_inverse=True)
        index_by_name = {name: index for index, name in enumerate(class_names)}
        for name in names.tolist():
            check_choice("class", name, index_by_name)
        values = np.array([index_by_name[name] for name in names])[name_indices]
    elif not 0 <= values.min() <= values.max() < len(class_names):
        raise ValueError(
            f"{LABEL_OUT_OF_RANGE_MESSAGE} Filter out unlabelled examples, which TFDS labels -1. "
            f"Received: labels in [{values.min()}, {values.max()}] for {len(class_names)} classes"
        )
    return values.astype(np.int32)


def create_labelled(
    images: np.ndarray, labels: ArrayLike, class_names: Sequence[str] = ()
) -> Labelled:
    """Infers `class_names` if empty: integer labels keep their values, and names are sorted."""
    values = _convert_to_label_vector(labels, len(images))
    if values.dtype.kind != "U" and not (has_label := values != _UNLABELLED).all():
        if not has_label.any():
            raise ValueError("The source has no labels: all are -1. Pass a labelled `split`.")
        _logger.warning("Skipped %d unlabelled examples of %d.", (~has_label).sum(), len(values))
        images = storage.stack_examples(images[index] for index in np.flatnonzero(has_label))
        values = values[has_label]
    if len(class_names):
        names = validate_class_names(class_names)
    elif values.dtype.kind == "U":
        names = np.unique(values).tolist()
        if all(name.isdecimal() for name in names):
            names.sort(key=int)
    else:
        names = validate_class_names(max(1, int(values.max()) + 1))
    return Labelled(images, validate_labels(values, names, len(images)), names)


def extract_labels(element: TensorTree) -> Tensor:
    """Returns the labels of a dataset element, which may be an (x, y) pair or a TFDS dictionary."""
    if isinstance(element, dict) and "label" in element:
        return element["label"]
    if isinstance(element, (tuple, list)) and len(element) > 1:
        return element[1]
    raise ValueError(MISSING_LABELS_MESSAGE)
