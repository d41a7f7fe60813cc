"""Stored samples, as a model that maps standard normal latents to examples."""

from collections.abc import Mapping, MutableMapping
from typing import Any, Self

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from tf_discgan.backend.types import Config, Shape, Tensor
from tf_discgan.data import arrays
from tf_discgan.models.base import GenerativeModel
from tf_discgan.utils.seeds import sample_rows
from tf_discgan.utils.serialization import serializable


@serializable
class SamplePool(GenerativeModel):
    """Samples stored examples with replacement."""

    has_continuous_latents, has_stored_samples = False, True

    def __init__(self, example_shape: Shape, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.latent_dim, self.example_shape = 1, tuple(example_shape)
        self.built = True

    @classmethod
    def from_examples(cls, examples: np.ndarray) -> Self:
        pool = cls(examples.shape[1:])
        pool.load_own_variables({"samples": examples})
        return pool

    def call(self, latents: Tensor) -> Tensor:
        return arrays.convert_to_float(sample_rows(self.samples, latents[:, 0]))

    def save_own_variables(self, store: MutableMapping[str, ArrayLike]) -> None:
        store["samples"] = ops.convert_to_numpy(self.samples)

    def load_own_variables(self, store: Mapping[str, ArrayLike]) -> None:
        # Use a constant, since a variable would be copied to every replica.
        values = np.asarray(store["samples"])
        self.samples = ops.convert_to_tensor(
            values, "uint8" if values.dtype == "uint8" else "float32"
        )

    def get_config(self) -> Config:
        return {**super().get_config(), "example_shape": self.example_shape}
