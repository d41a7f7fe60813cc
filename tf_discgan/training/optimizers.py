"""Exposes the optimizers of both networks as the single `model.optimizer` that Keras expects."""

from collections.abc import Mapping, MutableMapping

import keras
import numpy as np

from tf_discgan.backend.keras_compat import enable_fused_adam, flatten_layers
from tf_discgan.backend.types import Config, Tensor


class OptimizerPair(keras.optimizers.Optimizer):
    """Lists both optimizers' variables, for checkpoints and the JAX trainer."""

    def __init__(
        self, generator: keras.optimizers.Optimizer, discriminator: keras.optimizers.Optimizer
    ) -> None:
        super().__init__(learning_rate=0.0, name="optimizer_pair")
        self.generator = generator
        self.discriminator = discriminator
        self._learning_rate_ratio = 1.0
        self.built = True

    @property
    def variables(self) -> list[keras.Variable]:
        return [*self.generator.variables, *self.discriminator.variables]

    @property
    def iterations(self) -> keras.Variable:
        return self.generator.iterations

    @property
    def learning_rate(self) -> keras.Variable | Tensor:
        """The generator's rate. Setting it, as Keras callbacks do, scales the discriminator's."""
        return self.generator.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        generator_rate, discriminator_rate = (
            float(keras.ops.convert_to_numpy(optimizer.learning_rate))
            for optimizer in (self.generator, self.discriminator)
        )
        if generator_rate > 0:
            self._learning_rate_ratio = discriminator_rate / generator_rate
        self.generator.learning_rate = value
        self.discriminator.learning_rate = value * self._learning_rate_ratio

    # Keras saves the two optimizers as attributes, so the pair has no variables of its own.
    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        pass

    def load_own_variables(self, store: Mapping[str, np.ndarray]) -> None:
        pass

    def get_config(self) -> Config:
        return {
            "generator": keras.optimizers.serialize(self.generator),
            "discriminator": keras.optimizers.serialize(self.discriminator),
        }


def replace_learning_rate(
    config: Config, learning_rate: keras.optimizers.schedules.LearningRateSchedule
) -> None:
    """Sets a schedule in a serialised optimizer. A built one would keep its rate variable."""
    config = config["config"].get("inner_optimizer", config)
    config["config"]["learning_rate"] = keras.saving.serialize_keras_object(learning_rate)


def check_ema_disabled(pair: OptimizerPair) -> None:
    for optimizer in (pair.generator, pair.discriminator):
        if getattr(optimizer, "inner_optimizer", optimizer).use_ema:
            raise ValueError(
                "Optimizers with `use_ema` are not supported, because a GAN samples from its own "
                "average of the generator. Compile without it, and set the GAN's "
                "`average_decay`. Received: use_ema=True"
            )


def prepare_optimizer(
    optimizer: keras.optimizers.Optimizer, network: keras.Model
) -> keras.optimizers.Optimizer:
    """Builds `optimizer` immediately, since one that is unbuilt at load time loses its state."""
    is_float16 = any(layer.compute_dtype == "float16" for layer in flatten_layers(network))
    if is_float16 and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    if not optimizer.built:
        optimizer.build(network.trainable_variables)
    enable_fused_adam(getattr(optimizer, "inner_optimizer", optimizer))
    return optimizer
