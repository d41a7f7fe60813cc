"""The DGAN objective (Adlam, Cortes, Mohri and Zhang, 2019)."""

from collections.abc import Callable
from typing import Self

import numpy as np
from keras import ops

from tf_discgan.backend import backend
from tf_discgan.backend.types import Shape, Tensor
from tf_discgan.losses.objectives import SINGLE_DEVICE_CONTEXT, Losses, Objective, ObjectiveContext
from tf_discgan.losses.witness import compute_nuclear_subgradient, compute_spectral_subgradient
from tf_discgan.moments import multiply_batch_moment
from tf_discgan.utils.arguments import check_choice, check_integer, check_non_negative
from tf_discgan.utils.serialization import serializable


def _normalize_vector(vector: Tensor) -> Tensor:
    vector = vector / ops.maximum(ops.max(ops.abs(vector)), 1e-30)
    return vector / ops.maximum(ops.norm(vector), 1e-30)


@serializable
class DiscrepancyLoss(Objective):
    """The DGAN objective: a norm of `M = Y'Y / n - X'X / m`.

    X and Y are the embedded real and generated rows. The generator minimises the norm, and a
    learned embedding maximises it. With the eigenvectors `v` of M held constant, the norm is a sum
    of `+-v'Mv`, so no gradient passes through an eigensolver and repeated eigenvalues are safe.

    Args:
        norm: `"spectral"`, as in the paper, or `"nuclear"`, which is never smaller and has a
            gradient along every eigenvector.
        power_iterations: Number of iterations with which to approximate the spectral norm without
            forming M, for embeddings of more than a few hundred dimensions. Defaults to `None`,
            the exact norm.
        bounded: Whether to map the embedding `f` to `(f / sqrt(1 + ||f||^2), constant)`. The
            theory assumes bounded features, and the last coordinate includes the means in M. If
            `None`, a `GAN` enables it for a learned embedding without a gradient penalty, whose
            loss would otherwise be unbounded.
        momentum: Float in `[0, 1)`, the decay of a moving average of M that supplies the
            eigenvectors. A single batch's eigenvectors are mostly noise, which a learned embedding
            would maximise, so if `None`, a `GAN` uses 0.95 for a learned embedding. The loss is
            then the batch's discrepancy along those eigenvectors, and can be negative.
        constant: The last coordinate of a bounded embedding, which weights the means.
        straight_through: Whether the generator's gradient treats the bounding map as the identity.
            The map saturates when the discriminator leads, and the true gradient then vanishes.
            The values of both losses are unchanged.

    Returns:
        When called on the real and the generated embeddings, a `Losses`.

    Example:

    >>> real, generated = keras.ops.eye(2), 2 * keras.ops.eye(2)
    >>> round(float(dg.DiscrepancyLoss()(real, generated).generator), 2)
    1.5
    """

    def __init__(
        self,
        norm: str = "spectral",
        power_iterations: int | None = None,
        bounded: bool | None = None,
        momentum: float | None = None,
        constant: float = 1.0,
        straight_through: bool = False,
    ) -> None:
        check_choice("norm", norm, ["spectral", "nuclear"])
        if power_iterations is not None:
            check_integer("power_iterations", power_iterations)
            if norm != "spectral":
                raise ValueError(
                    f"`power_iterations` requires norm='spectral'. Received: norm={norm!r}"
                )
        if not 0 <= (momentum or 0) < 1:
            raise ValueError(f"`momentum` must be in [0, 1). Received: momentum={momentum}")
        self.norm = norm
        self.power_iterations = power_iterations
        self.bounded = bounded
        self.momentum = momentum
        self.constant = check_non_negative("constant", constant)
        self.straight_through = straight_through

    def resolve_defaults(self, is_embedding_learned: bool, has_gradient_penalty: bool) -> Self:
        defaults = {
            "bounded": is_embedding_learned and not has_gradient_penalty,
            "momentum": 0.95 * is_embedding_learned,
        }
        overrides = {name: value for name, value in self.get_config().items() if value is not None}
        return self.from_config(defaults | overrides)

    def memory_shape(self, outputs: int) -> Shape | None:
        return (outputs + bool(self.bounded),) * 2 if self.momentum else None

    def _compute_features(self, outputs: Tensor, is_straight_through: bool = False) -> Tensor:
        rows = ops.reshape(ops.cast(outputs, "float32"), (-1, int(np.prod(outputs.shape[1:]))))
        if not self.bounded:
            return rows
        bounded = rows * ops.rsqrt(1.0 + ops.sum(ops.square(rows), axis=1, keepdims=True))
        if is_straight_through:
            bounded = ops.stop_gradient(bounded) + (rows - ops.stop_gradient(rows))
        return ops.concatenate([bounded, self.constant * ops.ones_like(rows[:, :1])], axis=1)

    def _create_witness(
        self, multiply_moment: Callable[..., Tensor], feature_count: int
    ) -> Callable[[Tensor], Tensor]:
        """Returns the quadratic form whose means over Y and X differ by the norm of M."""
        if self.power_iterations is not None:
            vectors, signs = self._run_power_iteration(
                multiply_moment, feature_count, self.power_iterations
            )
        elif backend.has_accelerator():
            is_nuclear = self.norm == "nuclear"
            compute_subgradient = (
                compute_nuclear_subgradient if is_nuclear else compute_spectral_subgradient
            )
            subgradient = compute_subgradient(multiply_moment())
            return lambda rows: ops.sum(ops.matmul(rows, subgradient) * rows, axis=1)
        else:
            vectors, signs = self._solve_eigenproblem(multiply_moment())
        return lambda rows: ops.sum(ops.square(ops.matmul(rows, vectors)) * signs, axis=1)

    def _solve_eigenproblem(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """Returns unit columns v and signs s, such that the norm is the sum of s v'Mv."""
        # The solver would abort on NaN, which should propagate to the loss instead.
        values, vectors = ops.eigh(ops.where(ops.isfinite(matrix), matrix, 0.0))
        if self.norm == "nuclear":
            return vectors, ops.sign(values)
        largest_index = ops.argmax(ops.abs(values))[None]
        return ops.take(vectors, largest_index, axis=1), ops.sign(ops.take(values, largest_index))

    def _run_power_iteration(
        self, multiply_moment: Callable[..., Tensor], feature_count: int, iteration_count: int
    ) -> tuple[Tensor, Tensor]:
        vector = ops.convert_to_tensor(
            np.random.default_rng(0).normal(size=(feature_count, 1)), "float32"
        )
        for _ in range(iteration_count):
            previous, vector = _normalize_vector(vector), _normalize_vector(multiply_moment(vector))
        # With eigenvalues near +a and -a the iterate mixes both. Keep the larger component.
        sign = ops.where(ops.sum(previous * vector) < 0, -1.0, 1.0)
        return _normalize_vector(vector + sign * previous), sign[None]

    def __call__(
        self, real: Tensor, generated: Tensor, context: ObjectiveContext = SINGLE_DEVICE_CONTEXT
    ) -> Losses:
        x, y = self._compute_features(real), self._compute_features(generated)

        def multiply_batch_difference(vectors: Tensor | None = None) -> Tensor:
            detached_x, detached_y = ops.stop_gradient(x), ops.stop_gradient(y)
            # All-reduce M before the norm, which is not a mean over examples.
            return context.replica_mean(
                multiply_batch_moment(detached_y, vectors)
                - multiply_batch_moment(detached_x, vectors)
            )

        def multiply_memory(vectors: Tensor | None = None) -> Tensor:
            return memory if vectors is None else ops.matmul(memory, vectors)

        memory = context.memory
        if memory is not None and context.should_update_memory:
            updated_memory = (
                self.momentum * memory
                + (1.0 - (self.momentum or 0.0)) * multiply_batch_difference()
            )
            # A step that overflows in half precision is skipped, and must not update the state.
            memory = ops.where(ops.isfinite(updated_memory), updated_memory, memory)
        multiply_moment = multiply_batch_difference if memory is None else multiply_memory
        witness = self._create_witness(multiply_moment, x.shape[1])
        real_mean = ops.mean(witness(x))
        generator_loss = norm = ops.mean(witness(y)) - real_mean
        if self.straight_through:
            features = self._compute_features(generated, is_straight_through=True)
            generator_loss = ops.mean(witness(features)) - real_mean
        return Losses(
            -norm, generator_loss, lambda outputs: witness(self._compute_features(outputs)), memory
        )
