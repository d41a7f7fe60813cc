"""Trains a run in one call of `fit`, and saves it at intervals of under a minute."""

import contextlib
import dataclasses
import math
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator

import keras
import numpy as np
from tqdm import tqdm

import tf_discgan as dg
from zoo.runs.checkpoints import RunRecorder, create_divergence_error, restore_state
from zoo.runs.directory import Run
from zoo.runs.held_out import select_held_out, select_rows
from zoo.runs.strategy import DistributionContext, report_devices

_MAX_CHECKPOINT_INTERVAL_SECONDS = 45.0
_MIN_CHECKPOINT_COUNT = 5
_LOG_INTERVAL_SECONDS = 2.0
_UNLIMITED_STEPS = 2**31 - 2
_PROGRESS_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} remaining{postfix}"


@dataclasses.dataclass(frozen=True)
class Budget:
    """The limits on a run's total time and step count, summed over all resumptions."""

    seconds: float = math.inf
    steps: float = math.inf

    def get_used_fraction(self, seconds: float, steps: int) -> float:
        return min(1.0, max(seconds / self.seconds, steps / self.steps))


@dataclasses.dataclass(frozen=True)
class RunOptions:
    """The settings of a run that are not part of its model. See docs/presets.md."""

    rate_decay: float = 1.0
    held_out_fraction: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.rate_decay <= 1 and 0 <= self.held_out_fraction <= 0.5):
            raise ValueError(
                "`rate_decay` must be in (0, 1], and `held_out_fraction` in [0, 0.5]. Received: "
                f"rate_decay={self.rate_decay}, held_out_fraction={self.held_out_fraction}"
            )


class RateDecayCallback(keras.callbacks.Callback):
    """Multiplies the learning rates by `decay` for each of the budget's last two fifths.

    The rates change only where a call of the training loop must end, so a resumed run is exact.
    Between calls they are reset, so that a checkpoint is fine-tuned at the initial rates.
    """

    def __init__(self, budget_callback: "TrainingBudgetCallback", decay: float) -> None:
        super().__init__()
        self._budget_callback, self._decay = budget_callback, decay

    def get_step_limit(self) -> int:
        return _UNLIMITED_STEPS

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        pair = self.model.optimizer
        variables = [pair.generator.learning_rate, pair.discriminator.learning_rate]
        self._initial_rates = [(variable, variable.numpy()) for variable in variables]

    def _scale_rates(self, factor: float) -> None:
        for variable, initial_rate in self._initial_rates:
            variable.assign(initial_rate * factor)

    def on_train_batch_begin(self, batch: int, logs: dict[str, float] | None = None) -> None:
        self._scale_rates(self._decay ** max(0, self._budget_callback.count_completed_fifths() - 2))

    def on_train_batch_end(self, batch: int, logs: dict[str, float] | None = None) -> None:
        self._scale_rates(1.0)


