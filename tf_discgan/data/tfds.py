"""Reads a TensorFlow Datasets split into an array."""

import itertools

import numpy as np

from tf_discgan.backend.types import TensorTree
from tf_discgan.data import arrays, decoding, storage
from tf_discgan.data.validation import ValueRange, validate_examples

_SHAPE_PROBE_COUNT = 100


def read_tfds(
    name: str, split: str, target: storage.TargetShape, value_range: ValueRange | None
) -> tuple[np.ndarray, list[int], list[str]]:
    """Returns the images, and the labels and class names if the dataset has a `label`."""
    import tensorflow_datasets as tfds

    if name.split("/")[0].split(":")[0] not in tfds.list_builders(with_community_datasets=False):
        raise FileNotFoundError(
            "`source` is not a file, a directory or a TFDS dataset. Check the path or the name. "
            f"Received: source={name!r}"
        )
    try:
        builder = tfds.builder(name)
        builder.download_and_prepare()
    except Exception as error:  # The type varies by builder: quotas, checksums, manual downloads.
        raise OSError(
            f"TFDS could not prepare {name!r} ({type(error).__name__}: {error}). Download the "
            "images manually and pass their directory instead."
        ) from error
    features = builder.info.features
    label_feature = features["label"] if "label" in features else None
    labels: list[int] = []

    def extract_image(element: TensorTree) -> np.ndarray:
        if isinstance(label_feature, tfds.features.ClassLabel):
            labels.append(int(element["label"]))
        return validate_examples(arrays.extract_examples(element)[None], None, value_range)[0]

    images = map(extract_image, tfds.as_numpy(builder.as_dataset(split=split)))
    probed_images = list(itertools.islice(images, _SHAPE_PROBE_COUNT))
    if not probed_images:
        raise ValueError(f"`split` selects no examples of {name!r}. Received: split={split!r}")
    shape = target.resolve([image.shape for image in probed_images])
    pixels = storage.stack_examples(
        decoding.conform_array(arrays.convert_to_uint8(image), shape)
        for image in itertools.chain(probed_images, images)
    )
    return pixels, labels, getattr(label_feature, "names", [])
