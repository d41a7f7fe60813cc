"""A model that wraps one generator for sampling and export."""

import contextlib
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tf_discgan.backend.precision import disable_mixed_precision
from tf_discgan.backend.types import Config, Tensor, TensorTree
from tf_discgan.data.validation import ValueRange
from tf_discgan.models.base import GenerativeModel
from tf_discgan.utils.seeds import derive_seed_states
from tf_discgan.utils.serialization import serializable


@serializable
class Sampler(GenerativeModel):
    """Wraps a Keras generator in a model with `sample`, `save` and `export`.

    Args:
        generator: Maps standard normal latents of shape (batch, latent_dim) to examples. A
            second input, one-hot labels, makes the model conditional.
        class_names: The class names of a conditional generator. Defaults to "0", "1" and so on.
        output_range: The generator's values of black and white, such as (0, 1) after a sigmoid.
            They are rescaled to [-1, 1]. By default images are read as [-1, 1], and a detected
            mismatch raises a `ValueError`.
        **kwargs: Passed to `keras.Model`, such as `name`.

    Example:
        sampler = dg.Sampler(dg.networks.mlp_generator(2))
        examples = sampler.sample(8, seed=0)
    """

    def __init__(
        self,
        generator: keras.Model,
        class_names: Sequence[str] = (),
        output_range: ValueRange | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._set_generator(generator, class_names, output_range)
        self.built = True

    def call(self, inputs: TensorTree) -> Tensor:
        scope = contextlib.nullcontext()
        if seed_states := derive_seed_states(self.generator, inputs):
            # A scope inherits nothing from an enclosing one, so it needs the weights as well.
            scope = keras.StatelessScope(
                [*((weight, weight) for weight in self.generator.weights), *seed_states]
            )
        with scope, disable_mixed_precision(self.generator):
            return ops.cast(self.generator(inputs, training=False), "float32")

    def get_config(self) -> Config:
        generator = keras.saving.serialize_keras_object(self.generator)
        return {**super().get_config(), "generator": generator, "class_names": self.class_names}
