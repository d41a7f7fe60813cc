"""The GAN model: two networks, an objective and penalties, trained with `fit`."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tf_discgan.backbones.backbone import list_backbones
from tf_discgan.backend import backend
from tf_discgan.backend.keras_compat import list_seed_states
from tf_discgan.backend.precision import disable_mixed_precision
from tf_discgan.backend.types import Config, Logs, Shape, Tensor, TensorTree, assign_variables
from tf_discgan.data import arrays, augmentation
from tf_discgan.data.batching import Batches
from tf_discgan.data.labels import validate_class_names
from tf_discgan.data.validation import SIGNED_RANGE, ValueRange
from tf_discgan.losses.discrepancy import DiscrepancyLoss
from tf_discgan.losses.objectives import Objective
from tf_discgan.losses.penalties import GradientPenalty, Penalty
from tf_discgan.models.sampler import Sampler
from tf_discgan.models.trainer import TrainableModel
from tf_discgan.networks.adapters import copy_network, pack_inputs
from tf_discgan.networks.retargeting import retarget_networks
from tf_discgan.training import optimizers, update
from tf_discgan.training.averaging import WeightAverage
from tf_discgan.utils.arguments import MAX_BATCH_SIZE, check_integer
from tf_discgan.utils.seeds import derive_seed_states, seed_initializers
from tf_discgan.utils.serialization import serializable

# Calibration exceeds the training batch size only while its feature maps have at most this size.
_CALIBRATION_ACTIVATIONS = 2**21
MAX_DISCRIMINATOR_STEPS = 100
_CONFIG_ATTRIBUTES = (
    "discriminator_steps",
    "simultaneous",
    "average_decay",
    "augment",
    "class_names",
    "batch_size",
    "seed",
)


def _build_discriminator(
    discriminator: keras.Model | None, shape: Shape, class_count: int
) -> tuple[keras.Model, list[int]]:
    """Returns the built discriminator, and the row size of each of its outputs."""
    examples = keras.Input(shape)
    if discriminator is None:
        discriminator = keras.Model(examples, keras.layers.Flatten()(examples), name="identity")
    try:
        outputs = discriminator(
            pack_inputs(examples, keras.Input((class_count,)) if class_count else None)
        )
    except ValueError as error:
        label_description = f" with one-hot labels of {class_count} classes" if class_count else ""
        raise ValueError(
            f"`generator` outputs examples of shape {shape}{label_description}, which "
            f"`discriminator` does not accept. Build both for the same data. ({error})"
        ) from None
    return discriminator, [math.prod(rows.shape[1:]) for rows in update.extract_rows(outputs)]


@serializable
class GAN(TrainableModel):
    """A generator trained against a discriminator.

    Calling the model, `sample` and `export` use the averaged generator. The logs are the
    objective's two values before penalties: `loss` (the generator's) and `discriminator_loss`.

    Args:
        generator: Maps standard normal latents of shape (batch, latent_dim) to examples, with
            images in [-1, 1]. A second input, one-hot labels, makes the GAN conditional. The
            discriminator then takes the labels too.
        discriminator: Maps examples to scores or, for discrepancy, to an embedding. With
            `trainable=False` it is a fixed embedding, and `None` is the identity. Outputs after
            the first are feature maps: the objective treats each position as an example.
        objective: Defaults to `DiscrepancyLoss()`.
        penalties: Added to the discriminator's loss, as its layers' own losses are.
        discriminator_steps: Discriminator updates per generator update, each on a new batch.
        simultaneous: Whether the generator update and the last discriminator update start from
            the same weights, as in the paper's Algorithm 1. Otherwise they alternate.
        average_decay: The maximum decay of the weight average. 0 disables averaging.
        augment: Whether to apply differentiable augmentation. "auto" enables it when `fit`
            receives at most 2,000 images and the discriminator is trainable.
        class_names: The class names of a conditional generator. Defaults to "0", "1" and so on.
        batch_size: The default batch size of `fit`, for arrays and unbatched datasets.
        seed: The seed of the training noise and of the data order.
        output_range: The generator's values of black and white, such as (0, 1) after a sigmoid.
            They are rescaled to [-1, 1]. By default a generator whose images have no dark pixels
            raises a `ValueError`.
        **kwargs: Passed to `keras.Model`, such as `name`.

    Example:
        gan = dg.GAN(dg.networks.mlp_generator(2), dg.networks.mlp_discriminator(2, 8))
        gan.fit(np.random.default_rng(0).normal(size=(256, 2)), epochs=2)
        examples = gan.sample(8, seed=0)
    """

    def __init__(
        self,
        generator: keras.Model,
        discriminator: keras.Model | None,
        objective: Objective | None = None,
        penalties: Sequence[Penalty] = (),
        discriminator_steps: int = 1,
        simultaneous: bool = False,
        average_decay: float = 0.999,
        augment: bool | str = "auto",
        class_names: Sequence[str] = (),
        batch_size: int = 64,
        seed: int = 0,
        output_range: ValueRange | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not 0 <= average_decay < 1:
            raise ValueError(
                f"`average_decay` must be in [0, 1). Received: average_decay={average_decay}"
            )
        objective = DiscrepancyLoss() if objective is None else objective
        if not isinstance(objective, Objective):
            raise ValueError(
                "`objective` must be an `Objective` instance, such as `HingeLoss()`. "
                f"Received: objective={objective!r}"
            )
        # An untrained generator without a final activation has unbounded outputs.
        self._set_generator(generator, class_names, output_range, output_limit=math.inf)
        self.discriminator, output_sizes = _build_discriminator(
            discriminator, self.example_shape, len(self.class_names)
        )
        if augment not in (False, "auto") and not (augment is True and self._has_image_output):
            raise ValueError(
                f"`augment` must be 'auto', False or, for images, True. "
                f"Received: augment={augment!r}"
            )
        self.training_networks = list_backbones(self.discriminator)
        self.augment = augment
        self.is_augmenting = augment is True
        self.penalties = list(penalties)
        has_gradient_penalty = any(isinstance(penalty, GradientPenalty) for penalty in penalties)
        self.objective = objective.resolve_defaults(
            self.is_discriminator_trainable, has_gradient_penalty
        )
        self.objective_state = [
            self.add_weight(
                name=f"memory_{index}", shape=shape, initializer="zeros", trainable=False
            )
            for index, size in enumerate(output_sizes)
            if (shape := self.objective.memory_shape(size))
        ]
        self.discriminator_steps = check_integer(
            "discriminator_steps", discriminator_steps, maximum=MAX_DISCRIMINATOR_STEPS
        )
        self.simultaneous = simultaneous
        self.batch_size = check_integer("batch_size", batch_size, maximum=MAX_BATCH_SIZE)
        self.seed = check_integer("seed", seed, minimum=0)
        self.average_decay = average_decay
        self.average = WeightAverage(self.generator.weights, average_decay)
        # "int" is int64 on TensorFlow, which places int32 variables on the host, outside GPU XLA.
        self.step = self.add_weight(
            name="step", shape=(), dtype="int", initializer="zeros", trainable=False
        )
        # Added to the training noise's seed by `restart_from`. A seed generator is not saved.
        self.noise_offset = keras.random.SeedGenerator(0)
        self._means = [keras.metrics.Mean(name) for name in ("loss", "discriminator_loss")]
        # Keras applies constraints only after an update.
        for variable in self.discriminator.trainable_variables:
            if variable.constraint is not None:
                variable.assign(variable.constraint(variable))
        # Otherwise the first use calibrates. A stateless JAX call could not store the result.
        self._should_calibrate_after_fit = backend.IS_STATELESS
        self.built = True
        self.compile()

    @property
    def steps_taken(self) -> int:
        """The number of completed training steps."""
        return int(self.step.numpy())

    @property
    def is_discriminator_trainable(self) -> bool:
        return bool(self.discriminator.trainable_variables)

    @property
    def _has_image_output(self) -> bool:
        return arrays.is_image(self.example_shape)

    @property
    def batches_per_step(self) -> int:
        return self.discriminator_steps if self.is_discriminator_trainable else 1

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return list(self._means)

    def compile(
        self,
        generator_optimizer: keras.optimizers.Optimizer | str | None = None,
        discriminator_optimizer: keras.optimizers.Optimizer | str | None = None,
        *,
        run_eagerly: bool = False,
        steps_per_execution: int | str = "auto",
        jit_compile: bool | str = "auto",
    ) -> None:
        """Configures the optimizers and the execution of steps. The constructor calls it once.

        Args:
            generator_optimizer: An optimizer or its name. `None` keeps the current one, which is
                initially `Adam(1e-3, beta_1=0.0, beta_2=0.99)`.
            discriminator_optimizer: Likewise. It must not be the generator's instance.
            run_eagerly: Whether to run steps without tracing, for debugging.
            steps_per_execution: The number of steps per compiled call. "auto" runs about 0.25 s
                of steps per call, or one step if a callback needs every batch.
            jit_compile: Whether to compile steps with XLA, or "auto" for Keras's default.

        Example:
            gan = dg.GAN(dg.networks.mlp_generator(2), dg.networks.mlp_discriminator(2, 8))
            gan.compile(keras.optimizers.Adam(1e-4), keras.optimizers.Adam(4e-4))
        """
        if steps_per_execution != "auto":
            check_integer("steps_per_execution", steps_per_execution)
        self._runners = {}
        pair = {}
        requested_optimizers = {
            "generator": generator_optimizer,
            "discriminator": discriminator_optimizer,
        }
        if generator_optimizer is discriminator_optimizer and not isinstance(
            generator_optimizer, (str, type(None))
        ):
            raise ValueError(
                "`generator_optimizer` and `discriminator_optimizer` must be separate instances. "
                f"Received: the same {type(generator_optimizer).__name__} for both"
            )
        for network_name, optimizer in requested_optimizers.items():
            if optimizer is None and self.compiled:
                optimizer = getattr(self.optimizer, network_name)
            optimizer = keras.optimizers.get(optimizer or keras.optimizers.Adam(1e-3, 0.0, 0.99))
            pair[network_name] = optimizers.prepare_optimizer(
                optimizer, getattr(self, network_name)
            )
        self._execution_config = {
            "run_eagerly": run_eagerly,
            "steps_per_execution": steps_per_execution,
            "jit_compile": jit_compile,
        }
        super().compile(
            optimizers.OptimizerPair(**pair),
            auto_scale_loss=False,
            run_eagerly=run_eagerly,
            steps_per_execution=1 if steps_per_execution == "auto" else steps_per_execution,
            jit_compile=jit_compile,
        )

    def get_compile_config(self) -> Config:
        pair = self.optimizer.get_config()
        return {
            **{f"{network_name}_optimizer": pair[network_name] for network_name in pair},
            **self._execution_config,
        }

    def compile_from_config(self, config: Config) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

    def __call__(self, inputs: TensorTree, *args: Any, **kwargs: Any) -> Tensor:
        # A caller's graph will read the averaged weights without calling this method again.
        self._should_calibrate_after_fit |= backend.run_outside_graph(self.prepare_to_sample)
        return super().__call__(inputs, *args, **kwargs)

    def call(self, inputs: TensorTree) -> Tensor:
        scope = self.average.create_scope(
            self.generator, *derive_seed_states(self.generator, inputs)
        )
        with scope, disable_mixed_precision(self.generator):
            return ops.cast(self.generator(inputs, training=False), "float32")

    def prepare_to_sample(self) -> None:
        if self.average.calibrated_step.numpy() != (step := self.steps_taken):
            batch_size = max(self.batch_size, _CALIBRATION_ACTIVATIONS // self._activation_count)
            with disable_mixed_precision(self.generator):
                self.average.calibrate_statistics(
                    self.generator, self.draw_inputs, step, batch_size
                )

    def get_exported_state(self) -> list[object]:
        seed_states = list_seed_states(self.generator)
        return [
            variable.value
            for variable in [*self.average.weights, *seed_states, *self._list_class_variables()]
        ]

    def _copy_averaged_generator(self) -> keras.Model:
        self.prepare_to_sample()
        weights = [average for _, average in self.average.pair_weights(self.generator)]
        return copy_network(self.generator, weights)

    def snapshot(self) -> Sampler:
        """Copies the averaged generator, without the discriminator or the optimizers.

        Returns:
            A `Sampler` that further training does not affect.
        """
        with disable_mixed_precision(self.generator):
            sampler = Sampler(self._copy_averaged_generator(), self.class_names, SIGNED_RANGE)
        sampler.training_networks = list(self.training_networks)
        if self.class_names:
            sampler.class_probabilities.assign(self.class_probabilities.numpy())
        return sampler

    def fine_tune(
        self,
        learning_rate: float | keras.optimizers.schedules.LearningRateSchedule | None = None,
        image_shape: Shape | None = None,
        **overrides: Any,
    ) -> "GAN":
        """Creates a GAN from copies of the averaged generator and the discriminator.

        The step counter, the optimizer state and the weight average are reset, unlike those of a
        resumed model.

        Args:
            learning_rate: A float sets the generator's rate, and scales the discriminator's to
                keep their ratio. A schedule applies to both. `None` keeps the current rates.
            image_shape: A new (height, width, channels), with the model's channel count.
            **overrides: Constructor arguments to replace. `class_names` may have any length, also
                for an unconditional model. At the same length, a known name must keep its index.

        Returns:
            A new compiled `GAN`.

        Example:
            gan = dg.GAN(dg.networks.mlp_generator(2), dg.networks.mlp_discriminator(2, 8))
            tuned = gan.fine_tune(learning_rate=1e-4, batch_size=32)
        """
        settings = {
            name: getattr(self, name) for name in ["objective", "penalties", *_CONFIG_ATTRIBUTES]
        }
        settings |= {"output_range": SIGNED_RANGE, **overrides}
        networks = (
            self._copy_averaged_generator(),
            copy_network(self.discriminator, self.discriminator.weights),
        )
        settings["class_names"] = class_names = validate_class_names(settings["class_names"])
        with seed_initializers(settings["seed"]):
            networks = retarget_networks(*networks, image_shape, self.class_names, class_names)
        gan = GAN(*networks, **settings)
        if class_names and len(class_names) == len(self.class_names):
            gan.class_probabilities.assign(self.class_probabilities.numpy())
        config = self.get_compile_config()
        is_schedule = isinstance(learning_rate, keras.optimizers.schedules.LearningRateSchedule)
        for network in ("generator", "discriminator") if is_schedule else ():
            optimizers.replace_learning_rate(config[f"{network}_optimizer"], learning_rate)
        gan.compile_from_config(config)
        if learning_rate is not None and not is_schedule:
            gan.optimizer.learning_rate = learning_rate
        return gan

    def restart_from(self, other: "GAN", seed: int) -> None:
        """Copies the state of an identically built GAN and sets `seed`, without recompiling."""
        values = [variable.numpy() for variable in [*other.weights, *other.optimizer.variables]]
        assign_variables([*self.weights, *self.optimizer.variables], values)
        self.seed = seed
        self.noise_offset.state.assign([seed % 2**29, 0])

    def _unpack_batch(self, data: TensorTree) -> tuple[Tensor, Tensor | None]:
        """Returns float examples, and one-hot labels if the GAN is conditional."""
        examples = ops.reshape(arrays.extract_examples(data), (-1, *self.example_shape))
        examples = arrays.convert_to_float(examples)
        return examples, self.encode_one_hot(data[1]) if self.class_names else None

    def _create_update_config(self) -> update.UpdateConfig:
        return update.UpdateConfig(
            objective=self.objective,
            penalties=self.penalties,
            latent_dim=self.latent_dim,
            batches_per_step=self.batches_per_step,
            simultaneous=self.simultaneous,
            augment=self.is_augmenting,
            seed=self.seed,
        )

    def _collect_training_state(self) -> update.TrainingState:
        return update.TrainingState(
            generator=update.TrainedNetwork(self.generator, self.optimizer.generator),
            discriminator=update.TrainedNetwork(self.discriminator, self.optimizer.discriminator),
            step=self.step,
            noise_offset=self.noise_offset.state,
            objective_state=self.objective_state,
            average=self.average,
            class_probabilities=self.class_probabilities if self.class_names else None,
        )

    def _update_metrics(self, output: update.ObjectiveOutput) -> Logs:
        losses = (output.generator_loss, output.discriminator_loss)
        for metric, loss in zip(self._means, losses, strict=True):
            metric.update_state(loss)
        return self.get_metrics_result()

    def train_step(self, *arguments: TensorTree) -> TensorTree:
        def run_update(data: TensorTree) -> Logs:
            config, state = self._create_update_config(), self._collect_training_state()
            output = update.run_train_step(config, state, *self._unpack_batch(data))
            return self._update_metrics(output)

        return backend.run_step(self, run_update, *arguments)

    def test_step(self, *arguments: TensorTree) -> TensorTree:
        def compute_logs(data: TensorTree) -> Logs:
            config, batch_index = self._create_update_config(), self._means[0].count
            output = update.run_test_step(
                config, self.call, self.discriminator, *self._unpack_batch(data), batch_index
            )
            return self._update_metrics(output)

        return backend.run_step(self, compute_logs, *arguments)

    def _adapt_to_data(self, batches: Batches) -> None:
        if self.augment == "auto" and self._has_image_output and self.is_discriminator_trainable:
            self.is_augmenting = batches.has_at_most_rows(augmentation.MAX_AUTO_AUGMENT_COUNT)

    def get_config(self) -> Config:
        component_names = ["generator", "discriminator", "objective", "penalties"]
        return {
            **super().get_config(),
            **{
                name: keras.saving.serialize_keras_object(getattr(self, name))
                for name in component_names
            },
            **{name: getattr(self, name) for name in _CONFIG_ATTRIBUTES},
        }
