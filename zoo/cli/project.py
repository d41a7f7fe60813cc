"""`discgan project`."""

import argparse
from pathlib import Path

import numpy as np

import tf_discgan as dg
from tf_discgan.data.arrays import convert_to_uint8
from tf_discgan.data.grids import READABLE_CELL_SIZE
from tf_discgan.utils.arguments import check_integer
from tf_discgan.utils.files import lock_output, write_directory_atomically
from zoo.cli.model_flags import load_image_model, read_model_data

_MAX_COUNT, _PAIRS_PER_ROW = 1000, 4


def run_command(flags: argparse.Namespace) -> None:
    count = check_integer("--count", flags.count, maximum=_MAX_COUNT)
    output_directory = Path(flags.out).expanduser()
    with lock_output(output_directory):
        if output_directory.is_file() or any(output_directory.glob("*")):
            raise FileExistsError(f"{output_directory} is not empty. Choose a new --out.")
        model = load_image_model(flags)
        model.check_continuous_latents("project")
        data = read_model_data(model, flags.data, flags.split, flags, flags.label is None)
        images, labels = data.images[:count], None
        if flags.label is not None:
            labels = np.full(len(images), flags.label)
        elif data.class_names:
            labels = np.array(data.class_names)[data.labels[:count]]
        elif model.class_names:
            raise ValueError("The model is conditional, but --data has no labels. Pass --label.")
        latents = model.project(images, labels, flags.perceptual)
        reconstructions = convert_to_uint8(model.generate(latents, labels))
        pairs = np.stack([images, reconstructions], axis=1).reshape(-1, *images.shape[1:])
        column_count = 2 * min(_PAIRS_PER_ROW, len(images))
        with write_directory_atomically(output_directory) as directory:
            directory.mkdir()
            np.save(directory / "latents.npy", latents)
            if labels is not None:
                np.save(directory / "labels.npy", labels)
            dg.grid(pairs, column_count, min_cell_size=READABLE_CELL_SIZE).save(
                directory / "pairs.png"
            )
    errors = np.square(images.astype(float) - reconstructions).mean(axis=(1, 2, 3))
    print(
        f"Projected the first {len(images):,} of {len(data.images):,} images, at a median PSNR of "
        f"{10 * np.log10(255**2 / max(np.median(errors), 1e-3)):.1f} dB. In {output_directory}: "
        "pairs.png, latents.npy"
    )
