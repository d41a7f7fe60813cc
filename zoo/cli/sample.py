"""`discgan sample`."""

import argparse
import contextlib
import itertools
import math
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

import tf_discgan as dg
from tf_discgan.backend.types import Shape
from tf_discgan.data.array_files import get_labels_path
from tf_discgan.data.arrays import convert_to_uint8, is_image
from tf_discgan.data.grids import READABLE_CELL_SIZE, convert_to_image
from tf_discgan.models.base import GenerativeModel
from tf_discgan.utils.arguments import check_integer
from tf_discgan.utils.files import lock_output, write_atomically
from tf_discgan.utils.plotting import save_image
from zoo.cli.model_flags import load_model_from_flags

_MAX_GRID_PIXELS, _MAX_ENLARGED_COUNT = 2**26, 1024
_GRID_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


def _write_array(
    path: Path, examples: Iterator[np.ndarray], count: int, shape: Shape, labels: np.ndarray | None
) -> None:
    dtype = np.uint8 if is_image(shape) else np.float32
    with contextlib.ExitStack() as stack:  # Neither file is replaced until both are written.
        if labels is not None:
            np.save(stack.enter_context(write_atomically(get_labels_path(path))), labels)
        file = stack.enter_context(stack.enter_context(write_atomically(path)).open("wb"))
        # A memory map would crash on a full disk, whereas `write` raises OSError.
        header = np.lib.format.header_data_from_array_1_0(
            np.broadcast_to(dtype(0), (count, *shape))
        )
        np.lib.format.write_array_header_1_0(file, header)
        for example in examples:
            file.write(example.tobytes())
    if labels is None:
        get_labels_path(path).unlink(missing_ok=True)  # Remove stale labels.


def _escape_class_name(class_name: str) -> str:
    """Percent-encodes `class_name`, which is untrusted input, to prevent path traversal."""
    return (
        re.sub(r'^\.|[\x00-\x1f/\\:*?"<>|]', lambda match: f"%{ord(match[0]):02X}", class_name)
        or "%"
    )


def _write_directory(
    output_directory: Path, images: Iterator[np.ndarray], count: int, labels: np.ndarray | None
) -> None:
    if output_directory.exists() and any(
        not path.name.endswith(".lock") for path in output_directory.iterdir()
    ):
        raise FileExistsError(f"{output_directory} is not empty. Choose a new directory for --out.")
    created_paths: set[Path] = set() if output_directory.exists() else {output_directory}
    try:
        for index, image in enumerate(tqdm(images, total=count, disable=None)):
            class_directory = (
                output_directory
                if labels is None
                else output_directory / _escape_class_name(labels[index])
            )
            class_directory.mkdir(parents=True, exist_ok=True)
            path = class_directory / f"{index:0{len(str(count))}}.png"
            created_paths.add(path if labels is None else class_directory)
            convert_to_image(image).save(path)
    except BaseException:  # A partial set of samples would be scored as if it were complete.
        for path in created_paths:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        raise


def _select_labels(flags: argparse.Namespace, model: GenerativeModel) -> np.ndarray | None:
    """Returns equal blocks of the --label classes, or samples the training class distribution."""
    if flags.label:
        return np.array(flags.label)[np.arange(flags.count) * len(flags.label) // flags.count]
    if not model.class_names:
        return None
    class_indices = np.asarray(
        model.sample_class_indices(flags.count, check_integer("--seed", flags.seed, minimum=0))
    )
    return np.array(model.class_names)[class_indices]


def run_command(flags: argparse.Namespace) -> None:
    with lock_output(Path(flags.out)):
        _write_samples(flags)


def _write_samples(flags: argparse.Namespace) -> None:
    output_path = Path(flags.out).expanduser()
    suffix = (
        ""
        if flags.out.endswith(("/", "\\")) or output_path.is_dir()
        else output_path.suffix.lower()
    )
    if suffix not in ("", ".npy", *_GRID_SUFFIXES):
        raise ValueError(
            f"--out must end with .png, .npy or, for a directory, /. Received: --out={output_path}"
        )
    for path in [output_path, get_labels_path(output_path)] if suffix == ".npy" else [output_path]:
        if path.is_file() and not flags.overwrite:
            raise FileExistsError(f"{path} exists. Choose another --out, or pass --overwrite.")
    model = load_model_from_flags(flags)
    shape, count = model.example_shape, model.check_sample_count(flags.count)
    if suffix in _GRID_SUFFIXES and count * math.prod(shape[:2]) > _MAX_GRID_PIXELS:
        raise ValueError(
            f"The grid would exceed {_MAX_GRID_PIXELS:,} pixels. Set --out to a directory or a "
            f".npy file. Received: --count={count}"
        )
    if not is_image(shape) and suffix != ".npy":
        raise ValueError(
            f"The model generates vectors of shape {shape}, so --out must end with .npy. "
            f"Received: --out={output_path}"
        )
    labels = _select_labels(flags, model)
    batches = model.sample_batches(count, flags.seed, labels, flags.truncation)
    batches = itertools.chain([next(batches)], batches)  # Validate labels before any write.
    examples = itertools.chain.from_iterable(
        map(convert_to_uint8, batches) if is_image(shape) else batches
    )
    if suffix == ".npy":
        _write_array(output_path, examples, count, shape, labels)
    elif suffix == "":
        _write_directory(output_path, examples, count, labels)
    else:
        # A large grid is already too big to read at once, so it is not enlarged.
        cell_size = READABLE_CELL_SIZE if count <= _MAX_ENLARGED_COUNT else 1
        captions = labels if cell_size > 1 else None
        image = dg.grid(np.stack(list(examples)), labels=captions, min_cell_size=cell_size)
        save_image(image, output_path)
    print(f"Wrote {count} samples to {output_path}")
