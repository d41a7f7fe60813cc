"""A moving average of a generator's weights, with recalibrated batch-norm statistics."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from tf_discgan.backend.keras_compat import flatten_layers, keep_frozen_layers_in_inference
from tf_discgan.backend.types import Tensor, TensorTree

_CALIBRATION_EXAMPLES = 512
_MAX_CALIBRATION_BATCHES, _MAX_CALIBRATION_BATCH_SIZE = 32, 128
# The averaging window is about 1/6 of the steps so far, until `decay` limits it.
_DECAY_WARMUP_STEPS = 6.0


class WeightAverage(keras.layers.Layer):
    """Stores an average of each of `weights`. The generator runs on them without being cloned."""

    def __init__(self, weights: list[keras.Variable], decay: float, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.decay = decay
        for index, weight in enumerate(weights):
            self.add_weight(
                name=f"average_{index}",
                shape=weight.shape,
                dtype=weight.dtype,
                initializer="zeros",
                trainable=False,
            ).assign(weight.numpy())  # On JAX, two variables must not share a buffer.
        self.calibrated_step = self.add_weight(
            name="calibrated_step", shape=(), dtype="int", initializer="zeros", trainable=False
        )
        self.built = True

    def pair_weights(self, generator: keras.Model) -> list[tuple[keras.Variable, keras.Variable]]:
        return list(zip(generator.weights, self.weights[:-1], strict=True))

    def update_averages(self, generator: keras.Model, step: Tensor) -> None:
        step_count = ops.cast(step, "float32")
        decay = ops.minimum(self.decay, step_count / (step_count + _DECAY_WARMUP_STEPS))
        for weight, average in self.pair_weights(generator):
            average.assign(weight + decay * (average - weight) if weight.trainable else weight)

    def create_scope(
        self, generator: keras.Model, *overrides: tuple[keras.Variable, Tensor]
    ) -> keras.StatelessScope:
        """Creates a scope in which `generator` reads the averages and updates are discarded."""
        # Reading a training weight would capture it in an export, which does not track it.
        averaged_ids = {id(weight) for weight in generator.weights}
        state = [
            (variable, variable)
            for variable in generator.variables
            if id(variable) not in averaged_ids
        ]
        return keras.StatelessScope([*state, *self.pair_weights(generator), *overrides])

    def calibrate_statistics(
        self,
        generator: keras.Model,
        draw_inputs: Callable[[int, int], TensorTree],
        step: int,
        batch_size: int,
    ) -> None:
        """Recomputes batch-norm statistics on `draw_inputs(count, seed)`, and records `step`."""
        # Neither the training statistics nor their average match the averaged weights.
        statistics = [
            (variable, 1.0 - layer.momentum)
            for layer in flatten_layers(generator)
            if isinstance(layer, keras.layers.BatchNormalization)
            and layer.trainable
            and layer.momentum < 1
            for variable in (layer.moving_mean, layer.moving_variance)
        ]
        zeros = [(variable, ops.zeros(variable.shape)) for variable, _ in statistics]
        totals = {id(variable): zero for variable, zero in zeros}
        batch_size = min(batch_size, _MAX_CALIBRATION_BATCH_SIZE)
        batch_count = min(_CALIBRATION_EXAMPLES // batch_size, _MAX_CALIBRATION_BATCHES)
        for batch_index in range(batch_count if statistics else 0):
            inputs = draw_inputs(batch_size, batch_index)
            with (
                self.create_scope(generator, *zeros) as scope,
                keep_frozen_layers_in_inference(generator),
            ):
                generator(inputs, training=True)
            for variable, update_rate in statistics:
                totals[id(variable)] += scope.get_current_value(variable) / update_rate
        for weight, average in self.pair_weights(generator):
            if id(weight) in totals:
                average.assign(totals[id(weight)] / batch_count)
        self.calibrated_step.assign(step)
