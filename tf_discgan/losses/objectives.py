"""Objectives map the discriminator's outputs for both batches to the losses of both networks."""

from collections.abc import Callable
from typing import NamedTuple, Self

from keras import ops

from tf_discgan.backend.types import Config, Shape, Tensor
from tf_discgan.utils.serialization import serializable


class Losses(NamedTuple):
    """The result of an objective.

    Both losses must be means over examples, so that replicas can average them.

    Args:
        discriminator: Scalar loss that the discriminator minimises.
        generator: Scalar loss that the generator minimises.
        score: Function from discriminator outputs to one scalar per example. A gradient penalty
            differentiates it.
        memory: The next value of the objective's state, or `None` if it is stateless.
    """

    discriminator: Tensor
    generator: Tensor
    score: Callable[[Tensor], Tensor]
    memory: Tensor | None = None


class ObjectiveContext(NamedTuple):
    # Averages a statistic over all replicas, and propagates no gradient.
    replica_mean: Callable[[Tensor], Tensor] = lambda value: value
    # The state from earlier steps, and whether this batch updates it.
    memory: Tensor | None = None
    should_update_memory: bool = True


SINGLE_DEVICE_CONTEXT = ObjectiveContext()


class Configurable:
    """Serialised as its attributes, which must be its constructor's arguments."""

    def get_config(self) -> Config:
        """Returns the attributes, as a dict of constructor arguments."""
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Creates an instance from its config.

        Args:
            config: A dict returned by `get_config`.

        Returns:
            A new instance.
        """
        return cls(**config)


class Objective(Configurable):
    """Base class of GAN objectives.

    Subclasses implement `__call__` with `keras.ops`. Their attributes are saved and passed back to
    the constructor as keyword arguments. A stateful objective also implements `memory_shape`.

    Example:

    >>> class LeastSquares(dg.Objective):
    ...     def __call__(self, real, generated, context=None):
    ...         return dg.Losses(
    ...             discriminator=keras.ops.mean((real - 1) ** 2) + keras.ops.mean(generated**2),
    ...             generator=keras.ops.mean((generated - 1) ** 2),
    ...             score=lambda outputs: outputs[:, 0],
    ...         )
    >>> float(LeastSquares()(keras.ops.ones((4, 1)), keras.ops.zeros((4, 1))).generator)
    1.0
    """

    def resolve_defaults(self, is_embedding_learned: bool, has_gradient_penalty: bool) -> Self:
        """Resolves the settings that depend on the `GAN` that uses the objective.

        Args:
            is_embedding_learned: Whether the discriminator is trained.
            has_gradient_penalty: Whether the `GAN` has a gradient penalty.

        Returns:
            An objective with no unresolved settings. The base class returns `self`.
        """
        return self

    def memory_shape(self, outputs: int) -> Shape | None:
        """Returns the shape of the state that the objective keeps between steps.

        Args:
            outputs: Number of discriminator outputs per example.

        Returns:
            The shape of `context.memory`, or `None` if the objective is stateless.
        """
        return None

    def __call__(
        self, real: Tensor, generated: Tensor, context: ObjectiveContext = SINGLE_DEVICE_CONTEXT
    ) -> Losses:
        """Computes the losses of both networks.

        Args:
            real: The discriminator's outputs for the real batch.
            generated: The discriminator's outputs for the generated batch.
            context: Provides `replica_mean`, which averages a statistic over replicas, and
                `memory`, the state from the previous step.

        Returns:
            A `Losses`.
        """
        raise NotImplementedError


class ScoreObjective(Objective):
    """An objective on scores that are high for real examples."""

    def compute_losses(self, real: Tensor, generated: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the discriminator loss and the generator loss."""
        raise NotImplementedError

    def __call__(
        self, real: Tensor, generated: Tensor, context: ObjectiveContext = SINGLE_DEVICE_CONTEXT
    ) -> Losses:
        discriminator, generator = self.compute_losses(
            *map(ops.convert_to_tensor, (real, generated))
        )
        return Losses(discriminator, generator, _compute_mean_score)


def _compute_mean_score(outputs: Tensor) -> Tensor:
    """Averages over patches, since a discriminator may score each patch of an example."""
    return ops.mean(ops.reshape(outputs, (ops.shape(outputs)[0], -1)), axis=1)


@serializable
class HingeLoss(ScoreObjective):
    """The hinge objective.

    For real examples `x` and generated examples `g`:

    - Discriminator loss: `mean(relu(1 - D(x))) + mean(relu(1 + D(g)))`.
    - Generator loss: `-mean(D(g))`.

    Returns:
        When called on the real and the generated scores, a `Losses`.

    Example:

    >>> losses = dg.HingeLoss()(keras.ops.ones((4, 1)), keras.ops.zeros((4, 1)))
    >>> round(float(losses.discriminator), 2)
    1.0
    """

    def compute_losses(self, real: Tensor, generated: Tensor) -> tuple[Tensor, Tensor]:
        return (
            ops.mean(ops.relu(1.0 - real)) + ops.mean(ops.relu(1.0 + generated)),
            -ops.mean(generated),
        )


@serializable
class NonSaturatingLoss(ScoreObjective):
    """The non-saturating logistic objective.

    For real examples `x` and generated examples `g`:

    - Discriminator loss: `mean(softplus(-D(x))) + mean(softplus(D(g)))`.
    - Generator loss: `mean(softplus(-D(g)))`.

    Returns:
        When called on the real and the generated scores, a `Losses`.

    Example:

    >>> losses = dg.NonSaturatingLoss()(keras.ops.ones((4, 1)), keras.ops.zeros((4, 1)))
    >>> round(float(losses.discriminator), 2)
    1.01
    """

    def compute_losses(self, real: Tensor, generated: Tensor) -> tuple[Tensor, Tensor]:
        return (
            ops.mean(ops.softplus(-real)) + ops.mean(ops.softplus(generated)),
            ops.mean(ops.softplus(-generated)),
        )


@serializable
class WassersteinLoss(ScoreObjective):
    """The Wasserstein objective.

    For real examples `x` and generated examples `g`:

    - Discriminator loss: `mean(D(g)) - mean(D(x))`.
    - Generator loss: `-mean(D(g))`.

    Returns:
        When called on the real and the generated scores, a `Losses`.

    Example:

    >>> losses = dg.WassersteinLoss()(keras.ops.ones((4, 1)), keras.ops.zeros((4, 1)))
    >>> round(float(losses.discriminator), 2)
    -1.0
    """

    def compute_losses(self, real: Tensor, generated: Tensor) -> tuple[Tensor, Tensor]:
        return ops.mean(generated) - ops.mean(real), -ops.mean(generated)
