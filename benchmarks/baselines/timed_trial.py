"""One timed training run, in its subprocess. Baselines import this, so it requires only NumPy."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


class TimedTrial:
    """The timer starts before the process is launched, and pauses only during sampling."""

    def __init__(self) -> None:
        config = json.loads(sys.argv[1])
        self.settings: dict[str, Any] = config["settings"]
        self.seed: int = config["seed"]
        self._pending_checkpoints: list[int] = config["checkpoint_seconds"]
        self.total_seconds = self._pending_checkpoints[-1]
        self._sample_count: int = config["sample_count"]
        self._start_time: float = config["start_time"]
        self._directory = Path(config["directory"])
        self._step_count = 0
        self.images: np.ndarray = np.load(self._directory / "train.npy")

    @property
    def elapsed_seconds(self) -> float:
        return time.time() - self._start_time

    def record_step(self, sample_images: Callable[[int], np.ndarray]) -> bool:
        """Returns whether to continue. `sample_images(count)` must return values in [-1, 1]."""
        self._step_count += 1
        seconds = self.elapsed_seconds
        if seconds >= self._pending_checkpoints[0]:
            samples = np.nan_to_num(sample_images(self._sample_count))
            pixels = np.rint(127.5 * (samples + 1)).astype(np.uint8)
            while self._pending_checkpoints and seconds >= self._pending_checkpoints[0]:
                path = self._directory / f"{self._pending_checkpoints.pop(0)}.npz"
                np.savez(path, images=pixels, steps=self._step_count)
            self._start_time = time.time() - seconds
        return bool(self._pending_checkpoints)
