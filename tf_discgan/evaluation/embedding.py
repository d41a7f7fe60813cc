"""An embedding maps examples to feature rows, and optionally to class logits."""

import math
from collections.abc import Callable, Iterable, Iterator

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from tf_discgan.backend import backend
from tf_discgan.backend.types import Shape, Strategy, Tensor, TensorTree
from tf_discgan.data import arrays
from tf_discgan.data.shuffling import rebatch_rows
from tf_discgan.data.validation import NOT_FINITE_MESSAGE, ValueRange, validate_examples
from tf_discgan.utils.resizing import resize_images

type EmbeddingOutputs = dict[str, np.ndarray]
_RESIZED_PIXELS_PER_BATCH = 2**19


class Embedding:
    """A feature extractor with its preprocessing.

    Args:
        name: The name that identifies the embedding in results.
        network: Maps float32 examples (images in [-1, 1]) to features, or to a dictionary with the
            keys `features` and `logits`.
        size: The (height, width) to resize images to. By default they are not resized.
        channels: 3 to tile greyscale images to RGB.
        legacy_resize: Whether to use TensorFlow 1's resizing, which published FIDs assume.
        cached: Whether to cache the statistics of real data and stored samples on disk.

    Example:
        embedding = dg.Embedding("channel means", lambda x: keras.ops.mean(x, axis=(1, 2)))
        features = embedding(np.zeros((4, 8, 8, 3), "uint8"))  # Shape (4, 3).
    """

    def __init__(
        self,
        name: str,
        network: Callable[[Tensor], TensorTree],
        size: Shape | None = None,
        channels: int | None = None,
        legacy_resize: bool = False,
        cached: bool = True,
    ) -> None:
        self.name, self.size, self.channels, self.cached = name, size, channels, cached
        self._network, self._uses_legacy_resize = network, legacy_resize
        # Arrays fitted to the data. Saved statistics include them, to restore the embedding.
        self.fitted_state: dict[str, np.ndarray] = {}
        self._compiled_function = backend.compile_function(self._compute_outputs)

    @property
    def resize(self) -> str:
        """The resize method and target size, as reported in `Scores.resize`."""
        if self.size is None:
            return "none"
        method = "TensorFlow 1 bilinear" if self._uses_legacy_resize else "antialiased bilinear"
        return f"{method} to {self.size[0]}x{self.size[1]}"

    def _compute_outputs(self, examples: Tensor) -> dict[str, Tensor]:
        x = arrays.convert_to_float(examples)
        if self.channels == 3 and x.shape[-1] == 1:
            x = ops.tile(x, (1, 1, 1, 3))
        if self.size is not None:
            x = resize_images(x, self.size, self._uses_legacy_resize)
        outputs = self._network(x)
        outputs = outputs if isinstance(outputs, dict) else {"features": outputs}
        return {
            name: ops.cast(ops.reshape(rows, (ops.shape(x)[0], -1)), "float32")
            for name, rows in outputs.items()
        }

    def _check_example_shape(self, shape: Shape) -> None:
        if self.size or self.channels:
            is_valid = arrays.is_image(shape) and self.channels in (None, shape[2], 3 * shape[2])
            if not is_valid:
                raise ValueError(
                    f"The embedding {self.name} requires greyscale or RGB images. For vectors, "
                    f"use 'fourier' or 'identity'. Received: example_shape={shape}"
                )

    def embed_batches(
        self, examples: Iterable[np.ndarray], shape: Shape, strategy: Strategy | None = None
    ) -> Iterator[EmbeddingOutputs]:
        """Embeds a stream of batches. Images are quantised to 8 bits.

        Args:
            examples: Batches of any sizes. Images are uint8, or floats in [-1, 1].
            shape: The shape of one example.
            strategy: An optional distribution strategy that shards each batch over its replicas.

        Yields:
            A dictionary with `features`, and with `logits` if the network has them. The examples
            are rebatched, so the output batch size is independent of the input's.
        """
        self._check_example_shape(shape)
        is_image = arrays.is_image(shape)
        pixel_count = max(math.prod(self.size or ()), math.prod(shape[:2]))
        max_batch_size = 256 if is_image else 4096
        batch_size = int(np.clip(_RESIZED_PIXELS_PER_BATCH // pixel_count, 1, max_batch_size))
        if backend.has_accelerator():
            batch_size *= 16
        for (batch,) in rebatch_rows(zip(examples), batch_size):
            if batch.dtype != np.uint8 and not np.isfinite(batch).all():
                raise ValueError(NOT_FINITE_MESSAGE)
            batch = (
                arrays.convert_to_uint8(batch) if is_image else batch.astype(np.float32, copy=False)
            )
            # TF32 changes features by about 1e-3, so a GPU's statistics would not match a CPU's.
            with backend.disable_tf32():
                outputs = backend.run_sharded(strategy, self._compiled_function, batch)
                outputs = keras.tree.map_structure(ops.convert_to_numpy, outputs)
            if not np.isfinite(outputs["features"]).all():
                raise ValueError(f"The embedding {self.name} returned NaN or infinite features.")
            yield outputs

    def __call__(self, examples: ArrayLike, value_range: ValueRange | None = None) -> np.ndarray:
        """Computes the features of an array of examples.

        Args:
            examples: An array of images or vectors.
            value_range: The (minimum, maximum) pixel values of images that are neither uint8 nor
                in [-1, 1].

        Returns:
            A float32 array of shape `(example_count, feature_count)`.
        """
        validated = validate_examples(examples, value_range=value_range)
        outputs = self.embed_batches([validated], validated.shape[1:])
        return np.concatenate([batch["features"] for batch in outputs])
