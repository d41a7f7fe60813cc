"""Adapts a generator with other conventions to normal latents and images in [-1, 1]."""

import reprlib
from typing import Any, Self

import keras
from keras import ops

from tf_discgan.backend.types import Config, Tensor, TensorTree
from tf_discgan.data.validation import SIGNED_RANGE, ValueRange, check_value_range
from tf_discgan.models.base import GenerativeModel
from tf_discgan.networks.adapters import pack_inputs, unpack_inputs
from tf_discgan.saving.modules import ModuleGenerator
from tf_discgan.utils.arguments import check_choice
from tf_discgan.utils.seeds import convert_to_uniform, sample_categorical
from tf_discgan.utils.serialization import serializable


@serializable
class AdaptedGenerator(GenerativeModel):
    """`dg.Member` documents the arguments. `is_third_party` enables the output range check."""

    def __init__(
        self,
        source: GenerativeModel,
        latents: str | None = None,
        output_range: ValueRange | None = None,
        is_third_party: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.source = source
        output_range = check_value_range(output_range, "output_range")
        if is_third_party and isinstance(source, ModuleGenerator) and source.is_compare_gan_module:
            latents, output_range = latents or "uniform", output_range or (0.0, 1.0)
        self.latents = latents or "normal"
        check_choice("latent distribution", self.latents, ["normal", "uniform"])
        # A conditional source draws its class from one additional latent dimension.
        self.latent_dim = source.latent_dim + bool(source.class_names)
        self.example_shape = source.example_shape
        self.training_networks = list(source.training_networks)
        self.has_continuous_latents = source.has_continuous_latents
        self.built = True
        if is_third_party:
            self._check_output_range(self._call_source, output_range)
        self.output_range = output_range or SIGNED_RANGE

    def _call_source(self, inputs: TensorTree) -> Tensor:
        source, (noise, labels) = self.source, unpack_inputs(inputs)
        latents = noise[:, : source.latent_dim]
        if self.latents == "uniform":
            latents = 2.0 * convert_to_uniform(latents) - 1.0
        if source.class_names and labels is None:
            labels = source.encode_one_hot(
                sample_categorical(source.class_probabilities, noise[:, -1])
            )
        return source(pack_inputs(latents, labels))

    def call(self, inputs: TensorTree) -> Tensor:
        examples = self._call_source(inputs)
        if self.output_range == SIGNED_RANGE:
            return examples
        low, high = self.output_range
        return (ops.cast(examples, "float32") - low) * (2.0 / (high - low)) - 1.0

    def get_exported_state(self) -> list[object]:
        return self.source.get_exported_state()

    def get_config(self) -> Config:
        settings = {name: getattr(self, name) for name in ("latents", "output_range")}
        source = keras.saving.serialize_keras_object(self.source)
        return {**super().get_config(), "source": source, **settings}

    @classmethod
    def from_config(cls, config: Config, custom_objects: dict[str, object] | None = None) -> Self:
        if not (isinstance(config["source"], dict) and "module" in config["source"]):
            raise ValueError(
                "A stored member's `source` must be a serialised model, not a path or a handle. "
                f"Received: source={reprlib.repr(config['source'])}"
            )
        return super().from_config(config, custom_objects)
