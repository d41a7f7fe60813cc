"""The loops of `fit` and `evaluate`, with Keras's callbacks.

Keras's own loop copies each batch from the host, and fixes the number of steps in a call before
the step time is known. This one indexes arrays on the device, and derives the steps per call from
the measured step time.
"""

import math
import time
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Literal

import keras

from tf_discgan.backend import backend
from tf_discgan.backend.keras_compat import get_restored_epoch
from tf_discgan.backend.types import MAX_STEPS_PER_CALL, Logs
from tf_discgan.data.batching import Batches

type Mode = Literal["train", "test"]
type Callbacks = Sequence[keras.callbacks.Callback] | keras.callbacks.CallbackList | None

# Long enough to amortise Python's overhead, and short enough for a progress bar and Ctrl-C.
TARGET_CALL_SECONDS = 0.25
# Workers measure different step times, but their callbacks must run at the same steps.
_MULTI_WORKER_STEPS_PER_CALL = 10


def _get_step_limit(callback: keras.callbacks.Callback, mode: Mode) -> float:
    """Returns the maximum number of steps that may run before `callback` is next called."""
    if hasattr(callback, "get_step_limit"):
        return callback.get_step_limit()
    hooks = [
        f"on_{prefix}batch_{event}" for prefix in ("", f"{mode}_") for event in ("begin", "end")
    ]
    has_custom_hook = any(
        not str(getattr(getattr(callback, hook), "__module__", "")).startswith("keras.")
        for hook in hooks
    )
    has_batch_frequency = any(
        getattr(callback, name, "epoch") != "epoch" for name in ("save_freq", "update_freq")
    )
    return 1 if has_custom_hook or has_batch_frequency else math.inf


class EpochRunner:
    """Runs a compiled model's `train_step` or `test_step`, many steps in each call."""

    def __init__(
        self, model: keras.Model, mode: Mode, steps_per_execution: int | str = "auto"
    ) -> None:
        self._model, self._mode = model, mode
        self._run_steps = backend.compile_step_loop(model, getattr(model, f"{mode}_step"))
        self._is_step_count_automatic = steps_per_execution == "auto"
        self._steps_per_call = 1 if self._is_step_count_automatic else int(steps_per_execution)

    def _get_step_count(self, callbacks: keras.callbacks.CallbackList) -> float:
        limits = [
            _get_step_limit(callback, self._mode)
            for callback in callbacks.callbacks
            if self._is_step_count_automatic or hasattr(callback, "get_step_limit")
        ]
        return min(self._steps_per_call, MAX_STEPS_PER_CALL, *limits)

    def _record_duration(self, step_count: int, seconds: float) -> None:
        if self._is_step_count_automatic and backend.is_multi_worker(self._model):
            self._steps_per_call = _MULTI_WORKER_STEPS_PER_CALL
        elif self._is_step_count_automatic:
            self._steps_per_call = math.ceil(TARGET_CALL_SECONDS * step_count / seconds)

    def run_epoch(
        self, batches: Batches, step_count: int | None, callbacks: keras.callbacks.CallbackList
    ) -> dict[str, float]:
        """Runs `step_count` steps, or one pass if that is None, and returns the final logs."""
        model, mode = self._model, self._mode
        stop_attribute = "stop_training" if mode == "train" else "stop_evaluating"
        total_count = step_count or math.inf
        batches.begin_epoch(is_one_pass=step_count is None)
        step = 0
        logs: Logs = {}
        while step < total_count:
            max_count = int(min(self._get_step_count(callbacks), total_count - step))
            if (step_batches := batches.take_batches(max_count)) is None:
                if step_count:
                    warnings.warn(
                        f"The dataset was exhausted after {step} of {step_count} steps. Call "
                        "`repeat()` on it, or omit `steps_per_epoch`, `validation_steps` "
                        "or `steps`.",
                        stacklevel=2,
                    )
                break
            getattr(callbacks, f"on_{mode}_batch_begin")(step)
            start_time = time.perf_counter()
            logs = self._run_steps(step_batches)
            self._record_duration(len(step_batches.indices), time.perf_counter() - start_time)
            step += len(step_batches.indices)
            getattr(callbacks, f"on_{mode}_batch_end")(step - 1, logs)
            if getattr(model, stop_attribute):
                break
        return {name: float(value) for name, value in logs.items()}


def create_callback_list(
    model: keras.Model, callbacks: Callbacks, verbose: int | str, **params: object
) -> keras.callbacks.CallbackList:
    if isinstance(callbacks, keras.callbacks.CallbackList):
        return callbacks
    return keras.callbacks.CallbackList(
        callbacks, add_progbar=verbose != 0, model=model, verbose=verbose, **params
    )


def run_training(
    model: keras.Model,
    runner: EpochRunner,
    batches: Batches,
    steps_per_epoch: int | None,
    epochs: int = 1,
    initial_epoch: int = 0,
    callbacks: Callbacks = None,
    verbose: int | str = 0,
    run_validation: Callable[[keras.callbacks.CallbackList], dict[str, float]] | None = None,
    validation_freq: int | Collection[int] = 1,
) -> keras.callbacks.History:
    """Runs the epochs of `fit`. Arguments named as in Keras's `fit` have the same meaning."""
    steps = steps_per_epoch or batches.steps_per_pass
    callback_list = create_callback_list(
        model, callbacks, verbose, add_history=True, epochs=epochs, steps=steps
    )
    if isinstance(validation_freq, int):
        validation_freq = range(validation_freq, epochs + 1, validation_freq)
    model.stop_training, logs = False, None
    callback_list.on_train_begin()
    for epoch in range(get_restored_epoch(model) or initial_epoch, epochs):
        model.reset_metrics()
        callback_list.on_epoch_begin(epoch)
        logs = runner.run_epoch(batches, steps_per_epoch, callback_list)
        if run_validation and epoch + 1 in validation_freq:
            logs |= {f"val_{name}": value for name, value in run_validation(callback_list).items()}
        callback_list.on_epoch_end(epoch, logs)
        if model.stop_training:
            break
    callback_list.on_train_end(logs)
    return model.history


def run_evaluation(
    model: keras.Model,
    runner: EpochRunner,
    batches: Batches,
    steps: int | None,
    callbacks: Callbacks = None,
    verbose: int | str = 0,
) -> dict[str, float]:
    """Runs `evaluate`, from the start of `batches`."""
    callback_list = create_callback_list(
        model, callbacks, verbose, epochs=1, steps=steps or batches.steps_per_pass
    )
    model.stop_evaluating = False
    callback_list.on_test_begin()
    model.reset_metrics()
    batches.begin_epoch(is_one_pass=True)
    logs = runner.run_epoch(batches, steps, callback_list)
    callback_list.on_test_end(logs)
    return logs
