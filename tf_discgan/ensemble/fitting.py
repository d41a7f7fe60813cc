"""Fits a mixture's weights to real examples, by either objective."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from keras import ops

from tf_discgan.backend import backend
from tf_discgan.data.arrays import convert_to_float
from tf_discgan.ensemble import cells
from tf_discgan.ensemble.frechet_solver import FrechetObjective, solve_cells
from tf_discgan.ensemble.mixture import MixtureModel, add_member_context
from tf_discgan.ensemble.solver import compute_row_discrepancy, solve_spectral
from tf_discgan.evaluation.embedding import Embedding
from tf_discgan.evaluation.registry import get_network_name
from tf_discgan.evaluation.statistics import Selection, Statistics, get_cached_statistics
from tf_discgan.metrics.frechet import compute_moment_distance, frechet_distance
from tf_discgan.metrics.intervals import BLOCK_COUNT, compute_margin, split_blocks
from tf_discgan.utils.resizing import conform_tensor

_VALUES_PER_BATCH = 2**20
_HELD_OUT_FRACTION, _MAX_HELD_OUT_COUNT = 0.25, 2000
_MIN_HELD_OUT_COUNT = 2 * BLOCK_COUNT


@dataclasses.dataclass(frozen=True)
class MixtureFitter:
    """`EDGAN` documents the settings."""

    mixture: MixtureModel
    embedding: Embedding
    count: int
    gap: float
    seed: int

    def _count_member_examples(self, index: int) -> int:
        return min(self.count, len(self.mixture.members[index].stored_samples or range(self.count)))

    def _iterate_member_batches(self, index: int, count: int, seed: int) -> Iterator[np.ndarray]:
        """Stored samples are read in order, so that each counts once."""
        member, shape = self.mixture.members[index], self.mixture.example_shape
        if stored_samples := member.stored_samples:
            for batch in stored_samples[:count].iterate_batches():
                yield ops.convert_to_numpy(conform_tensor(convert_to_float(batch), shape))
            return
        noise = member.sample_latents(count, seed)
        labels = self.mixture.resolve_class_weights(None, count, seed)
        batch_size = max(1, _VALUES_PER_BATCH // int(np.prod(member.example_shape)))
        for start in range(0, count, batch_size):
            rows = slice(start, start + batch_size)
            batch_labels = None if labels is None else labels[rows]
            examples = self.mixture.generate_from_member(index, noise[rows], batch_labels, True)
            yield ops.convert_to_numpy(examples)

    def _embed(self, batches: Iterator[np.ndarray], count: int, row_count: int) -> Statistics:
        shape, strategy = self.mixture.example_shape, backend.get_strategy(self.mixture)
        return Statistics.from_batches(batches, count, shape, self.embedding, row_count, strategy)

    def _embed_real(self, real: Selection, row_count: int) -> Statistics:
        strategy = backend.get_strategy(self.mixture)
        return get_cached_statistics(real, self.embedding, row_count, strategy)

    def _embed_member(
        self, index: int, row_count: int, cheap_features: list[np.ndarray] | None = None
    ) -> Statistics:
        """Appends the cell classifier's features to `cheap_features`, if that is a list."""
        classifier, count = self.mixture.cell_classifier, self._count_member_examples(index)

        def iterate_batches() -> Iterator[np.ndarray]:
            # Offset the seed from the default of `evaluate`, so that its samples are held out.
            for batch in self._iterate_member_batches(index, count, self.seed + 1):
                if classifier is not None and cheap_features is not None:
                    cheap_features.append(np.asarray(classifier.compute_features_compiled(batch)))
                yield batch

        with add_member_context(index, self.mixture.members[index]):
            return self._embed(iterate_batches(), count, row_count)

    def fit_spectral(self, real: Selection) -> dict[str, float]:
        member_indices = range(len(self.mixture.members))
        result = solve_spectral(
            self._embed_real(real[: self.count], 0).moments,
            (self._embed_member(index, 0).moments for index in member_indices),
            self.gap,
        )
        self.mixture.mixture_weights = result.weights
        return {name: value for name, value in vars(result).items() if name != "weights"}

    def _set_cell_weights(
        self, kernels: list[np.ndarray], weights: np.ndarray, frequencies: np.ndarray
    ) -> None:
        self.mixture.mixture_weights = weights.sum(axis=1)
        if (classifier := self.mixture.cell_classifier) is not None:
            ratios = weights / np.maximum(frequencies, 1e-12)
            ratios[weights.sum(axis=1) == 0] = 1
            acceptance = ratios / ratios.max(axis=1, keepdims=True)
            if (acceptance[frequencies > 0] > 1 - 1e-6).all():  # Nothing would be rejected.
                classifier.reset(use_backbone=False)
            else:
                classifier.set_cells(np.stack(kernels), acceptance)
        self.mixture.discard_compiled_functions()

    def _measure_gain(self, held_out: Selection, best_index: int) -> tuple[float, float]:
        """Returns the best member's held-out distance minus the mixture's, and its 95% margin."""
        if len(held_out) < _MIN_HELD_OUT_COUNT:
            return 0.0, np.inf
        count = max(_MIN_HELD_OUT_COUNT, min(self.count, _MAX_HELD_OUT_COUNT))
        real, weights = self._embed_real(held_out, count).features, self.mixture.mixture_weights
        mixed = self._embed(self.mixture.sample_batches(count, self.seed + 2), count, count)
        # Both are sampled as a user would, so stored samples repeat in both.
        baseline = MixtureModel(list(self.mixture.members), False, bool(self.mixture.class_names))
        baseline.example_shape = self.mixture.example_shape
        baseline.mixture_weights = np.arange(len(weights)) == best_index
        best = self._embed(baseline.sample_batches(count, self.seed + 2), count, count)

        def compute_gain(real: np.ndarray, best: np.ndarray, mixed: np.ndarray) -> float:
            return frechet_distance(real, best) - frechet_distance(real, mixed)

        sets = (real, best.features, mixed.features)
        return compute_gain(*sets), compute_margin([*map(compute_gain, *map(split_blocks, sets))])

    def fit_frechet(self, real: Selection, cell_count: int) -> dict[str, float]:
        held_out_count = min(int(_HELD_OUT_FRACTION * len(real)), _MAX_HELD_OUT_COUNT)
        held_out_count *= held_out_count >= _MIN_HELD_OUT_COUNT
        real_moments = self._embed_real(real[held_out_count:][: self.count], 0).moments
        if (classifier := self.mixture.cell_classifier) is not None:
            classifier.reset(use_backbone=get_network_name(self.embedding.name) is not None)
        features, cheap_features, distances = [], [], []
        for index in range(len(self.mixture.members)):
            batches: list[np.ndarray] = []
            statistics = self._embed_member(index, self.count, batches)
            features.append(statistics.features)
            cheap_features.append(np.concatenate(batches) if batches else np.empty(0))
            has_covariance = statistics.moments.count > 1
            distances.append(
                compute_moment_distance(real_moments, statistics.moments)
                if has_covariance
                else np.inf
            )
        objective, row_counts = FrechetObjective(real_moments, features), [*map(len, features)]
        member_cells, kernels = [np.zeros(count, int) for count in row_counts], []
        if classifier is not None:
            _, costs = objective.linearize(np.full(sum(row_counts), 1 / sum(row_counts)))
            for index, member_costs in enumerate(np.split(costs, np.cumsum(row_counts)[:-1])):
                labels = self.mixture.resolve_class_weights(None, row_counts[index], self.seed + 1)
                labels = np.ones((row_counts[index], 1)) if labels is None else labels
                inputs = (cheap_features[index], labels)
                kernels.append(cells.fit_cells(*inputs, features[index], member_costs, cell_count))
                member_cells[index] = (np.hstack(inputs) @ kernels[-1]).argmax(axis=1)
        solution = solve_cells(objective, member_cells, cell_count, self.gap)
        self._set_cell_weights(kernels, solution.weights, solution.frequencies)
        best_index = int(np.argmin(distances))
        gain, margin = self._measure_gain(real[:held_out_count], best_index)
        # The distance is convex, so any blend with the best member keeps its share of a true gain.
        shrinkage = (margin / gain) ** 4 if gain > margin else 1.0
        weights = (1 - shrinkage) * solution.weights
        weights[best_index] += shrinkage * solution.frequencies[best_index]
        self._set_cell_weights(kernels, weights, solution.frequencies)
        row_weights = [
            cell_weights[indices] / np.bincount(indices)[indices]
            for cell_weights, indices in zip(weights, member_cells, strict=True)
        ]
        return {
            "discrepancy": compute_row_discrepancy(real_moments, features, row_weights),
            "frechet_distance": objective.linearize(np.concatenate(row_weights))[0],
            "lower_bound": solution.lower_bound,
            "gap": solution.distance - solution.lower_bound,
            "held_out_gain": gain,
            "held_out_margin": margin,
            "shrinkage": shrinkage,
        }
