"""Terms added to the discriminator's loss."""

import dataclasses
from collections.abc import Callable

import keras
from keras import ops

from tf_discgan.backend.keras_compat import flatten_layers
from tf_discgan.backend.types import Tensor
from tf_discgan.layers.regularizers import compute_floored_log
from tf_discgan.layers.svd import FactoredKernel
from tf_discgan.losses.objectives import Configurable
from tf_discgan.utils.arguments import check_non_negative
from tf_discgan.utils.serialization import serializable


@dataclasses.dataclass(frozen=True)
class PenaltyInputs:
    """The argument of a `Penalty`.

    Attributes:
        discriminator: The discriminator being updated.
        real: The batch of real examples.
        generated: The batch of generated examples.
        score_gradient: Function that returns the gradient of the objective's score at each example.
        seed: Seed for one `keras.random` call.
    """

    discriminator: keras.Model
    real: Tensor
    generated: Tensor
    score_gradient: Callable[[Tensor], Tensor]
    seed: keras.random.SeedGenerator | int


class Penalty(Configurable):
    """Base class of the terms added to the discriminator's loss.

    Subclasses implement `__call__` with `keras.ops`. Their attributes are saved and passed back to
    the constructor as keyword arguments.

    Example:

    >>> class R1Penalty(dg.Penalty):
    ...     def __call__(self, inputs):
    ...         gradient = inputs.score_gradient(inputs.real)
    ...         return keras.ops.sum(gradient**2) / keras.ops.shape(gradient)[0]
    >>> networks = dg.networks.mlp_generator(2), dg.networks.mlp_discriminator(2)
    >>> gan = dg.GAN(*networks, dg.NonSaturatingLoss(), penalties=[R1Penalty()])
    """

    def __call__(self, inputs: PenaltyInputs) -> Tensor:
        """Computes the penalty for one discriminator update.

        Args:
            inputs: A `PenaltyInputs`, with the fields `discriminator`, `real`, `generated`,
                `score_gradient` and `seed`.

        Returns:
            A scalar tensor.
        """
        raise NotImplementedError


@serializable
class GradientPenalty(Penalty):
    """Computes `weight * mean((||grad score(x)|| - target)^2)`, as in WGAN-GP.

    Each `x` is a random interpolation between a real and a generated example.

    Args:
        weight: Coefficient of the penalty.
        target: Gradient norm at which the penalty is zero.

    Returns:
        When called, a scalar tensor.

    Example:

    >>> networks = dg.networks.mlp_generator(2), dg.networks.mlp_discriminator(2, control="none")
    >>> gan = dg.GAN(*networks, dg.WassersteinLoss(), penalties=[dg.GradientPenalty()])
    """

    def __init__(self, weight: float = 10.0, target: float = 1.0) -> None:
        self.weight = check_non_negative("weight", weight)
        self.target = target

    def __call__(self, inputs: PenaltyInputs) -> Tensor:
        axes = tuple(range(1, len(inputs.real.shape)))
        shape = (ops.shape(inputs.real)[0], *[1] * len(axes))
        fraction = keras.random.uniform(shape, dtype="float32", seed=inputs.seed)
        gradient = inputs.score_gradient(inputs.real + fraction * (inputs.generated - inputs.real))
        # Without the epsilon, the gradient of `sqrt` is NaN for a constant discriminator.
        norms = ops.sqrt(ops.sum(ops.square(gradient), axis=axes) + 1e-12)
        return self.weight * ops.mean(ops.square(norms - self.target))


@serializable
class LipschitzPenalty(Penalty):
    """Computes `weight * max(0, sum(log(max(|e|))))` over a network's SVD layers.

    Args:
        weight: Coefficient of the penalty.

    Returns:
        When called, a scalar tensor.

    Example:

    >>> discriminator = dg.networks.mlp_discriminator(2, control="lipschitz")
    >>> float(dg.LipschitzPenalty().of(discriminator))
    0.0
    """

    def __init__(self, weight: float = 1.0) -> None:
        self.weight = check_non_negative("weight", weight)

    def of(self, network: keras.layers.Layer) -> Tensor:
        """Computes the penalty for any model, to add in its `compute_loss`.

        Args:
            network: A built layer or model with at least one `SVDDense` or `SVDConv2D`.

        Returns:
            A scalar tensor.
        """
        log_norms = [
            compute_floored_log(ops.max(ops.abs(layer.e)))
            for layer in flatten_layers(network)
            if isinstance(layer, FactoredKernel)
        ]
        if not log_norms:
            raise ValueError(
                "`LipschitzPenalty` requires a network with `SVDDense` or `SVDConv2D` layers. "
                f"Received: network={network.name}"
            )
        return self.weight * ops.relu(sum(log_norms))

    def __call__(self, inputs: PenaltyInputs) -> Tensor:
        return self.of(inputs.discriminator)
