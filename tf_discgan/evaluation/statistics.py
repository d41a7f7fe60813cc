"""The feature statistics that the metrics need, computed in one pass and cached on disk."""

import collections
import dataclasses
import hashlib
import json
import logging
import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import numpy as np
from tqdm import tqdm

from tf_discgan.backend.types import Shape, Strategy
from tf_discgan.data import arrays
from tf_discgan.evaluation.embedding import Embedding, EmbeddingOutputs
from tf_discgan.metrics.inception_score import compute_class_sums
from tf_discgan.metrics.intervals import BLOCK_COUNT, split_blocks
from tf_discgan.moments import Moments
from tf_discgan.utils.files import get_cache_directory, write_atomically
from tf_discgan.utils.serialization import FORMAT_VERSION, check_format_version

# KID, precision and recall compare rows pairwise, so their time is quadratic in the row count.
MAX_FEATURE_ROWS = 10_000
_MAX_CACHE_BYTES = 2**31
_ROWS_PER_UPDATE = 1024
_logger = logging.getLogger("tf_discgan")


def _compute_sort_keys(examples: np.ndarray) -> np.ndarray:
    """Hashes each example's content and occurrence index, so duplicates do not sort together."""
    occurrence_counts: collections.Counter[bytes] = collections.Counter()
    keys = np.empty(len(examples), "S16")
    is_image = arrays.is_image(examples.shape[1:])
    for index, example in enumerate(examples):
        content = arrays.convert_to_uint8(example) if is_image else example.astype(np.float32)
        digest = hashlib.sha256(content.tobytes()).digest()[:16]
        keys[index] = hashlib.sha256(digest + b"%d" % occurrence_counts[digest]).digest()[:16]
        occurrence_counts[digest] += 1
    return keys


@dataclasses.dataclass(frozen=True)
class Selection:
    """Examples ordered by content hash, so a source's order and batch size affect no score."""

    examples: np.ndarray
    indices: np.ndarray
    keys: np.ndarray

    @classmethod
    def from_examples(cls, examples: np.ndarray) -> Self:
        keys = _compute_sort_keys(examples)
        indices = np.argsort(keys)
        return cls(examples, indices, keys[indices])

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, row_slice: slice) -> Self:
        return type(self)(self.examples, self.indices[row_slice], self.keys[row_slice])

    @property
    def shape(self) -> Shape:
        return self.examples.shape[1:]

    def to_array(self) -> np.ndarray:
        return self.examples[self.indices]

    def iterate_batches(self) -> Iterator[np.ndarray]:
        batch_size = max(1, 2**20 // self.examples[0].size)
        starts = range(0, len(self), batch_size)
        return (self[start : start + batch_size].to_array() for start in starts)


def _compute_probe_outputs(embedding: Embedding, shape: Shape) -> EmbeddingOutputs:
    """Embeds fixed inputs, to distinguish two embeddings that have the same name."""
    inputs = np.random.RandomState(0).uniform(-1, 1, (2, *shape)).astype(np.float32)
    return next(embedding.embed_batches([inputs], shape))


def _is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    tolerance = 1e-4 * np.abs(actual).max(initial=0)
    return actual.shape == expected.shape and np.allclose(actual, expected, 0, tolerance)


@dataclasses.dataclass
class Statistics:
    """The feature statistics of a set of examples. Create them with `dg.statistics`.

    Attributes:
        embedding: The name of the embedding.
        resize: The embedding's resize method and target size.
        shape: The shape of one example.
        probe: The features of fixed inputs, which detect a change of the embedding's weights.
        moments: The count, mean and scatter matrix of all feature rows.
        features: The first feature rows, by default at most 10,000.
        class_sums: The sufficient statistics of the Inception Score. Empty without logits.
        probe_logits: The logits of the fixed inputs.
        block_class_sums: `class_sums` for each block of rows, for the Inception Score's interval.
        fitted_state: The embedding's arrays that were fitted to the data.
    """

    embedding: str
    resize: str
    shape: Shape
    probe: np.ndarray
    moments: Moments
    features: np.ndarray
    class_sums: np.ndarray
    # Files from release 0.1.0 have none of these fields.
    probe_logits: np.ndarray | None = None
    fitted_state: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    block_class_sums: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))

    @classmethod
    def from_batches(
        cls,
        batches: Iterable[np.ndarray],
        count: int,
        shape: Shape,
        embedding: Embedding,
        max_feature_rows: int = MAX_FEATURE_ROWS,
        strategy: Strategy | None = None,
    ) -> Self:
        """Computes statistics in one pass over `batches`.

        Args:
            batches: Batches of examples. Images are uint8, or floats in [-1, 1].
            count: The total number of examples in `batches`.
            shape: The shape of one example.
            embedding: The `Embedding` that computes the features.
            max_feature_rows: The maximum number of rows to retain in `features`.
            strategy: An optional distribution strategy that shards each batch over its replicas.

        Returns:
            A `Statistics` instance.
        """
        probe_outputs = _compute_probe_outputs(embedding, shape)
        probe, probe_logits = probe_outputs["features"], probe_outputs.get("logits", np.zeros(0))
        moments = Moments.create_empty(probe.shape[1])
        features = np.empty((min(max_feature_rows, count), probe.shape[1]), np.float32)
        sum_count = probe_logits.shape[1] + 1 if len(probe_logits) else 0
        block_sums = np.zeros((BLOCK_COUNT, sum_count))
        pending_rows: list[np.ndarray] = []
        with tqdm(total=count, desc=embedding.name, delay=3, leave=False, disable=None) as progress:
            offset = 0
            for outputs in embedding.embed_batches(batches, shape, strategy):
                rows = outputs["features"]
                features[offset : offset + len(rows)] = rows[: max(0, len(features) - offset)]
                for index, logits in enumerate(split_blocks(outputs.get("logits", rows[:0]))):
                    if len(logits):
                        block_sums[(offset + index) % BLOCK_COUNT] += compute_class_sums(logits)
                pending_rows.append(rows)
                offset += len(rows)
                if offset - moments.count >= _ROWS_PER_UPDATE or offset == count:
                    moments.add_rows(np.concatenate(pending_rows))
                    pending_rows.clear()
                progress.update(len(rows))
        protocol = (embedding.name, embedding.resize, shape)
        entries = (features, block_sums.sum(axis=0), probe_logits)
        return cls(*protocol, probe, moments, *entries, embedding.fitted_state, block_sums)

    def describe_mismatch(self, embedding: Embedding, shape: Shape) -> str | None:
        """Checks whether these statistics were computed with `embedding` and `shape`.

        Args:
            embedding: The expected `Embedding`. Its name, resize method and outputs are compared.
            shape: The expected shape of one example.

        Returns:
            A description of the difference, or `None` if there is none.
        """
        actual = (self.embedding, self.resize, self.shape)
        expected = (embedding.name, embedding.resize, shape)
        if actual != expected:
            return f"they were computed with (embedding, resize, shape) {actual}, not {expected}"
        outputs = _compute_probe_outputs(embedding, shape)
        logits = outputs.get("logits", np.zeros(0))
        stored_logits = logits if self.probe_logits is None else self.probe_logits
        if not (_is_close(outputs["features"], self.probe) and _is_close(logits, stored_logits)):
            return f"the weights of {embedding.name} have changed"
        return None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the statistics atomically, in NumPy's .npz format.

        Args:
            path: The output file. An existing file is replaced.
        """
        header = {"format_version": FORMAT_VERSION, "count": self.moments.count}
        header |= {name: getattr(self, name) for name in ("embedding", "resize", "shape")}
        entries = {name: getattr(self, name) for name in ("probe", "features", "class_sums")}
        entries["block_class_sums"] = self.block_class_sums
        entries |= {"mean": self.moments.mean, "scatter": self.moments.scatter}
        entries |= {f"fitted_{name}": array for name, array in self.fitted_state.items()}
        if self.probe_logits is not None:
            entries["probe_logits"] = self.probe_logits
        with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, header=json.dumps(header), **entries)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads statistics from a file.

        Args:
            path: A file written by `save`.

        Returns:
            A `Statistics` instance.
        """
        try:
            with np.load(path, allow_pickle=False) as file:
                header = json.loads(str(file["header"]))
                check_format_version(header["format_version"], "The file")
                protocol = (header["embedding"], header["resize"], tuple(header["shape"]))
                moments = Moments(header["count"], file["mean"], file["scatter"])
                fitted_state = {
                    key.removeprefix("fitted_"): file[key]
                    for key in file
                    if key.startswith("fitted_")
                }
                entries = (file["features"], file["class_sums"], file.get("probe_logits"))
                block_sums = file.get("block_class_sums", np.zeros(0))
                return cls(*protocol, file["probe"], moments, *entries, fitted_state, block_sums)
        except (KeyError, EOFError, ValueError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"`path` is not a valid statistics file ({error}). Recompute it with "
                f"`dg.statistics`. Received: path={path}"
            ) from error


