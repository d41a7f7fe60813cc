"""Stores decoded images in memory or, above `MEMORY_LIMIT_BYTES`, in a temporary file."""

import collections
import itertools
import tempfile
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tf_discgan.backend.types import Shape
from tf_discgan.utils.files import get_cache_directory

MEMORY_LIMIT_BYTES = 2**26
MAX_SIDE = 2048


def stack_examples(examples: Iterable[np.ndarray]) -> np.ndarray:
    """Stacks any number of examples of equal shape. An empty iterable gives an empty array."""
    remaining = iter(examples)
    first_example = next(remaining, None)
    if first_example is None:
        return np.empty(0, np.uint8)
    buffer = bytearray(first_example.tobytes())
    for example in itertools.islice(remaining, MEMORY_LIMIT_BYTES // first_example.nbytes):
        buffer += example.tobytes()
    if len(buffer) <= MEMORY_LIMIT_BYTES:
        return np.frombuffer(buffer, first_example.dtype).reshape(-1, *first_example.shape)
    # The system's temporary directory is often memory-backed.
    with tempfile.TemporaryFile(dir=get_cache_directory("decoded")) as file:
        file.write(buffer)
        file.writelines(example.tobytes() for example in remaining)
        file.flush()
        return np.memmap(file, first_example.dtype, "r").reshape(-1, *first_example.shape)


def join_batches(batches: Iterable[np.ndarray]) -> np.ndarray:
    return stack_examples(itertools.chain.from_iterable(batches))


class TargetShape(NamedTuple):
    """The shape to which image files are decoded."""

    # None selects the most common size, with its longer side reduced to `reduced_side` if it
    # exceeds `max_side`.
    size: Shape | None = None
    # None selects 1 if every image is greyscale, and 3 otherwise.
    channels: int | None = None
    max_side: int = 128
    reduced_side: int = 64

    def resolve(self, shapes: Sequence[Shape]) -> Shape:
        size = self.size or collections.Counter(x[:2] for x in shapes).most_common(1)[0][0]
        if self.size is None and (longest_side := max(size)) > self.max_side:
            size = tuple(max(1, round(side * self.reduced_side / longest_side)) for side in size)
        return (*size, self.channels or (1 if all(shape[2] <= 2 for shape in shapes) else 3))


NATIVE_SHAPE = TargetShape(max_side=MAX_SIDE, reduced_side=MAX_SIDE)
