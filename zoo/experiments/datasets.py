"""The papers' datasets, from TFDS or from a local copy."""

import dataclasses
import functools
from pathlib import Path

import numpy as np

import tf_discgan as dg
from tf_discgan.backend.types import Shape
from tf_discgan.data.validation import ValueRange
from tf_discgan.utils.arguments import check_choice


@dataclasses.dataclass(frozen=True)
class _DatasetInfo:
    title: str
    shape: Shape
    tfds_name: str
    train_split: str = "train"
    test_split: str | None = "test"


DATASETS = {
    "mnist": _DatasetInfo("MNIST", (28, 28, 1), "mnist"),
    "cifar10": _DatasetInfo("CIFAR-10", (32, 32, 3), "cifar10"),
    "cifar100": _DatasetInfo("CIFAR-100", (32, 32, 3), "cifar100"),
    "celeba": _DatasetInfo("CelebA", (128, 128, 3), "celeb_a"),
    "stl10": _DatasetInfo("STL-10", (48, 48, 3), "stl10", "train+test+unlabelled", None),
    "imagenet": _DatasetInfo("ImageNet", (128, 128, 3), "imagenet2012", test_split="validation"),
}


class Dataset:
    """`specification` is NAME, for TFDS, or NAME=SOURCE. Images are read lazily."""

    def __init__(self, specification: str, value_range: ValueRange | None = None) -> None:
        self._value_range = value_range
        self.name, _, source = specification.partition("=")
        check_choice("dataset (in --data=NAME or NAME=SOURCE)", self.name, DATASETS)
        self._info = DATASETS[self.name]
        self._path = Path(source).expanduser() if source else None
        if self._path and not self._path.exists():
            raise FileNotFoundError(f"{self._path} does not exist. Check the path in --data.")

    def _read_images(self, source: str | Path, split: str | None = None) -> np.ndarray:
        return dg.read_images(
            source, self._info.shape[:2], self._info.shape[2], split, self._value_range
        )

    @functools.cached_property
    def train_images(self) -> np.ndarray:
        if self._path is None:
            return self._read_images(self._info.tfds_name, self._info.train_split)
        if (self._path / "test").is_dir() or (self._path / "train").is_dir():
            return self._read_images(self._path / "train")
        return self._read_images(self._path)

    @functools.cached_property
    def test_images(self) -> np.ndarray | None:
        """The test images, or None if the source has no test split."""
        if self._path is None:
            split = self._info.test_split
            return self._read_images(self._info.tfds_name, split) if split else None
        if self._path.suffix == ".npz":
            with np.load(self._path) as archive:
                test_keys = {"test", "x_test"} & set(archive.files)
            return self._read_images(self._path, "test") if test_keys else None
        return self._read_images(self._path / "test") if (self._path / "test").is_dir() else None
