"""Samples from weighted members, and rejects examples by cell."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from tf_discgan.backend import backend
from tf_discgan.backend.types import Shape, Tensor, TensorTree
from tf_discgan.data import arrays
from tf_discgan.ensemble.cells import CellClassifier
from tf_discgan.ensemble.members import Member, MemberSource, describe_source
from tf_discgan.models.base import GenerativeModel
from tf_discgan.networks.adapters import pack_inputs, unpack_inputs
from tf_discgan.utils.resizing import conform_tensor
from tf_discgan.utils.seeds import convert_to_uniform, sample_categorical

# A rejected latent vector is rotated to give the next. The additional dimensions make successive
# draws nearly independent, and one of them decides acceptance.
_REJECTION_DIMENSIONS = 64
# At 7 draws per sample, 1 sample in 20,000 reaches this limit, and keeps its last draw.
_MAX_DRAWS = 64


@contextlib.contextmanager
def add_member_context(index: int, source: MemberSource) -> Iterator[None]:
    """Prefixes error messages with the member's index and name."""
    try:
        yield
    except (ValueError, OSError) as error:
        error_type = ValueError if isinstance(error, ValueError) else OSError
        raise error_type(f"Member {index} ({describe_source(source)}): {error}") from error


def _create_rotation(size: int) -> np.ndarray:
    # NumPy guarantees that `RandomState` streams are stable across releases.
    rotation, triangular = np.linalg.qr(np.random.RandomState(0).normal(size=(size, size)))
    return (rotation * np.sign(triangular.diagonal())).astype(np.float32)


def _select_initial_shape(members: Sequence[Member]) -> Shape:
    shapes = [member.example_shape for member in members]
    for index, shape in enumerate(shapes):
        are_convertible = all(arrays.is_image(x) and x[2] in (1, 3) for x in (shape, shapes[0]))
        if shape != shapes[0] and not are_convertible:
            with add_member_context(index, members[index]):
                raise ValueError(
                    "`members` of different shapes must all be greyscale or RGB images. Member 0 "
                    f"has the shape {shapes[0]}. Received: example_shape={shape}"
                )
    return max(shapes, key=np.prod)


