"""EDGAN: the mixture of trained generators that is closest to the data."""

from collections.abc import Sequence
from typing import Any, Self

import keras

from tf_discgan.backend.types import Config, Shape
from tf_discgan.data import arrays
from tf_discgan.data.loading import Source, read_images
from tf_discgan.data.validation import ValueRange
from tf_discgan.ensemble.cells import CLASSIFIER_BACKBONE
from tf_discgan.ensemble.fitting import MixtureFitter
from tf_discgan.ensemble.frechet_solver import MAX_CELLS
from tf_discgan.ensemble.members import Member, MemberSource
from tf_discgan.ensemble.mixture import MixtureModel, add_member_context
from tf_discgan.ensemble.solver import DEFAULT_GAP, MAX_MEMBERS, OBJECTIVES, check_gap
from tf_discgan.evaluation.registry import EMBEDDING_NAMES, EmbeddingIdentifier, get_network_name
from tf_discgan.evaluation.scoring import DEFAULT_SAMPLE_COUNT
from tf_discgan.evaluation.sources import select_real_examples
from tf_discgan.evaluation.statistics import Selection
from tf_discgan.utils.arguments import check_choice, check_integer
from tf_discgan.utils.serialization import serializable

_UNSAVED_EMBEDDING = "unsaved"
_DEFAULT_CELL_COUNT = 30
_DEFAULT_FRECHET_EMBEDDING = "resnet18_96"


def _create_members(sources: Sequence[MemberSource], count: int) -> list[Member]:
    is_sequence = isinstance(sources, (list, tuple))
    if not is_sequence or not 1 <= len(sources) <= MAX_MEMBERS:
        received = (
            f"len(members)={len(sources)}"
            if is_sequence
            else f"type(members)={type(sources).__name__}"
        )
        raise ValueError(
            f"`members` must be a list of 1 to {MAX_MEMBERS} generators. Received: {received}"
        )
    members = []
    for index, source in enumerate(sources):
        with add_member_context(index, source):
            members.append(source if isinstance(source, Member) else Member(source, count=count))
    return members


