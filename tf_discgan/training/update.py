"""The GAN update, shared by every objective, control, penalty and back end."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
from keras import ops

from tf_discgan.backend import backend
from tf_discgan.backend.keras_compat import keep_frozen_layers_in_inference
from tf_discgan.backend.types import Tensor, TensorTree, assign_variables
from tf_discgan.data.augmentation import augment_images
from tf_discgan.layers.base import cache_kernels
from tf_discgan.losses.objectives import Objective, ObjectiveContext
from tf_discgan.losses.penalties import Penalty, PenaltyInputs
from tf_discgan.networks.adapters import pack_inputs
from tf_discgan.training.averaging import WeightAverage
from tf_discgan.utils.seeds import StatelessSeed


class TrainedNetwork(NamedTuple):
    network: keras.Model
    optimizer: keras.optimizers.Optimizer


@dataclasses.dataclass(frozen=True)
class UpdateConfig:
    """The constants of a step. `dg.GAN` documents those that it takes as arguments."""

    objective: Objective
    penalties: Sequence[Penalty]
    latent_dim: int
    batches_per_step: int
    simultaneous: bool
    augment: bool
    seed: int


@dataclasses.dataclass(frozen=True)
class TrainingState:
    """The networks, optimizers and variables that a step reads or updates."""

    generator: TrainedNetwork
    discriminator: TrainedNetwork
    step: keras.Variable
    # Its first element is added to the seed of the training noise.
    noise_offset: keras.Variable
    # The objective's state for each discriminator output. Empty for a stateless objective.
    objective_state: Sequence[keras.Variable]
    average: WeightAverage
    class_probabilities: keras.Variable | None

    @property
    def is_discriminator_trainable(self) -> bool:
        return bool(self.discriminator.network.trainable_variables)

    def list_loss_variables(self) -> list[keras.Variable]:
        """Lists the variables that computing a loss may read or update."""
        components = [*self.generator, *self.discriminator]
        state_variables = [self.step, self.noise_offset, *self.objective_state]
        return [
            *state_variables,
            *(variable for component in components for variable in component.variables),
        ]


class ObjectiveOutput(NamedTuple):
    """Both losses before penalties, and the next `objective_state`."""

    generator_loss: Tensor
    discriminator_loss: Tensor
    objective_state: list[Tensor]


# One scalar loss per network being updated.
type NetworkLosses = tuple[list[Tensor], ObjectiveOutput]
type ScoreFunction = Callable[[Tensor], Tensor]


def _call_network(
    network: keras.Model, inputs: Tensor, labels: Tensor | None, training: bool
) -> TensorTree:
    with keep_frozen_layers_in_inference(network):
        outputs = network(pack_inputs(inputs, labels), training=training)
    return keras.tree.map_structure(lambda output: ops.cast(output, "float32"), outputs)


def extract_rows(outputs: TensorTree) -> list[Tensor]:
    """Returns one row per example for the first output, and one per position for the others."""
    per_example, *feature_maps = keras.tree.flatten(outputs)
    return [
        per_example,
        *(ops.reshape(feature_map, (-1, feature_map.shape[-1])) for feature_map in feature_maps),
    ]


def compute_losses(
    objective: Objective,
    discriminator: keras.Model,
    real: Tensor,
    generated: Tensor,
    labels: Tensor | None,
    training: bool,
    objective_state: Sequence[Tensor] = (),
    should_update_state: bool = True,
) -> tuple[ObjectiveOutput, ScoreFunction]:
    """Returns the objective summed over all outputs, and the first output's score function."""
    rows = (
        extract_rows(_call_network(discriminator, x, labels, training)) for x in (real, generated)
    )
    terms = [
        objective(
            real_rows,
            generated_rows,
            ObjectiveContext(backend.average_over_replicas, memory, should_update_state),
        )
        for real_rows, generated_rows, memory in itertools.zip_longest(*rows, objective_state)
    ]
    output = ObjectiveOutput(
        sum(term.generator for term in terms),
        sum(term.discriminator for term in terms),
        [term.memory for term in terms[: len(objective_state)]],
    )
    return output, terms[0].score


def draw_latents(real: Tensor, latent_dim: int, seed: StatelessSeed) -> Tensor:
    """Draws one standard normal latent for each example in `real`."""
    return keras.random.normal((ops.shape(real)[0], latent_dim), dtype="float32", seed=seed)


def _sum_layer_losses(network: keras.Model) -> Tensor:
    return sum(ops.sum(ops.cast(loss, "float32")) for loss in network.losses)


def apply_gradient_step(
    state: TrainingState,
    targets: Sequence[TrainedNetwork],
    compute_network_losses: Callable[[], NetworkLosses],
) -> ObjectiveOutput:
    """Updates each of `targets` on its loss, with all gradients taken at the same weights."""
    variable_groups = [target.network.trainable_variables for target in targets]

    @cache_kernels()
    def compute_scaled_losses() -> NetworkLosses:
        losses, output = compute_network_losses()
        # Optimizers sum the replicas' gradients.
        replica_count = backend.get_active_replica_count()
        return [
            optimizer.scale_loss((loss + _sum_layer_losses(network)) / replica_count)
            for loss, (network, optimizer) in zip(losses, targets, strict=True)
        ], output

    gradients, output = backend.compute_weight_gradients(
        state.list_loss_variables(), compute_scaled_losses, variable_groups
    )
    for target, group_gradients, group in zip(targets, gradients, variable_groups, strict=True):
        backend.apply_gradients(target.optimizer, group_gradients, group)
    return output


