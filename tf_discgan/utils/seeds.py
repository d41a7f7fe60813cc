"""Stateless random sampling, as a function of (seed, purpose, step, replica).

A resumed run therefore reproduces an uninterrupted one, and an export reproduces its samples.
"""

import contextlib
import random
import zlib
from collections.abc import Iterator

import keras
from keras import ops

from tf_discgan.backend import backend
from tf_discgan.backend.keras_compat import list_seed_states
from tf_discgan.backend.types import Tensor, TensorTree


class StatelessSeed(keras.random.SeedGenerator):
    """A seed for one `keras.random` call. Keras accepts tensors only through this interface."""

    def __init__(self, seed: int, purpose: str, counter: Tensor, replica: Tensor = 0) -> None:
        stream = zlib.crc32(f"{seed}/{purpose}".encode()) % 2**30
        dtype = backend.SEED_DTYPE
        if isinstance(counter, int) and isinstance(replica, int):  # One eager operation, not five.
            self._seed_pair = ops.convert_to_tensor([replica + stream, counter], dtype)
        else:
            self._seed_pair = ops.stack(
                [ops.cast(replica + stream, dtype), ops.cast(counter, dtype)]
            )

    def next(self, ordered: bool = True) -> Tensor:
        return self._seed_pair


def convert_to_uniform(normal: Tensor) -> Tensor:
    """Maps standard normal values to uniform values on [0, 1]."""
    return 0.5 + 0.5 * ops.erf(normal * 0.5**0.5)


def sample_rows(examples: Tensor, normal: Tensor) -> Tensor:
    """Selects one row of `examples` uniformly for each standard normal value."""
    example_count = examples.shape[0]
    indices = ops.minimum(
        ops.cast(convert_to_uniform(normal) * example_count, "int32"), example_count - 1
    )
    return ops.take(examples, indices, axis=0)


def sample_categorical(probabilities: Tensor, normal: Tensor) -> Tensor:
    """Samples one index per standard normal value, in proportion to `probabilities`."""
    cumulative = ops.cumsum(probabilities)
    # Clipping prevents rounding from selecting a first or last index of zero probability.
    quantiles = ops.clip(convert_to_uniform(normal), 1e-7, 1 - 1e-6) * cumulative[-1]
    return ops.cast(ops.searchsorted(cumulative, quantiles), "int32")


@contextlib.contextmanager
def seed_initializers(seed: int) -> Iterator[None]:
    """Seeds `random`, the source of Keras's initializer seeds, and restores its state on exit."""
    previous_state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(previous_state)


def derive_seed_states(
    generator: keras.Layer, inputs: TensorTree
) -> list[tuple[keras.Variable, Tensor]]:
    """Derives a seed state for each random layer from the first latent in `inputs`."""
    # In a `StatelessScope`, these make the generator's noise depend only on the latents' seed.
    states = list_seed_states(generator)
    if not states:
        return []
    latents = ops.reshape(keras.tree.flatten(inputs)[0], (-1,))
    key = ops.sum(ops.abs(ops.cast(latents[:1], "float32"))) * 2**20
    return [
        (state, ops.cast(ops.stack([key, ops.convert_to_tensor(index * 2.0**16)]), state.dtype))
        for index, state in enumerate(states)
    ]
