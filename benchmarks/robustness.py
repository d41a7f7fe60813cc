"""Scores the patch networks on data that they were not tuned on, and on ten seeds.

`--data` is MNIST. `--folders` adds comma-separated directories of images.
"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import tf_discgan as dg
import zoo
from benchmarks.common import parse_flags, read_split
from benchmarks.trials import SAMPLE_COUNT, FrechetScorer
from tf_discgan.data.grids import grid
from tf_discgan.metrics.accuracy import predict_classes, train_classifier
from tf_discgan.utils.plotting import create_figure, render_figure, save_image


def _colourize_digits(digits: np.ndarray) -> np.ndarray:
    foreground, background = np.random.default_rng(len(digits)).random(
        (2, len(digits), 1, 1, 3), np.float32
    )
    return (digits * (0.5 + foreground / 2) + (255 - digits) * background / 2).astype(np.uint8)


# Per case: the image transform, and the training image count.
CASES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], int]] = {
    "64 px": (lambda digits: dg.read_images(digits, size=64), 20_000),
    "28 x 56": (lambda digits: np.concatenate([digits, digits[::-1]], axis=2), 20_000),
    "Colour": (_colourize_digits, 20_000),
    "Sepia": (lambda digits: (digits * np.array([0.8, 0.7, 0.5]) + 30).astype(np.uint8), 20_000),
    "1,000 images": (lambda digits: digits, 1000),
}


def _generate_cases(
    digits: np.ndarray, held_out: np.ndarray, directories: list[str]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yields each case's name, training images and held-out images."""
    for name, (transform, count) in CASES.items():
        yield name, transform(digits[:count]), transform(held_out[:SAMPLE_COUNT])
    for directory in directories:
        images = np.random.default_rng(0).permutation(dg.read_images(directory))
        held_out_count = min(SAMPLE_COUNT, len(images) // 4)
        yield Path(directory).name, images[held_out_count:], images[:held_out_count]


def train_and_sample(images: np.ndarray, step_count: int, seed: int = 0) -> np.ndarray:
    gan = zoo.dgan(images.shape[1:], network="patch", seed=seed)
    gan.fit(images, steps_per_epoch=step_count, verbose=0)
    return gan.sample(SAMPLE_COUNT, seed=0)


def main() -> None:
    flags = parse_flags(__doc__, data=None, folders="", out="runs/robustness.png", quick=False)
    step_count, seed_count = (200, 2) if flags.quick else (1500, 10)
    train_data, test_data = (read_split(flags.data, split) for split in ("train", "test"))
    shuffled, held_out = (
        np.random.default_rng(0).permutation(data.images) for data in (train_data, test_data)
    )
    directories = [directory for directory in flags.folders.split(",") if directory]
    figure = create_figure(2, math.ceil((len(CASES) + len(directories)) / 2), (2.6, 2.8))
    for axes in figure.axes:
        axes.set_axis_off()
    cases = _generate_cases(shuffled, held_out, directories)
    for axes, (name, images, held_out_images) in zip(figure.axes, cases, strict=False):
        scorer, samples = FrechetScorer(held_out_images), train_and_sample(images, step_count)
        sample_distance, data_distance = scorer(samples), scorer(images[:SAMPLE_COUNT])
        print(f"{name}: {sample_distance:.0f}; its data {data_distance:.0f}", flush=True)
        column_count = 6 * images.shape[1] // images.shape[2]
        axes.imshow(grid(samples[: 6 * column_count], column_count).convert("RGB"))
        axes.set_title(name)
    save_image(render_figure(figure), Path(flags.out))
    classifier, scorer = train_classifier(train_data), FrechetScorer(held_out[:SAMPLE_COUNT])
    accuracy = np.mean(predict_classes(classifier, test_data.images) == test_data.labels)
    print(f"Test accuracy {accuracy:.2%}")
    for seed in range(seed_count):
        samples = train_and_sample(train_data.images, step_count, seed)
        class_counts = np.bincount(predict_classes(classifier, samples), minlength=10)
        min_class_fraction = class_counts.min() / SAMPLE_COUNT
        print(
            f"Seed {seed}: {scorer(samples):.0f}, rarest digit {min_class_fraction:.1%}", flush=True
        )


if __name__ == "__main__":
    main()