class BatchUpdate:
    """The losses and updates of one real batch, and one generated batch with the same labels."""

    def __init__(
        self,
        config: UpdateConfig,
        state: TrainingState,
        real: Tensor,
        labels: Tensor | None,
        batch_index: int,
    ) -> None:
        self._config, self._state = config, state
        self._discriminator = state.discriminator.network
        self._labels, self._batch_index = labels, batch_index
        self._real = self._augment_batch(real)

    def _create_seed(self, purpose: str) -> StatelessSeed:
        offset = ops.cast(self._state.noise_offset[0], "int32") + backend.get_replica_id()
        stream = f"{purpose}/{self._batch_index}"
        return StatelessSeed(self._config.seed, stream, self._state.step, offset)

    def _augment_batch(self, examples: Tensor) -> Tensor:
        if not self._config.augment:
            return examples
        return augment_images(examples, self._create_seed("augmentation"))

    def generate_batch(self) -> Tensor:
        latents = draw_latents(self._real, self._config.latent_dim, self._create_seed("latents"))
        generator = self._state.generator.network
        return self._augment_batch(_call_network(generator, latents, self._labels, training=True))

    def _compute_losses(
        self, generated: Tensor, objective_state: Sequence[Tensor], should_update_state: bool
    ) -> tuple[ObjectiveOutput, ScoreFunction]:
        return compute_losses(
            self._config.objective,
            self._discriminator,
            self._real,
            generated,
            self._labels,
            # A fixed embedding keeps its statistics and applies no dropout.
            self._state.is_discriminator_trainable,
            objective_state,
            should_update_state,
        )

    def _advance_objective(self, generated: Tensor) -> tuple[ObjectiveOutput, ScoreFunction]:
        variables = self._state.objective_state
        previous = [ops.convert_to_tensor(variable) for variable in variables]
        output, score = self._compute_losses(generated, previous, should_update_state=True)
        assign_variables(variables, output.objective_state)
        return output, score

    def compute_discriminator_loss(self, generated: Tensor) -> NetworkLosses:
        output, score = self._advance_objective(generated)

        def compute_score(examples: Tensor) -> Tensor:
            outputs = _call_network(self._discriminator, examples, self._labels, training=False)
            return score(extract_rows(outputs)[0])

        def compute_score_gradient(examples: Tensor) -> Tensor:
            return backend.compute_input_gradient(compute_score, examples)

        loss = output.discriminator_loss
        for index, penalty in enumerate(self._config.penalties):
            seed = self._create_seed(f"penalty{index}")
            loss += penalty(
                PenaltyInputs(
                    self._discriminator, self._real, generated, compute_score_gradient, seed
                )
            )
        return [loss], output

    def update_discriminator(self, generated: Tensor) -> ObjectiveOutput:
        targets = [self._state.discriminator]
        return apply_gradient_step(
            self._state, targets, lambda: self.compute_discriminator_loss(generated)
        )

    def compute_both_losses(self) -> NetworkLosses:
        (loss,), output = self.compute_discriminator_loss(self.generate_batch())
        return [loss, output.generator_loss], output

    def compute_generator_loss(self) -> NetworkLosses:
        """Updates a trainable discriminator first, on the same batch, to skip a generator pass."""
        generated = self.generate_batch()
        if not self._state.is_discriminator_trainable:
            output, _ = self._advance_objective(generated)
            return [output.generator_loss], output
        output_before_update = self.update_discriminator(ops.stop_gradient(generated))
        # Reuse `objective_state` to skip the forward pass on `real`. Given the same tensors, and
        # not their variables, the compiler also solves each eigenproblem once for both networks.
        output_after_update, _ = self._compute_losses(
            generated, output_before_update.objective_state, should_update_state=False
        )
        return [output_after_update.generator_loss], output_before_update


def run_train_step(
    config: UpdateConfig, state: TrainingState, real: Tensor, labels: Tensor | None
) -> ObjectiveOutput:
    """Updates `state` by one step. `labels` are one-hot."""
    # `real` and `labels` contain one batch per discriminator update. The generator update reuses
    # the last batch.
    batch_count = config.batches_per_step
    label_batches = [None] * batch_count if labels is None else ops.split(labels, batch_count)
    batches = zip(ops.split(real, batch_count), label_batches, strict=True)
    *leading_updates, last_update = (
        BatchUpdate(config, state, *x, index) for index, x in enumerate(batches)
    )
    for update in leading_updates:
        update.update_discriminator(update.generate_batch())
    if config.simultaneous and state.is_discriminator_trainable:
        targets = [state.discriminator, state.generator]
        output = apply_gradient_step(state, targets, last_update.compute_both_losses)
    else:
        output = apply_gradient_step(state, [state.generator], last_update.compute_generator_loss)
    backend.synchronize_statistics([state.generator.network, state.discriminator.network])
    state.average.update_averages(state.generator.network, state.step)
    state.step.assign_add(1)
    if state.class_probabilities is not None:
        frequencies = backend.average_over_replicas(ops.mean(labels, axis=0))
        change = frequencies - state.class_probabilities.value
        state.class_probabilities.assign_add(change / ops.cast(state.step, "float32"))
    return output


def run_test_step(
    config: UpdateConfig,
    generate: Callable[[TensorTree], Tensor],
    discriminator: keras.Model,
    real: Tensor,
    labels: Tensor | None,
    batch_index: Tensor,
) -> ObjectiveOutput:
    """Computes both losses on the output of `generate`, without updating any variable."""
    seed = StatelessSeed(config.seed, "test", batch_index, backend.get_replica_id())
    generated = generate(pack_inputs(draw_latents(real, config.latent_dim, seed), labels))
    with cache_kernels():
        return compute_losses(config.objective, discriminator, real, generated, labels, False)[0]
