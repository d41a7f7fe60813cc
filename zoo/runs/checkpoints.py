"""Writes and restores a run's checkpoints, history and previews."""

import collections
import contextlib
import logging
import math
import shutil
import time
from pathlib import Path

import keras
import numpy as np

import tf_discgan as dg
from tf_discgan.backend.types import assign_variables
from tf_discgan.evaluation.memorization import MIN_HELD_OUT_COUNT, CopyDetector, draw_uint8_samples
from tf_discgan.evaluation.provenance import HASHES_FILENAME, hash_images
from tf_discgan.evaluation.registry import select_independent_embedding
from tf_discgan.models.previews import create_sample_grid
from tf_discgan.utils.files import write_atomically, write_json
from tf_discgan.utils.plotting import plot_curves, save_image
from tf_discgan.utils.summary_writer import SummaryWriter
from zoo.runs.directory import HistoryRow, Run

_MAX_HISTORY_ROWS = 2000
_TIMELAPSE_COLUMNS = 4
_MAX_TENSORBOARD_SIDE = 700
# Fractions of the training time.
_SCORING_TIME_FRACTION, _PREVIEW_TIME_FRACTION = 0.04, 0.015
_SETUP_SECONDS = 0.5
# A small generator cannot memorise more images than this, so the check is skipped.
_MAX_COPY_CHECKED_COUNT = 5000
_COPY_CHECK_SAMPLE_COUNT, _MAX_COPY_FRACTION = 256, 0.05


def _get_selection_score(row: HistoryRow) -> float:
    """A checkpoint that copies has a low FID, but must not be selected."""
    is_copying = row.get("copy_fraction", 0) > _MAX_COPY_FRACTION
    return math.inf if is_copying else row.get("fid", math.inf)


def restore_state(gan: dg.GAN, path: Path) -> None:
    """Restores the weights and optimizer state from a checkpoint of any precision."""
    # Only float16 has a loss scale, so `load_weights` would reject a run from another device.
    checkpoint_model = dg.load_model(path)
    gan.set_weights(checkpoint_model.get_weights())
    for network in ("generator", "discriminator"):
        optimizers = [getattr(model.optimizer, network) for model in (gan, checkpoint_model)]
        if type(optimizers[0]) is not type(optimizers[1]):
            optimizers = [
                getattr(optimizer, "inner_optimizer", optimizer) for optimizer in optimizers
            ]
        assign_variables(
            optimizers[0].variables, [variable.numpy() for variable in optimizers[1].variables]
        )


def collect_series(rows: list[HistoryRow]) -> dict[str, list[tuple[int, float]]]:
    """Returns the (step, value) points of each plotted quantity."""
    series: dict[str, list[tuple[int, float]]] = collections.defaultdict(list)
    for row in rows:
        for name in ("loss", "discriminator_loss", "fid", "diversity", "copy_fraction"):
            if name in row:
                series[name].append((int(row["step"]), row[name]))
    return series


