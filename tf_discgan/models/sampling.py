"""Seeded sampling, for every model that maps latents to examples."""

import functools
import math
import numbers
import reprlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from tf_discgan.backend import backend
from tf_discgan.backend.keras_compat import flatten_layers
from tf_discgan.backend.types import Dataset, Shape, Tensor, TensorTree
from tf_discgan.data import arrays, validation
from tf_discgan.data.labels import validate_class_names, validate_labels
from tf_discgan.data.validation import SIGNED_RANGE, ValueRange
from tf_discgan.networks.adapters import get_input_sizes, pack_inputs, rescale_outputs
from tf_discgan.utils.arguments import check_integer
from tf_discgan.utils.seeds import StatelessSeed, sample_categorical

# Maximum value counts of a batch and of its largest feature map. Smaller batches are slower.
_VALUES_PER_BATCH, _ACTIVATIONS_PER_BATCH = 2**24, 2**25
# `sample_batches` uses smaller batches, because its callers need bounded memory.
_VALUES_PER_STREAMED_BATCH = 2**20
# The size ratio of the largest feature map to an example, if no layer declares its output.
_ASSUMED_EXPANSION = 32
# The latents of a call are drawn at once, and `sample` also stores all of its examples.
MAX_LATENT_VALUES, MAX_SAMPLE_VALUES = 2**28, 2**32
_RANGE_PROBE_COUNT = 16
# A generator without a final tanh exceeds [-1, 1] slightly.
_OUTPUT_LIMIT = 2.0


def _resolve_seed(seed: int | None) -> int:
    if seed is None:
        return int(np.random.default_rng().integers(2**31 - 2))
    return check_integer("seed", seed, minimum=0)