@serializable
class EDGAN(MixtureModel):
    """A mixture of generators. Each sample comes from one member, chosen by `mixture_weights`.

    The weights are uniform until `fit` solves for them. The paper's method is
    `objective="spectral"`.

    Args:
        members: A list of `Member` instances, or of sources that `Member` accepts. Generators are
            copied. If their image shapes differ, `fit` converts them to the data's.
        embedding: As for `evaluate`. Defaults to "resnet18_96" for images with the "frechet"
            objective. For vectors, "identity" is the paper's linear setting, which cannot
            distinguish most arrangements of modes; the default, "fourier", can.
        count: The number of samples per member, and the maximum number of real examples.
        gap: The relative optimality gap at which the solver stops.
        seed: The seed from which `fit` derives the members' samples.
        objective: "frechet", the default for images, or "spectral", the default for vectors. With
            "frechet", `fit` holds data out and shrinks towards the best member, and members that
            all have the same classes make a conditional mixture.
        cell_count: The number of cells per member, which the "frechet" objective weights
            separately. Defaults to 30 for images with that objective, and otherwise to 1.
        **kwargs: Base Keras model arguments, such as `name`.

    Example:
        rng = np.random.default_rng(0)
        left, right = rng.normal(-2, 1, (500, 2)), rng.normal(2, 1, (500, 2))
        mixture = dg.EDGAN([left, right])
        mixture.fit(np.concatenate([left[:100], right[:300]]))
        print(mixture.mixture_weights)  # Approximately [0.25, 0.75].
        samples = mixture.sample(8, seed=0)
    """

    def __init__(
        self,
        members: Sequence[MemberSource],
        embedding: EmbeddingIdentifier | None = None,
        count: int = DEFAULT_SAMPLE_COUNT,
        gap: float = DEFAULT_GAP,
        seed: int = 0,
        objective: str | None = None,
        cell_count: int | None = None,
        **kwargs: Any,
    ) -> None:
        members = _create_members(members, check_integer("count", count, minimum=2))
        is_image = arrays.is_image(members[0].example_shape)
        objective = objective or ("frechet" if is_image or (cell_count or 1) > 1 else "spectral")
        check_choice("objective", objective, OBJECTIVES)
        is_frechet, max_cell_count = objective == "frechet", MAX_CELLS // len(members)
        if cell_count is None:
            cell_count = min(_DEFAULT_CELL_COUNT, max_cell_count) if is_frechet and is_image else 1
        if check_integer("cell_count", cell_count, maximum=max_cell_count) > 1 and not is_frechet:
            raise ValueError(
                "Cells require objective='frechet', because the spectral norm gains nothing from "
                f"them. Received: cell_count={cell_count}, objective={objective!r}"
            )
        super().__init__(members, has_cells=cell_count > 1, keep_labels=is_frechet, **kwargs)
        if embedding is None and is_frechet and is_image:
            embedding = _DEFAULT_FRECHET_EMBEDDING
        # Use a closure, so that Keras does not track an embedding model as a sublayer.
        self.get_embedding_identifier = lambda: embedding
        self.count, self.gap = count, check_gap(gap)
        self.seed = check_integer("seed", seed, minimum=0, maximum=2**30)
        self.objective, self.cell_count = objective, cell_count
        self.training_networks = self._list_member_networks()

    def _list_member_networks(self) -> list[str]:
        return sorted({name for x in self.members for name in x.training_networks})

    @property
    def has_mixed_shapes(self) -> bool:
        return len({member.example_shape for member in self.members}) > 1

    def fit(
        self,
        x: Source | Selection,
        y: object = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        value_range: ValueRange | None = None,
    ) -> keras.callbacks.History:
        """Embeds the data and each member's samples, and solves for the weights.

        Args:
            x: The real examples: an array, a tf.data pipeline or a source of `load_images`.
            y: Ignored. Like `batch_size`, `epochs` and `verbose`, it exists for compatibility with
                `keras.Model.fit`.
            batch_size: Ignored.
            epochs: Ignored.
            verbose: Ignored.
            value_range: The (minimum, maximum) pixel values of images that are neither uint8 nor
                in [-1, 1].

        Returns:
            A `History` with one epoch. `discrepancy` and `frechet_distance` are the result's, on
            the fitted examples, and `lower_bound` bounds the objective over all weights. The
            "frechet" objective adds the solver's certified `gap`, the `held_out_gain` over the best
            member with its 95% `held_out_margin`, and the `shrinkage` towards that member.
        """
        identifier = self.get_embedding_identifier()
        if identifier == _UNSAVED_EMBEDDING:
            raise ValueError(
                "This mixture's `embedding` was not saved, because it was not a built-in name. "
                "To fit again, use `EDGAN(mixture.members, embedding=...)`."
            )
        if self.has_mixed_shapes:
            if not isinstance(x, Selection):
                x = Selection.from_examples(read_images(x, value_range=value_range))
            self.example_shape = x.shape
            self.discard_compiled_functions()
        real, embedding = select_real_examples(x, self.example_shape, identifier, value_range)
        fitter = MixtureFitter(self, embedding, self.count, self.gap, self.seed)
        if self.objective == "spectral":
            logs = fitter.fit_spectral(real)
        else:
            logs = fitter.fit_frechet(real, self.cell_count)
        networks = {*self._list_member_networks()}
        if network_name := get_network_name(embedding.name):
            networks |= {network_name, *[CLASSIFIER_BACKBONE] * (self.cell_count > 1)}
        elif embedding.name == "random_conv":
            networks.add(embedding.name)
        self.training_networks = sorted(networks)
        history = keras.callbacks.History()
        history.set_model(self)
        history.on_train_begin()
        history.on_epoch_end(0, logs)
        return history

    def get_config(self) -> Config:
        embedding = self.get_embedding_identifier()
        # Save only built-in names: a path or handle in an untrusted file could execute code.
        is_built_in = embedding is None or (
            isinstance(embedding, str) and embedding in EMBEDDING_NAMES
        )
        setting_names = ("count", "gap", "seed", "objective", "cell_count", "example_shape")
        return {
            **super().get_config(),
            "members": keras.saving.serialize_keras_object(list(self.members)),
            "embedding": embedding if is_built_in else _UNSAVED_EMBEDDING,
            **{name: getattr(self, name) for name in setting_names},
        }

    @classmethod
    def from_config(cls, config: Config, custom_objects: dict[str, object] | None = None) -> Self:
        if not all(isinstance(member, dict) and "module" in member for member in config["members"]):
            raise ValueError(
                "Each entry of `config['members']` must be a model, not a path or a handle."
            )
        config = {"objective": "spectral", **config}  # Release 0.1.0 stored no objective.
        if config["embedding"] not in (None, *EMBEDDING_NAMES):
            config["embedding"] = _UNSAVED_EMBEDDING
        shape: Shape = keras.saving.deserialize_keras_object(config.pop("example_shape", None))
        mixture = super().from_config(config, custom_objects)
        mixture.example_shape = tuple(shape or mixture.example_shape)
        return mixture