class TrainingBudgetCallback(keras.callbacks.Callback):
    """Logs mean losses, writes checkpoints, and stops `fit` when `budget` is exhausted.

    Only the chief has a `recorder`, and it broadcasts the stop condition to the other workers.
    """

    def __init__(
        self,
        budget: Budget,
        step: int,
        recorder: RunRecorder | None,
        distribution: DistributionContext,
    ) -> None:
        super().__init__()
        self.budget, self.step = budget, step
        self.recorder, self.distribution = recorder, distribution
        self.is_interrupted = False
        self._start_time = time.monotonic() - (recorder.previous_seconds if recorder else 0.0)
        self._checkpoint_interval_steps = math.ceil(
            min(budget.steps, _UNLIMITED_STEPS) / _MIN_CHECKPOINT_COUNT
        )
        self._loss_sums: Counter[str] = Counter()
        self._logged_step, self._logged_seconds = step, self.elapsed_seconds
        self._schedule_checkpoint()
        self.progress_bar = tqdm(
            total=1.0,
            initial=budget.get_used_fraction(self.elapsed_seconds, step),
            bar_format=_PROGRESS_BAR_FORMAT,
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else 10,
            miniters=0,
            disable=recorder is None,
        )

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def _schedule_checkpoint(self) -> None:
        interval_seconds = min(
            _MAX_CHECKPOINT_INTERVAL_SECONDS, self.budget.seconds / _MIN_CHECKPOINT_COUNT
        )
        self._checkpoint_deadline = self.elapsed_seconds + interval_seconds

    def should_continue(self) -> bool:
        has_budget = (
            self.step == 0 or self.budget.get_used_fraction(self.elapsed_seconds, self.step) < 1
        )
        return self.distribution.broadcast_from_chief(has_budget and not self.is_interrupted)

    def count_completed_fifths(self) -> int:
        by_time = int(_MIN_CHECKPOINT_COUNT * self.elapsed_seconds / self.budget.seconds)
        count = max(by_time, self.step // self._checkpoint_interval_steps)
        return self.distribution.broadcast_from_chief(min(count, _MIN_CHECKPOINT_COUNT - 1))

    def get_step_limit(self) -> int:
        """Returns the steps until the next checkpoint, where the training loop must return."""
        return self._checkpoint_interval_steps - self.step % self._checkpoint_interval_steps

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        previous_step, self.step = self.step, self.model.steps_taken
        if not all(map(math.isfinite, logs.values())):
            raise create_divergence_error("The loss is", self.step)
        # `logs` has the means since the last reset, and float32 sums would drift over a whole run.
        self.model.reset_metrics()
        self._loss_sums.update(
            {name: mean * (self.step - previous_step) for name, mean in logs.items()}
        )
        self.model.stop_training = not self.should_continue()
        if self.recorder is None:
            return
        is_preview_due = (
            self.model.stop_training or self.step % self._checkpoint_interval_steps == 0
        )
        is_checkpoint_due = is_preview_due or self.elapsed_seconds >= self._checkpoint_deadline
        is_log_due = self.elapsed_seconds >= self._logged_seconds + _LOG_INTERVAL_SECONDS
        if is_checkpoint_due or is_log_due:
            self._log_losses(self.recorder)
        if is_checkpoint_due:
            self.recorder.write_checkpoint(
                self.step, self.elapsed_seconds, is_preview_due, is_last=self.model.stop_training
            )
            self._schedule_checkpoint()

    def _log_losses(self, recorder: RunRecorder) -> None:
        step_count = self.step - self._logged_step
        means = {name: total / step_count for name, total in self._loss_sums.items()}
        self._loss_sums.clear()
        self._logged_step, self._logged_seconds = self.step, self.elapsed_seconds
        recorder.record_metrics(self.step, self.elapsed_seconds, means)
        self.progress_bar.set_postfix(
            {"step": str(self.step), "loss": means["loss"]}, refresh=False
        )
        self.progress_bar.update(
            self.budget.get_used_fraction(self.elapsed_seconds, self.step) - self.progress_bar.n
        )


@contextlib.contextmanager
def _handle_shutdown_signals(callback: TrainingBudgetCallback) -> Iterator[None]:
    """Checkpoints and stops on the first SIGINT or SIGTERM; a second one stops immediately."""
    previous_handlers = {
        signal_number: signal.getsignal(signal_number)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    def request_stop(*_: object) -> None:
        callback.is_interrupted = True
        restore_handlers()

    for signal_number in previous_handlers if callback.recorder else []:
        signal.signal(signal_number, request_stop)
    try:
        yield
    finally:
        restore_handlers()
        callback.progress_bar.close()
        if callback.recorder:
            callback.recorder.close()


def train_run(
    gan: dg.GAN,
    images: np.ndarray,
    labels: np.ndarray | None,
    run: Run,
    budget: Budget,
    distribution: DistributionContext,
    should_plot_spectra: bool = False,
    options: RunOptions = RunOptions(),
) -> None:
    report_devices(gan)
    is_held_out = select_held_out(images, labels, options.held_out_fraction)
    held_out, images = images[is_held_out], select_rows(images, ~is_held_out)
    labels = None if labels is None else labels[~is_held_out]
    if len(held_out):
        print(f"{len(held_out):,} of the images are held out, to select the best checkpoint")
    if distribution.is_chief and run.model_path.exists():
        restore_state(gan, run.model_path)
        print(f"Resuming {run.directory} from step {gan.steps_taken:,}")
    distribution.copy_from_chief([*gan.variables, *gan.optimizer.variables])
    first_step = gan.steps_taken
    recorder = (
        RunRecorder(run, gan, images, held_out, should_plot_spectra)
        if distribution.is_chief
        else None
    )
    callback = TrainingBudgetCallback(budget, first_step, recorder, distribution)
    callbacks: list[keras.callbacks.Callback] = [callback]
    if options.rate_decay < 1:
        callbacks.insert(0, RateDecayCallback(callback, options.rate_decay))
    with _handle_shutdown_signals(callback):
        if callback.should_continue():
            step_count = int(min(budget.steps, _UNLIMITED_STEPS)) - first_step
            gan.fit(images, labels, steps_per_epoch=step_count, callbacks=callbacks, verbose=0)
    if not recorder:
        return
    if callback.is_interrupted:
        print(f"Saved at step {callback.step:,}. Repeat the command to resume the run.")
        raise KeyboardInterrupt
    if callback.step == first_step:
        print("The run's budget is exhausted. Increase --minutes or --steps to train further.")
    output_names = ["samples.png", "curves.png", *run.write_timelapse(), run.model_path.name]
    output_names += run.export(gan)
    print(f"Trained to step {callback.step:,}. In {run.directory}: {', '.join(output_names)}")
    if (best_step := recorder.get_best_step()) not in (None, callback.step):
        print(f"Step {best_step:,} scored better than the last. To use it, pass --checkpoint=best.")
