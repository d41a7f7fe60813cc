"""A callback that scores a GAN during training."""

import logging

import keras
import numpy as np

from tf_discgan.backend.types import Logs
from tf_discgan.data import arrays
from tf_discgan.data.loading import Source
from tf_discgan.data.validation import ValueRange
from tf_discgan.evaluation import sources
from tf_discgan.evaluation.embedding import Embedding
from tf_discgan.evaluation.registry import EmbeddingIdentifier
from tf_discgan.evaluation.scoring import compare_statistics
from tf_discgan.evaluation.statistics import Statistics, get_cached_statistics
from tf_discgan.metrics.neighbours import compute_neighbour_distances, drop_duplicate_rows
from tf_discgan.models.base import GenerativeModel
from tf_discgan.utils.arguments import check_integer

COLLAPSE_THRESHOLD = 0.3
_logger = logging.getLogger("tf_discgan")


def _compute_median_neighbour_distance(features: np.ndarray) -> float:
    return float(np.sqrt(np.median(compute_neighbour_distances(features, 1))))


class ScoreMonitor(keras.callbacks.Callback):
    """Adds `fid`, `kid` and `diversity` to each epoch's logs, and warns of mode collapse.

    List it before `ModelCheckpoint(monitor="fid", mode="min")`. `diversity` is the samples' median
    nearest-neighbour distance divided by the real examples'. It is near 1 for a generator that
    matches the data, and near 0 for one that repeats its outputs. Below 0.3, a warning is logged.

    Args:
        data: The real examples: an array, a tf.data pipeline or a source of `load_images`.
        embedding: See `get_embedding`. Defaults to "random_conv" for images and "fourier" for
            vectors, which need no download.
        count: The number of samples, and the maximum number of real examples.
        value_range: The (minimum, maximum) pixel values of images in `data` that are neither uint8
            nor in [-1, 1].

    Example:
        gan = dg.GAN(dg.networks.mlp_generator(2), dg.networks.mlp_discriminator(2))
        data = np.random.default_rng(0).normal(size=(256, 2))
        history = gan.fit(data, callbacks=[dg.ScoreMonitor(data, count=100)])
        print(history.history["fid"])
    """

    def __init__(
        self,
        data: Source,
        embedding: EmbeddingIdentifier | None = None,
        count: int = 1000,
        value_range: ValueRange | None = None,
    ) -> None:
        super().__init__()
        self._data, self._embedding_identifier, self._value_range = data, embedding, value_range
        self.count = check_integer("count", count, minimum=2)
        self.is_collapsed = False
        self._reference: tuple[Embedding, Statistics] | None = None

    def get_real_statistics(self, model: GenerativeModel) -> tuple[Embedding, Statistics]:
        """Computes the statistics of the real data on the first call, and then reuses them.

        Args:
            model: The model whose `example_shape` the data is conformed to.

        Returns:
            A tuple `(embedding, real_statistics)`.
        """
        if self._reference is None:
            shape, identifier = model.example_shape, self._embedding_identifier
            if identifier is None and arrays.is_image(shape):
                identifier = "random_conv"
            real, embedding = sources.select_real_examples(
                self._data, shape, identifier, self._value_range
            )
            self._reference = embedding, get_cached_statistics(real[: self.count], embedding)
        return self._reference

    def compute_scores(self, model: GenerativeModel) -> dict[str, float]:
        """Scores a model, and logs a warning if it has collapsed since the previous call.

        Args:
            model: The model to sample from, with the seed 0.

        Returns:
            A dictionary with the keys `fid`, `kid` and `diversity`.
        """
        embedding, real = self.get_real_statistics(model)
        generated = sources.compute_sample_statistics(
            model, embedding, self.count, seed=0, max_feature_rows=self.count
        )
        scores = compare_statistics(real, generated, ["fid", "kid"])
        # Neighbour distances decrease with the row count, so truncate the samples to match.
        real_rows = drop_duplicate_rows(real.features)
        sample_rows = generated.features[: max(2, len(real_rows))]
        real_distance = _compute_median_neighbour_distance(real_rows) if len(real_rows) > 1 else 0.0
        sample_distance = _compute_median_neighbour_distance(sample_rows)
        diversity = sample_distance / real_distance if real_distance else 1.0
        was_collapsed, self.is_collapsed = self.is_collapsed, diversity < COLLAPSE_THRESHOLD
        if self.is_collapsed and not was_collapsed:
            _logger.warning(
                "The generator has collapsed: its `diversity` is %.0f%% of the data's. This can be "
                "transient early in training. If it persists, use an earlier generator snapshot or "
                "a lower learning rate.",
                100 * diversity,
            )
        return {"fid": scores.fid or 0.0, "kid": scores.kid or 0.0, "diversity": diversity}

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.get_real_statistics(self.model)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        scores = self.compute_scores(self.model)
        if logs is not None:
            logs.update(scores)
