"""A mixture member: any generator, adapted to standard normal latents and images in [-1, 1]."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike
from tqdm import trange

from tf_discgan.backbones import hub
from tf_discgan.backend.types import Config
from tf_discgan.data.loading import Source, read_examples
from tf_discgan.data.validation import SIGNED_RANGE, ValueRange
from tf_discgan.ensemble.sample_pool import SamplePool
from tf_discgan.evaluation.statistics import Selection
from tf_discgan.models.base import GenerativeModel
from tf_discgan.models.gan import GAN
from tf_discgan.models.sampler import Sampler
from tf_discgan.networks.adapters import copy_network, get_input_sizes
from tf_discgan.saving.conventions import AdaptedGenerator
from tf_discgan.saving.loading import is_model_source, load_unadapted_model
from tf_discgan.saving.modules import ModuleGenerator
from tf_discgan.utils.arguments import check_integer
from tf_discgan.utils.serialization import serializable

type SamplingFunction = Callable[[int, int], ArrayLike]
type MemberSource = keras.Model | Source | SamplingFunction

_SAMPLES_PER_CALL = 100


def describe_source(source: object) -> str:
    """Returns a short name for `source`. A path is truncated to its last two components."""
    if isinstance(source, (str, os.PathLike)):
        location = os.fspath(source)
        return (
            location if hub.is_handle(location) else "/".join(Path(location).parts[-2:]).lstrip("/")
        )
    return getattr(source, "label", None) or getattr(
        source, "name", getattr(source, "__name__", "samples")
    )


def _freeze_model(source: MemberSource) -> tuple[GenerativeModel, bool]:
    """Returns a model unaffected by later training, and whether another library created it."""
    model = load_unadapted_model(source)
    if isinstance(model, ModuleGenerator):
        return model, model is not source and not model.is_library_export
    if isinstance(model, GenerativeModel):
        return model.snapshot() if isinstance(model, GAN) else model, False
    get_input_sizes(model)  # Reject an unbuilt model here, since `copy_network` would fail on it.
    return Sampler(copy_network(model, model.weights), output_range=SIGNED_RANGE), True


def _draw_samples(function: SamplingFunction, count: int) -> np.ndarray:
    """Calls `function` in batches, each with its own seed."""
    batches = []
    for start in trange(0, count, _SAMPLES_PER_CALL, delay=3, leave=False, disable=None):
        batch_size = min(_SAMPLES_PER_CALL, count - start)
        batch = np.asarray(function(batch_size, start // _SAMPLES_PER_CALL))
        if batch.shape[:1] != (batch_size,):
            raise ValueError(
                f"A sampling function must return `count` examples. Received: count={batch_size}, "
                f"and a result of shape {batch.shape}"
            )
        batches.append(batch)
    return np.concatenate(batches)


@serializable
class Member(AdaptedGenerator):
    """A generator with explicit latent and output conventions.

    `EDGAN` wraps each of its members in this class. Construct one to override the defaults: a
    module with the signature `generator` follows compare_gan, with uniform latents and outputs in
    (0, 1). Any other source has normal latents, and requires `output_range` unless its outputs
    are detected to be in (-1, 1).

    Args:
        source: Anything that `load_model` accepts, a directory, file or array of samples, or a
            function of `(count, seed)` that returns channels-last examples, which are stored.
        latents: The latent distribution of `source`: "normal", or "uniform" on [-1, 1].
        output_range: The (minimum, maximum) pixel values of `source`, such as (0, 1) or (0, 255).
        label: The member's name in tables and error messages.
        count: The number of samples to store from a function.
        **kwargs: Base Keras model arguments, such as `name`.

    Example:
        samples = np.random.default_rng(0).uniform(size=(20, 8, 8, 3))
        member = dg.Member(samples, output_range=(0, 1), label="stored samples")
        mixture = dg.EDGAN([member])
    """

    def __init__(
        self,
        source: MemberSource,
        latents: str | None = None,
        output_range: ValueRange | None = None,
        label: str | None = None,
        count: int = 10_000,
        **kwargs: Any,
    ) -> None:
        label = label or describe_source(source)
        if callable(source) and not isinstance(source, keras.Model):
            source = _draw_samples(source, check_integer("count", count))
        if is_model_source(source):
            model, is_third_party = _freeze_model(source)
        else:
            samples = read_examples(source, value_range=output_range, argument_name="output_range")
            model, is_third_party, output_range = SamplePool.from_examples(samples), False, None
        super().__init__(model, latents, output_range, is_third_party, **kwargs)
        self.label = label

    @property
    def stored_samples(self) -> Selection | None:
        """The examples of a member that has no generator."""
        if isinstance(self.source, SamplePool) and self.output_range == SIGNED_RANGE:
            return Selection.from_examples(keras.ops.convert_to_numpy(self.source.samples))
        return None

    def get_config(self) -> Config:
        return {**super().get_config(), "label": self.label}
