"""The first paper's Tables 3 and 5: mixtures of CIFAR-10 generators under several embeddings."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
from tqdm import tqdm

import tf_discgan as dg
import zoo
from tf_discgan.backend.types import Shape
from tf_discgan.ensemble.solver import solve_moments
from tf_discgan.evaluation.provenance import compute_digest
from tf_discgan.evaluation.statistics import Selection
from tf_discgan.moments import Moments, compute_spectral_norm
from tf_discgan.utils.files import write_atomically
from tf_discgan.utils.markdown import escape_markdown
from zoo.experiments.context import (
    INCEPTION,
    MOBILENET,
    ExperimentContext,
    Scale,
    compute_key_digest,
)

_FULL_SCALE, _QUICK_SCALE = Scale(count=50_000), Scale(count=2000)
_MAX_HELD_OUT_COUNT = 10_000
_ROWS_PER_UPDATE = 1024
# Per row: the TF-Hub embedding; its substitute and the substitute's output name; and the published
# values of the best GAN, the uniform mixture and EDGAN.
_EMBEDDING_ROWS: dict[str, tuple[str, tuple[str, str] | None, str]] = {
    "InceptionLogits": ("inception_logits", (INCEPTION, "logits"), "259.61; 259.12; 255.3"),
    "InceptionPool": ("inception_pool", (INCEPTION, "features"), "64.37; 66.08; 63.98"),
    "MobileNet": ("mobilenet", (MOBILENET, "features"), "88.01; 85.71; 81.83"),
    "PNASNet": ("pnasnet", None, "34.38; 34.66; 33.97"),
    "NASNet": ("nasnet", None, "52.66; 55.66; 52.46"),
    "AmoebaNet": ("amoebanet", None, "97.71; 104.91; 97.71"),
}


class _MixtureResult(TypedDict):
    weights: list[float]
    # The discrepancies of each member, the uniform mixture and the fitted mixture.
    held_out: list[float]


class _RowResult(_MixtureResult):
    name: str


def _get_cached_moments(
    path: Path, batches: Iterable[np.ndarray], shape: Shape, embedding: dg.Embedding
) -> dict[str, np.ndarray]:
    """Computes the second moment of each output of `embedding` in one pass, cached at `path`."""
    if not path.exists():
        moments: dict[str, Moments] = {}
        pending_outputs: list[dict[str, np.ndarray]] = []

        def flush_pending_outputs() -> None:
            for name in pending_outputs[0] if pending_outputs else ():
                rows = np.concatenate([outputs[name] for outputs in pending_outputs])
                if name not in moments:
                    moments[name] = Moments.create_empty(rows.shape[1])
                moments[name].add_rows(rows)
            pending_outputs.clear()

        for outputs in embedding.embed_batches(batches, shape):
            pending_outputs.append(outputs)
            if len(pending_outputs) * len(outputs["features"]) >= _ROWS_PER_UPDATE:
                flush_pending_outputs()
        flush_pending_outputs()
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            arrays = {name: moments[name].second_moment for name in moments}
            np.savez(file, **arrays)  # type: ignore[arg-type]
    with np.load(path) as stored:
        return dict(stored)


class MixtureExperiment:
    """Fits mixture weights on training images, and scores them on test images with new samples."""

    def __init__(
        self, context: ExperimentContext, members: Sequence[str | Path | dg.Member] | None
    ) -> None:
        self._context, self._scale = context, context.select_scale(_FULL_SCALE, _QUICK_SCALE)
        dataset = context.select_datasets(["cifar10"])["cifar10"]
        if dataset.test_images is None:
            raise ValueError(
                "--data has no test images. Add an x_test array or a test/ subdirectory."
            )
        build_default_mixture = (
            zoo.edgan_cifar10 if context.scale_name == "full" else zoo.edgan_cifar10_small
        )
        self._members = list(
            (
                dg.EDGAN(members, objective="spectral") if members else build_default_mixture()
            ).members
        )
        if self._members[0].example_shape != dataset.test_images.shape[1:]:
            raise ValueError(
                f"--members must generate images of shape {dataset.test_images.shape[1:]}. "
                f"Received: shape {self._members[0].example_shape}"
            )
        self._sample_counts = [self._scale.count, min(self._scale.count, _MAX_HELD_OUT_COUNT)]
        self._real_splits = [
            Selection.from_examples(images)[:count]
            for images, count in zip(
                [dataset.train_images, dataset.test_images], self._sample_counts, strict=True
            )
        ]
        member_digests = [compute_digest(member.sample(2, seed=0)) for member in self._members]
        data_digests = [compute_digest(split.keys) for split in self._real_splits]
        self._cache_key = [*member_digests, *data_digests, *self._sample_counts]

    def _fit_and_score(self, name: str) -> dict[str, _MixtureResult]:
        """Returns the weights and held-out discrepancies for each output of embedding `name`."""
        embedding = dg.get_embedding(name, self._real_splits[0][:1024].to_array())
        cache_directory = (
            self._context.directory / "moments" / compute_key_digest([name, *self._cache_key])
        )
        progress_bar = tqdm(total=2 * (1 + len(self._members)), desc=name, unit="set", disable=None)

        def compute_split_moments(split_index: int, seed: int) -> list[dict[str, np.ndarray]]:
            split, count = self._real_splits[split_index], self._sample_counts[split_index]
            member_batches = (member.sample_batches(count, seed) for member in self._members)
            split_moments = []
            for source_index, batches in enumerate([split.iterate_batches(), *member_batches]):
                path = cache_directory / f"{split_index}-{source_index}.npz"
                split_moments.append(_get_cached_moments(path, batches, split.shape, embedding))
                progress_bar.update()
            return split_moments

        with progress_bar:
            # Seed 1 is the default sampling seed of `EDGAN.fit`.
            real_moments, *member_moments = compute_split_moments(0, seed=1)
            fitted_weights = {
                key: solve_moments(real_moment, [member[key] for member in member_moments]).weights
                for key, real_moment in real_moments.items()
            }
            member_moments.clear()
            real_moments, *member_moments = compute_split_moments(1, seed=0)
        results: dict[str, _MixtureResult] = {}
        member_count = len(member_moments)
        for key, weights in fitted_weights.items():
            mixtures = [*np.eye(member_count), np.full(member_count, 1 / member_count), weights]
            mixture_moments = (
                sum(
                    weight * member[key]
                    for weight, member in zip(mixture, member_moments, strict=True)
                )
                for mixture in mixtures
            )
            discrepancies = [
                2 * compute_spectral_norm(moment - real_moments[key]) for moment in mixture_moments
            ]
            results[key] = {"weights": weights.tolist(), "held_out": discrepancies}
        shutil.rmtree(cache_directory)
        return results

    def _collect_results(self) -> dict[str, _RowResult | None]:
        """Maps each row title to its result, or to None if this scale omits its embedding."""
        is_full_scale = self._context.scale_name == "full"
        rows = {
            title: (hub_embedding, "features") if is_full_scale else substitute
            for title, (hub_embedding, substitute, _) in _EMBEDDING_ROWS.items()
        }
        if selected_embedding := self._scale.embedding:
            title = next(
                (title for title, row in _EMBEDDING_ROWS.items() if row[0] == selected_embedding),
                escape_markdown(selected_embedding),
            )
            rows = dict.fromkeys(rows) | {title: (selected_embedding, "features")}

        def get_row_result(name: str, output: str) -> _RowResult:
            output_results = self._context.get_cached_result(
                ["mixture", name, *self._cache_key], lambda: self._fit_and_score(name)
            )
            return {"name": name, **output_results[output]}

        return {title: get_row_result(*row) if row else None for title, row in rows.items()}

    def write_tables(self) -> dict[str, str]:
        """Writes Tables 3 and 5, and returns their text by table name."""
        member_titles = [f"GAN{index + 1}" for index in range(len(self._members))]
        table3 = [["Embedding", *member_titles, "Best GAN", "Average", "EDGAN", "Paper"]]
        table5, results = [["Embedding", *member_titles]], self._collect_results()
        for title, result in results.items():
            values, weights = ["not run", *[""] * (len(member_titles) + 2)], ["not run"]
            if result:
                *members, average, mixture = result["held_out"]
                values = [f"{value:.2f}" for value in (*members, min(members), average, mixture)]
                weights = [f"{weight:.3f}" for weight in result["weights"]]
            table3.append(
                [title, *values, _EMBEDDING_ROWS[title][2] if title in _EMBEDDING_ROWS else ""]
            )
            table5.append([title, *weights])
        embedding_names = dict.fromkeys(
            escape_markdown(result["name"]) for result in results.values() if result
        )
        protocol = (
            f"Embeddings: {', '.join(embedding_names)}. Members: "
            f"{', '.join(escape_markdown(member.label) for member in self._members)}. "
            f"Weights are fitted on {len(self._real_splits[0]):,} training images and "
            f"{self._sample_counts[0]:,} samples of each."
        )
        held_out_note = (
            f"The values are 2‖M‖₂ between {len(self._real_splits[1]):,} test images and "
            f"{self._sample_counts[1]:,} new samples of each. The paper's are its best GAN, "
            "average and EDGAN, with TF-Hub's generators and embeddings."
        )
        weights_note = "We do not have the paper's weights, which are in its appendix."
        return {
            "table3": self._context.write_table("table3", table3, f"{protocol} {held_out_note}"),
            "table5": self._context.write_table("table5", table5, f"{protocol} {weights_note}"),
        }
