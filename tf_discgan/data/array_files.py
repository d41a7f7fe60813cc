"""Reads examples and labels from .npy and .npz files."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

_READ_ERRORS = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def is_array_file(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix in (".npy", ".npz") or file.read(6).startswith((b"\x93NUMPY", b"PK"))


def is_statistics_file(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return {"header.npy", "scatter.npy"} <= set(archive.namelist())


def get_labels_path(path: Path) -> Path:
    """Returns the path of the label file: samples.labels.npy for samples.npy."""
    return path.with_suffix(".labels.npy")


def _select_key(path: Path, keys: list[str], split: str | None) -> str:
    candidates = ["x_train", "train", "images", "x"] if split is None else [split, f"x_{split}"]
    if split is None and len(keys) == 1:
        return keys[0]
    for key in candidates:
        if key in keys:
            return key
    raise ValueError(
        f"`split` must name the array of examples in {path}, one of {keys}. "
        f"Received: split={split!r}"
    )


def read_array_file(
    path: Path, split: str | None
) -> tuple[np.ndarray, Callable[[], np.ndarray | None]]:
    """Returns the unvalidated examples, and a function that reads their labels."""
    error_message = (
        f"{path} is not a valid .npy or .npz file of numbers. Pass a file written by `numpy.save` "
        "or a directory of images; extract other archives first."
    )
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    except _READ_ERRORS as error:
        raise ValueError(error_message) from error
    if isinstance(loaded, np.ndarray):
        if split is not None:
            raise ValueError(f"{path} has no splits. Omit `split`. Received: split={split!r}")
        labels_path = get_labels_path(path)
        return (
            loaded,
            lambda: read_array_file(labels_path, None)[0] if labels_path.exists() else None,
        )
    if not all(name.endswith(".npy") for name in loaded.zip.namelist()):
        raise ValueError(error_message)
    if is_statistics_file(path):
        raise ValueError(
            f"{path} contains statistics, which only `evaluate` accepts. Pass examples."
        )
    key = _select_key(path, loaded.files, split)
    label_keys = [f"y{key[1:]}"] if key.startswith("x_") else [f"y_{key}", "labels", "y"]
    try:
        return loaded[key], lambda: next((loaded[k] for k in label_keys if k in loaded), None)
    except _READ_ERRORS as error:
        raise ValueError(error_message) from error
