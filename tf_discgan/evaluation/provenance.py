"""Detects overlap between the real images of a score and a run's training data."""

import contextlib
import hashlib
import json
from pathlib import Path

import numpy as np

from tf_discgan.data.arrays import convert_to_uint8

HASHES_FILENAME = "data_hashes.npy"


def compute_digest(*arrays: np.ndarray) -> str:
    hasher = hashlib.sha256()
    for array in arrays:
        for chunk in np.array_split(np.atleast_1d(array), 1 + array.nbytes // 2**24):
            hasher.update(chunk.tobytes())
    return hasher.hexdigest()[:12]


def describe_data(images: np.ndarray, labels: np.ndarray) -> str:
    """Returns the value of `data` in run.json."""
    return f"{len(images)} images with SHA-256 {compute_digest(images, labels)}"


def hash_images(images: np.ndarray) -> np.ndarray:
    hashes = (hashlib.sha256(convert_to_uint8(image).tobytes()).digest()[:8] for image in images)
    return np.frombuffer(b"".join(hashes), "<u8")


def find_run_directory(model_path: Path | None) -> Path | None:
    """Finds the run of `model_path`: the path itself, its parent or its grandparent."""
    path = model_path.expanduser().absolute() if model_path else None
    candidates = [path, *path.parents[:2]] if path else []
    return next((directory for directory in candidates if (directory / "run.json").is_file()), None)


def _count_training_images(run_directory: Path, images: np.ndarray, labels: np.ndarray) -> int:
    """Counts the `images` in the training data. Without hashes, only the full set matches."""
    with contextlib.suppress(OSError, ValueError, EOFError):
        return int(np.isin(hash_images(images), np.load(run_directory / HASHES_FILENAME)).sum())
    with contextlib.suppress(OSError, ValueError, KeyError):
        description = json.loads((run_directory / "run.json").read_bytes())["data"]
        return len(images) * (description == describe_data(convert_to_uint8(images), labels))
    return 0


def describe_training_overlap(
    run_directory: Path | None, images: np.ndarray, labels: np.ndarray
) -> dict[str, str]:
    """Returns an entry for `Scores.notes` if the run was trained on any of `images`."""
    if run_directory and (count := _count_training_images(run_directory, images, labels)):
        overlap = f"{count:,} of the {len(images):,} real images are the run's training data"
        return {"real_count": f"{overlap}, so the scores are not held out"}
    return {}