class MixtureModel(GenerativeModel):
    """The base class of `EDGAN`, which fits and stores it."""

    has_continuous_latents = False

    def __init__(
        self, members: list[Member], has_cells: bool, keep_labels: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.members = members
        self.example_shape = _select_initial_shape(members)
        self.latent_dim = 1 + max(member.latent_dim for member in members)
        self.latent_dim += _REJECTION_DIMENSIONS * has_cells
        self.cell_classifier = CellClassifier() if has_cells else None
        self.probabilities = self.add_weight(
            name="shares", shape=(len(members),), initializer="ones", trainable=False
        )
        class_sets = {frozenset(member.source.class_names) for member in members}
        if keep_labels and len(class_sets) == 1 and all(class_sets):
            self.class_names = list(members[0].source.class_names)
            self._add_class_probabilities(members[0].source.class_probabilities)
        self.built = True
        # XLA requires static shapes, but each member's batch size depends on the latents.
        self.supports_jit = self.jit_compile = False
        self.run_eagerly = backend.IS_STATELESS

    @property
    def mixture_weights(self) -> np.ndarray:
        """The members' float64 probabilities. Assigned weights are normalised to sum to 1."""
        weights = self.probabilities.numpy().astype(np.float64)
        return weights / weights.sum()

    @mixture_weights.setter
    def mixture_weights(self, weights: ArrayLike) -> None:
        weights = np.asarray(weights, np.float64)
        if (
            weights.shape != self.probabilities.shape
            or weights.min() < 0
            or not 0 < sum(weights) < np.inf
        ):
            raise ValueError(
                f"`mixture_weights` must be {len(self.members)} non-negative numbers with a "
                f"positive, finite sum. Received: mixture_weights={weights}"
            )
        self.probabilities.assign((weights / weights.sum()).astype(np.float32))

    def discard_compiled_functions(self) -> None:
        """Call this after changing `example_shape` or the cells, which are traced as constants."""
        self._compiled_call = self.predict_function = None

    def generate_from_member(
        self, index: int, noise: Tensor, labels: Tensor | None, is_eager: bool
    ) -> Tensor:
        member = self.members[index]
        if labels is not None:
            order = [self.class_names.index(name) for name in member.source.class_names]
            labels = ops.take(labels, order, axis=1)
        inputs = pack_inputs(noise[:, : member.latent_dim], labels)
        examples = member.generate_batch(inputs) if is_eager else member(inputs)
        return conform_tensor(examples, self.example_shape)

    def _route_rows(self, member_indices: Tensor, noise: Tensor, labels: Tensor | None) -> Tensor:
        def write_rows(examples: Tensor, index: int, rows: Tensor) -> Tensor:
            row_noise = ops.take(noise, rows, axis=0)
            row_labels = None if labels is None else ops.take(labels, rows, axis=0)
            # The shapes depend on the data, so JAX compiles only the members.
            drawn = self.generate_from_member(index, row_noise, row_labels, backend.IS_STATELESS)
            return ops.scatter_update(examples, rows[:, None], drawn)

        examples = ops.zeros((ops.shape(noise)[0], *self.example_shape), "float32")
        for index in range(len(self.members)):
            rows = backend.find_indices(ops.equal(member_indices, index))
            examples = backend.run_dynamic_branch(
                ops.shape(rows)[0] > 0,
                partial(write_rows, examples, index, rows),
                partial(ops.convert_to_tensor, examples),
            )
        return examples

    def _sample_with_rejection(
        self,
        classifier: CellClassifier,
        member_indices: Tensor,
        noise: Tensor,
        labels: Tensor | None,
    ) -> Tensor:
        """Each row depends only on its own latents, so the batch size has no effect."""
        rotation = _create_rotation(noise.shape[1])
        compute_features = (
            classifier.compute_features_compiled
            if backend.IS_STATELESS
            else classifier.compute_features
        )

        def find_rejected(
            rows: Tensor, noise: Tensor, examples: Tensor, labels: Tensor | None
        ) -> Tensor:
            acceptance = classifier.compute_acceptance(
                compute_features(examples), labels, ops.take(member_indices, rows)
            )
            return convert_to_uniform(noise[:, -1]) > acceptance

        def redraw(
            draw_count: Tensor, noise: Tensor, examples: Tensor, is_pending: Tensor
        ) -> tuple[Tensor, ...]:
            rows = backend.find_indices(is_pending)
            row_noise = ops.take(noise, rows, axis=0)
            row_labels = None if labels is None else ops.take(labels, rows, axis=0)
            drawn = self._route_rows(ops.take(member_indices, rows), row_noise, row_labels)
            is_rejected = find_rejected(rows, row_noise, drawn, row_labels)
            return (
                draw_count + 1,
                ops.matmul(noise, rotation),
                ops.scatter_update(examples, rows[:, None], drawn),
                ops.scatter_update(is_pending, rows[:, None], ops.cast(is_rejected, "int32")),
            )

        def should_continue(draw_count: Tensor, *state: Tensor) -> Tensor:
            return ops.logical_and(draw_count < _MAX_DRAWS, ops.any(state[-1] > 0))

        examples = ops.zeros((ops.shape(noise)[0], *self.example_shape), "float32")
        state = (ops.convert_to_tensor(0), noise, examples, ops.ones_like(member_indices))
        return backend.run_dynamic_loop(should_continue, redraw, state)[2]

    def call(self, inputs: TensorTree) -> Tensor:
        """Generates one example per latent vector.

        Args:
            inputs: Standard normal values of shape `(batch_size, latent_dim)`, with one-hot labels
                if the mixture is conditional. Column 0 selects the member, which receives the
                following columns.

        Returns:
            A tensor of shape `(batch_size, *example_shape)`.
        """
        latents, labels = unpack_inputs(inputs)
        member_indices = sample_categorical(self.probabilities, latents[:, 0])
        if self.cell_classifier is None or not self.cell_classifier.is_fitted:
            return self._route_rows(member_indices, latents[:, 1:], labels)
        return self._sample_with_rejection(
            self.cell_classifier, member_indices, latents[:, 1:], labels
        )

    def get_exported_state(self) -> list[object]:
        # A loaded export reads the first class probabilities in this list.
        variables = [*self._list_class_variables(), self.probabilities]
        return [
            *(variable.value for variable in variables),
            *(state for member in self.members for state in member.get_exported_state()),
        ]