class RunRecorder:
    """Records a run's history, and writes its checkpoints, scores and previews."""

    def __init__(
        self,
        run: Run,
        gan: dg.GAN,
        images: np.ndarray,
        held_out: np.ndarray,
        should_plot_spectra: bool,
    ) -> None:
        self._run, self._gan = run, gan
        self._spectrum_monitor = (
            dg.SpectrumMonitor(run.directory / "spectra") if should_plot_spectra else None
        )
        if self._spectrum_monitor:
            self._spectrum_monitor.set_model(gan)
            self._spectrum_monitor.on_train_begin()
        self._history_rows = run.read_history(gan.steps_taken)
        self._summary_writer = SummaryWriter(run.directory / "logs")
        if not (hashes_path := run.directory / HASHES_FILENAME).exists() or not gan.steps_taken:
            with write_atomically(hashes_path) as temporary_path:
                np.save(temporary_path, hash_images(images))
        scored_images = held_out if len(held_out) else images[:: 1 + len(images) // 1001]
        # A model that needs no download is also scored without one.
        has_backbone = bool(gan.training_networks)
        self._scored_count = 256 if has_backbone else 1000
        name = select_independent_embedding(["resnet18_96", "dinov2_84"], gan.training_networks)
        embedding = dg.get_embedding(name if has_backbone else "random_conv", images[:1])
        self._score_monitor = dg.ScoreMonitor(scored_images, embedding, self._scored_count)
        self._copy_detector = None
        if len(images) <= _MAX_COPY_CHECKED_COUNT:
            calibration_images = held_out if len(held_out) >= MIN_HELD_OUT_COUNT else None
            # Under 8 images, and data that repeats itself such as video frames, cannot be checked.
            with contextlib.suppress(ValueError):
                self._copy_detector = CopyDetector(images, calibration_images)
        self._can_score = len(images) > 1
        self._has_warned_of_copies = False
        self._scoring_durations: list[float] = []
        self._preview_durations: list[float] = []
        self.previous_seconds = self._history_rows[-1]["seconds"] if self._history_rows else 0.0

    def record_metrics(self, step: int, seconds: float, values: dict[str, float]) -> None:
        self._history_rows.append({"step": step, "seconds": round(seconds, 2), **values})
        self._summary_writer.add_scalars(step, values)
        # Subsample to bound the history's size, but retain the best FID. TensorBoard has every row.
        if len(self._history_rows) > _MAX_HISTORY_ROWS:
            *previous_rows, last_row = self._history_rows
            scored_rows = [row for row in previous_rows if "fid" in row]
            retained_rows = [row for row in previous_rows if "fid" not in row][::2] + scored_rows[
                ::2
            ]
            retained_rows += [
                row for row in scored_rows[1::2] if row["fid"] == self._get_best_fid()
            ]
            self._history_rows = [*sorted(retained_rows, key=lambda row: row["step"]), last_row]

    def _get_best_fid(self) -> float:
        return min(map(_get_selection_score, self._history_rows), default=math.inf)

    def get_best_step(self) -> int | None:
        best_row = min(self._history_rows, key=_get_selection_score, default={})
        return int(best_row["step"]) if math.isfinite(_get_selection_score(best_row)) else None

    def _is_within_budget(
        self, durations: list[float], time_fraction: float, step: int, seconds: float
    ) -> bool:
        """Whether `durations` plus one more call stays within `time_fraction` of the time."""
        # A call generates and embeds its images, which costs under a quarter of training on them.
        estimated_seconds = (
            _SETUP_SECONDS + self._scored_count / self._gan.batch_size * seconds / step / 4
        )
        expected_seconds = sum(durations) + (durations or [estimated_seconds])[-1]
        return expected_seconds <= time_fraction * (seconds - self.previous_seconds)

    def _score_generator(self, step: int, seconds: float, is_last: bool) -> bool:
        """Scores if the time budget allows, and returns whether the FID is a new minimum."""
        is_within_budget = self._is_within_budget(
            self._scoring_durations, _SCORING_TIME_FRACTION, step, seconds
        )
        # The last checkpoint always competes with an earlier best.
        is_required = is_last and self._run.best_model_path.exists()
        if not (self._can_score and (is_within_budget or is_required)):
            return False
        start_time, best_fid = time.monotonic(), self._get_best_fid()
        scores = self._score_monitor.compute_scores(self._gan)
        if self._copy_detector:
            samples = draw_uint8_samples(self._gan, _COPY_CHECK_SAMPLE_COUNT, 0)
            scores["copy_fraction"] = self._copy_detector.measure(samples).copy_fraction
            if scores["copy_fraction"] > _MAX_COPY_FRACTION and not self._has_warned_of_copies:
                self._has_warned_of_copies = True
                logging.warning(
                    "About %.0f%% of the samples at step %d copy a training image. "
                    "--checkpoint=best never selects such a checkpoint.",
                    100 * scores["copy_fraction"],
                    step,
                )
        self._scoring_durations.append(time.monotonic() - start_time)
        self.record_metrics(
            step, seconds, {**scores, "scoring_seconds": self._scoring_durations[-1]}
        )
        return _get_selection_score(scores) < best_fid

    def write_checkpoint(
        self, step: int, seconds: float, force_preview: bool, is_last: bool
    ) -> None:
        """Saves the model, and a preview if `force_preview` or within the preview time budget."""
        run, gan = self._run, self._gan
        if not all(np.isfinite(weight).all() for weight in gan.get_weights()):
            raise create_divergence_error("The weights are", step)
        is_within_budget = self._is_within_budget(
            self._preview_durations, _PREVIEW_TIME_FRACTION, step, seconds
        )
        start_time = time.monotonic()
        snapshot = gan.snapshot() if force_preview or is_within_budget else None
        snapshot_seconds = time.monotonic() - start_time
        if snapshot is not None and self._score_generator(step, seconds, is_last):
            gan.save(run.best_model_path)
        # Write the history first, because `read_history` drops rows after the model's step.
        write_json(run.history_path, self._history_rows)
        with write_atomically(run.model_path) as temporary_path:
            # Unlike `gan.save`, this defers the batch-norm calibration until sampling.
            keras.saving.save_model(gan, temporary_path)
        if snapshot is not None:
            start_time = time.monotonic()
            self._write_preview(step, snapshot)
            self._preview_durations.append(snapshot_seconds + time.monotonic() - start_time)

    def _write_preview(self, step: int, snapshot: dg.Sampler) -> None:
        run, snapshot_path = self._run, self._run.get_snapshot_path(step)
        snapshot.save(snapshot_path)
        grid = create_sample_grid(self._gan)
        save_image(grid, snapshot_path.with_suffix(".png"))
        with write_atomically(run.directory / "samples.png") as temporary_path:
            shutil.copyfile(snapshot_path.with_suffix(".png"), temporary_path)
        # TensorBoard's writer computes its checksum in Python, which is slow on large images.
        grid.thumbnail((_MAX_TENSORBOARD_SIDE, _MAX_TENSORBOARD_SIDE))
        self._summary_writer.add_image(step, "samples", grid)
        save_image(create_sample_grid(self._gan, _TIMELAPSE_COLUMNS), run.get_frame_path(step))
        run.prune_snapshots()
        if self._spectrum_monitor:
            self._spectrum_monitor.measure_spectra()
        save_image(plot_curves(collect_series(self._history_rows)), run.directory / "curves.png")

    def close(self) -> None:
        self._summary_writer.close()
        if self._spectrum_monitor:
            self._spectrum_monitor.close()


def create_divergence_error(description: str, step: int) -> FloatingPointError:
    return FloatingPointError(
        f"{description} not finite at step {step}: training diverged. The last finite "
        "checkpoint is unchanged. Start a new run with a lower `learning_rate` or a spectrum "
        "`control`."
    )