def _trim_cache(directory: Path) -> None:
    """Evicts the least recently used files beyond `_MAX_CACHE_BYTES`."""
    total_bytes = 0
    for path in sorted(directory.glob("[!.]*.npz"), key=os.path.getmtime, reverse=True):
        if total_bytes > _MAX_CACHE_BYTES:
            path.unlink(missing_ok=True)
        else:
            total_bytes += path.stat().st_size


def get_cached_statistics(
    selection: Selection,
    embedding: Embedding,
    max_feature_rows: int = MAX_FEATURE_ROWS,
    strategy: Strategy | None = None,
) -> Statistics:
    """Returns the statistics of `selection`, through a disk cache keyed by content and protocol."""
    shape, row_count = selection.shape, min(max_feature_rows, len(selection))
    protocol = json.dumps([FORMAT_VERSION, embedding.name, embedding.resize, shape, row_count])
    cache_key = hashlib.sha256(protocol.encode() + selection.keys.tobytes()).hexdigest()[:32]
    filename = f"{cache_key}.npz"
    # All replicas must run the same passes, regardless of the contents of their local caches.
    is_cache_enabled = embedding.cached and strategy is None
    if is_cache_enabled:
        try:
            path = get_cache_directory("statistics") / filename
            stored = Statistics.load(path)
            if (
                len(stored.block_class_sums)  # Otherwise an earlier release wrote it.
                and stored.describe_mismatch(embedding, shape) is None
            ):
                path.touch()
                return stored
        except (OSError, ValueError):
            pass  # A missing or corrupt file is a cache miss.
    statistics = Statistics.from_batches(
        selection.iterate_batches(), len(selection), shape, embedding, row_count, strategy
    )
    if is_cache_enabled:
        try:
            statistics.save(get_cache_directory("statistics") / filename)
            _trim_cache(get_cache_directory("statistics"))
        except OSError as error:
            _logger.warning("The statistics were not cached: %s", error)
    return statistics
