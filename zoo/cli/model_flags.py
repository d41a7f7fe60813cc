"""The model and output flags that several commands share."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import tf_discgan as dg
from tf_discgan.data.arrays import is_image
from tf_discgan.data.labels import validate_labels
from tf_discgan.data.loading import conform_images, read_source
from tf_discgan.data.storage import TargetShape
from tf_discgan.models.base import GenerativeModel
from tf_discgan.utils.files import lock_output
from zoo import pretrained
from zoo.runs.directory import Run


def resolve_model_source(source: str, checkpoint: str) -> str:
    """Resolves a preset's name, and selects a run's "last" or "best" `checkpoint`."""
    source = pretrained.resolve_source(source)
    if checkpoint == "last":
        return source
    if not Run(source).read_settings():
        raise ValueError(f"--checkpoint=best requires a run directory. Received: {source}")
    return str(Run(source).get_best_checkpoint())


def load_model_from_flags(flags: argparse.Namespace, compile: bool = False) -> GenerativeModel:
    source = resolve_model_source(flags.model, flags.checkpoint)
    return dg.load_model(source, flags.output_range, compile=compile, trust=flags.trust)


@contextlib.contextmanager
def claim_output_file(flags: argparse.Namespace, suffixes: Sequence[str]) -> Iterator[Path]:
    """Locks --out, and checks its suffix and --overwrite before any work is done."""
    path = Path(flags.out).expanduser()
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"--out must end with {' or '.join(suffixes)}. Received: --out={path}")
    with lock_output(path):
        if path.exists() and not flags.overwrite:
            raise FileExistsError(f"{path} exists. Choose another --out, or pass --overwrite.")
        yield path


def load_image_model(flags: argparse.Namespace) -> GenerativeModel:
    model = load_model_from_flags(flags)
    if not is_image(model.example_shape):
        raise ValueError(f"--model must generate images. Received: --model={flags.model}")
    return model


def read_model_data(
    model: GenerativeModel,
    source: str,
    split: str | None,
    flags: argparse.Namespace,
    use_labels: bool = True,
) -> dg.Labelled:
    """Reads images at the model's shape, with labels if both it and the data have classes."""
    shape = model.example_shape
    data = read_source(source, TargetShape(shape[:2], shape[2]), split, flags.value_range)
    if not (use_labels and model.class_names) or data.read_labels() is None:
        return dg.Labelled(conform_images(data.examples, shape[:2], shape[2]), np.empty(0), [])
    images, labels, names = data.to_labelled()
    labels = validate_labels(labels, model.class_names, len(images), names)
    return dg.Labelled(conform_images(images, shape[:2], shape[2]), labels, list(model.class_names))