class SamplingModel(keras.Model):
    """Maps standard normal latents, or [latents, one-hot labels], to float32 examples."""

    latent_dim: int
    example_shape: Shape
    # False if a latent value selects among discrete choices, as in a mixture.
    has_continuous_latents = True

    def __init__(self, **kwargs: Any) -> None:
        # The nested networks keep their own dtype policies.
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.class_names: list[str] = []
        # The pretrained networks that it was trained or fitted against, which overrate it.
        self.training_networks: list[str] = []
        # Set by `load_model`, so that evaluation can identify the run's training data.
        self.source_path: Path | None = None
        self.export_fingerprints = b""
        self._compiled_call: Callable[[TensorTree], Tensor] | None = None

    def _check_output_range(
        self,
        generate: Callable[[TensorTree], Tensor],
        output_range: ValueRange | None,
        limit: float = _OUTPUT_LIMIT,
    ) -> None:
        """Raises if generated images do not match `output_range`, which defaults to [-1, 1]."""
        if not arrays.is_image(self.example_shape):
            return
        images = ops.cast(generate(self.draw_inputs(_RANGE_PROBE_COUNT, 0)), "float32")
        extrema = validation.compute_extrema(ops.convert_to_numpy(images))
        if output_range is None:
            validation.check_signed_range(*extrema, "output_range", limit)
        else:
            validation.check_explicit_range(*extrema, output_range, "output_range")

    def _set_generator(
        self,
        generator: keras.Model,
        class_names: Sequence[str],
        output_range: ValueRange | None,
        output_limit: float = _OUTPUT_LIMIT,
    ) -> None:
        """Sets `generator`, and infers `latent_dim`, `class_names` and `example_shape`."""
        output_range = validation.check_value_range(output_range, "output_range")
        self.latent_dim, class_count = [*get_input_sizes(generator), 0][:2]
        self.class_names = validate_class_names(class_names if len(class_names) else class_count)
        if len(self.class_names) != class_count:
            raise ValueError(
                f"`class_names` must have {class_count} names, one per class of the generator. "
                f"Build the generator with `classes={len(self.class_names)}`, or change the "
                f"names. Received: len(class_names)={len(self.class_names)}"
            )
        labels = keras.KerasTensor((None, class_count)) if class_count else None
        outputs = generator(pack_inputs(keras.KerasTensor((None, self.latent_dim)), labels))
        self.example_shape = tuple(outputs.shape[1:])
        self.generator = rescale_outputs(generator, output_range or SIGNED_RANGE)
        if class_count:
            self._add_class_probabilities(np.full(class_count, 1 / class_count))
        if output_range is None:
            self._check_output_range(generator, None, output_limit)

    def _add_class_probabilities(self, values: ArrayLike) -> None:
        self.class_probabilities = self.add_weight(
            name="class_shares", shape=np.shape(values), initializer="zeros", trainable=False
        )
        self.class_probabilities.assign(np.array(ops.convert_to_numpy(values), np.float32))

    def _list_class_variables(self) -> list[keras.Variable]:
        return [self.class_probabilities] if self.class_names else []

    def prepare_to_sample(self) -> None:
        """Updates any stale state that `call` reads."""

    def generate_batch(self, inputs: TensorTree) -> np.ndarray:
        """Runs `call` on NumPy inputs, compiled unless the model runs eagerly."""
        if self.run_eagerly:
            tensors = keras.tree.map_structure(ops.convert_to_tensor, inputs)
            return ops.convert_to_numpy(self.call(tensors))
        if self._compiled_call is None:
            self._compiled_call = backend.compile_method(self, type(self).call)
        return np.asarray(self._compiled_call(inputs))

    def compute_output_shape(self, input_shape: TensorTree) -> Shape:
        return ((input_shape[0] if self.class_names else input_shape)[0], *self.example_shape)

    def encode_one_hot(self, labels: Tensor) -> Tensor:
        return ops.one_hot(labels, len(self.class_names), dtype="float32")

    def draw_latents(self, count: Tensor, seed: Tensor) -> Tensor:
        shape = (count, self.latent_dim)
        return keras.random.normal(shape, dtype="float32", seed=StatelessSeed(0, "sample", seed))

    def sample_class_indices(self, count: Tensor, seed: Tensor) -> Tensor:
        """Draws the default class indices of `sample`, with the training data's frequencies."""
        normal = keras.random.normal(
            (count,), dtype="float32", seed=StatelessSeed(0, "labels", seed)
        )
        return sample_categorical(self.class_probabilities, normal)

    def draw_inputs(self, count: Tensor, seed: Tensor) -> TensorTree:
        labels = (
            self.encode_one_hot(self.sample_class_indices(count, seed))
            if self.class_names
            else None
        )
        return pack_inputs(self.draw_latents(count, seed), labels)

    def _resolve_labels(self, labels: ArrayLike | None, count: int, seed: int) -> np.ndarray | None:
        if labels is None:
            return (
                ops.convert_to_numpy(self.sample_class_indices(count, seed))
                if self.class_names
                else None
            )
        if not self.class_names:
            raise ValueError(
                "This model has no classes. Omit `labels`, or train a model with `classes=` or "
                f"--labels. Received: labels={reprlib.repr(labels)}"
            )
        labels = np.full(count, labels) if np.ndim(labels) == 0 else np.asarray(labels)
        names = list(self.class_names)
        are_names_ambiguous = all(map(str.isdecimal, names)) and names != validate_class_names(
            len(names)
        )
        if are_names_ambiguous and labels.ndim == 1 and labels.dtype.kind not in "OSU":
            raise ValueError(
                f"`class_names` are numeric, starting with {names[:5]}, so a number could be a "
                "name or an index. Pass `labels` as strings. "
                f"Received: labels.dtype={labels.dtype}"
            )
        return validate_labels(labels, names, count)

    @functools.cached_property
    def _activation_count(self) -> int:
        """The size of one example's largest layer output, among the layers that declare one."""
        outputs = keras.tree.flatten([getattr(x, "output", ()) for x in flatten_layers(self)])
        sizes = [math.prod(side or 1 for side in x.shape[1:]) for x in outputs]
        return max(sizes, default=_ASSUMED_EXPANSION * math.prod(self.example_shape))

    def check_sample_count(self, count: int) -> int:
        return check_integer("count", count, maximum=MAX_LATENT_VALUES // self.latent_dim)

    def check_stored_count(self, count: int) -> int:
        if self.check_sample_count(count) * math.prod(self.example_shape) > MAX_SAMPLE_VALUES:
            raise ValueError(
                f"`count` examples of shape {self.example_shape} exceed the limit of "
                f"{MAX_SAMPLE_VALUES:,} values. Use `sample_batches`. Received: count={count}"
            )
        return count

    def check_continuous_latents(self, operation: str) -> None:
        if not self.has_continuous_latents:
            raise ValueError(
                f"`{operation}` requires a single generator, since the latents of a mixture or of "
                "stored samples select among discrete choices. Use the model of one member."
            )

    def resolve_class_weights(
        self, labels: ArrayLike | None, count: int, seed: int
    ) -> np.ndarray | None:
        """Returns one row per example. Rows of class weights pass, and may blend classes."""
        if self.class_names and np.shape(labels) == (count, len(self.class_names)):  # type: ignore[arg-type]
            weights = np.asarray(labels, np.float32)
            if not np.isfinite(weights).all():
                raise ValueError("`labels` contains NaN or infinite class weights.")
            return weights
        indices = self._resolve_labels(labels, count, seed)
        return None if indices is None else np.asarray(self.encode_one_hot(indices))

    def sample_latents(
        self, count: int, seed: int | None = None, truncation: float = 1.0
    ) -> np.ndarray:
        """Draws the latents that `sample` uses with the same arguments.

        Args:
            count: The number of latent vectors.
            seed: A non-negative integer. `None` selects a random seed.
            truncation: A factor from 0 to 2 for the latents. Below 1, the examples are more
                typical and less varied.

        Returns:
            A float32 array of shape (count, latent_dim).

        Example:
            latents = dg.Sampler(dg.networks.mlp_generator(2)).sample_latents(8, seed=0)
        """
        if not (isinstance(truncation, numbers.Real) and 0 <= float(truncation) <= 2):
            raise ValueError(f"`truncation` must be in [0, 2]. Received: truncation={truncation!r}")
        if truncation != 1:
            self.check_continuous_latents("truncation")
        latents = self.draw_latents(self.check_sample_count(count), _resolve_seed(seed))
        return np.float32(truncation) * ops.convert_to_numpy(latents)

    def sample_batches(
        self,
        count: int,
        seed: int | None = None,
        labels: ArrayLike | None = None,
        truncation: float = 1.0,
    ) -> Iterator[np.ndarray]:
        """Generates the examples of `sample` in batches, for counts that do not fit in memory.

        Args:
            count: The total number of examples.
            seed: A non-negative integer. `None` selects a random seed.
            labels: For a conditional model, one class or `count` classes, by name or index.
            truncation: See `sample_latents`.

        Returns:
            An iterator of float32 arrays of shape (batch, *example_shape).

        Example:
            model = dg.Sampler(dg.networks.mlp_generator(2))
            mean = sum(batch.sum(axis=0) for batch in model.sample_batches(1000, seed=0)) / 1000
        """
        seed = _resolve_seed(seed)
        latents = self.sample_latents(count, seed, truncation)
        return map(
            np.array, self.iterate_examples(latents, self._resolve_labels(labels, count, seed))
        )

    def iterate_examples(
        self,
        latents: np.ndarray,
        labels: np.ndarray | None,
        max_values: int = _VALUES_PER_STREAMED_BATCH,
    ) -> Iterator[np.ndarray]:
        """Yields views that may be read-only. `labels` are indices, or rows of class weights."""
        self.prepare_to_sample()
        batch_size = max_values // math.prod(self.example_shape)
        batch_size = max(1, min(batch_size, _ACTIVATIONS_PER_BATCH // self._activation_count))
        for start in range(0, len(latents), batch_size):
            weights = None if labels is None else labels[start : start + batch_size]
            if weights is not None and weights.ndim == 1:
                weights = np.asarray(self.encode_one_hot(weights))
            yield self.generate_batch(pack_inputs(latents[start : start + batch_size], weights))

    def collect_examples(self, latents: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        examples = np.empty(
            (self.check_stored_count(len(latents)), *self.example_shape), np.float32
        )
        start = 0
        for batch in self.iterate_examples(latents, labels, _VALUES_PER_BATCH):
            if len(batch) == len(latents):
                return np.require(batch, requirements="W")
            examples[start : start + len(batch)] = batch
            start += len(batch)
        return examples

    def sample(
        self,
        count: int,
        seed: int | None = None,
        labels: ArrayLike | None = None,
        truncation: float = 1.0,
    ) -> np.ndarray:
        """Generates examples. Equal seeds give equal examples.

        Args:
            count: The number of examples.
            seed: A non-negative integer. `None` selects a random seed.
            labels: For a conditional model, one class or `count` classes, by name or index. By
                default they are drawn with the class frequencies of the training data.
            truncation: A factor from 0 to 2 for the latents. Below 1, the examples are more
                typical and less varied.

        Returns:
            A float32 array of shape (count, *example_shape). Images are in [-1, 1].

        Example:
            model = dg.Sampler(dg.networks.mlp_generator(2, classes=2), ["cat", "dog"])
            examples = model.sample(8, seed=0, labels="dog")
        """
        seed = _resolve_seed(seed)
        latents = self.sample_latents(self.check_stored_count(count), seed, truncation)
        return self.collect_examples(latents, self._resolve_labels(labels, count, seed))

    def predict(self, x: TensorTree | Dataset, *args: Any, **kwargs: Any) -> np.ndarray:
        """Generates examples from the given latents, in batches.

        Args:
            x: Latents of shape (count, latent_dim), or a pipeline of them. A conditional model
                takes [latents, labels], with labels as indices, names or rows of class weights.
            *args: Passed to `keras.Model.predict`.
            **kwargs: Passed to `keras.Model.predict`.

        Returns:
            A float32 array of shape (count, *example_shape).
        """
        if self.class_names and not arrays.is_pipeline(x):
            if not (isinstance(x, (list, tuple)) and len(x) == 2):
                raise ValueError(
                    "This model is conditional, so `x` must be [latents, labels]. "
                    f"Received: type(x)={type(x).__name__}"
                )
            x = [x[0], self.resolve_class_weights(x[1], len(x[0]), 0)]
        self.prepare_to_sample()
        return super().predict(x, *args, **kwargs)
