"""Runs timed training trials, scores their samples, and caches each result."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.common import read_split
from tf_discgan.data.grids import grid
from tf_discgan.evaluation.registry import create_backbone_embedding
from tf_discgan.metrics.frechet import compute_moment_distance
from tf_discgan.moments import Moments
from tf_discgan.utils.plotting import save_image
from zoo.experiments.context import MOBILENET

type Settings = dict[str, float | str]

# At MobileNet's native 224 px, scoring would take as long as the training that it measures.
SCORED_SIDE = 96
SAMPLE_COUNT = 3000
# Generating `SAMPLE_COUNT` samples takes minutes with the baselines' default settings.
_QUICK_SAMPLE_COUNT = 200
BASELINE_CHECKPOINT_SECONDS = [30, 60, 150, 300]


class FrechetScorer:
    """Computes the Frechet distance to held-out images."""

    def __init__(self, held_out: np.ndarray) -> None:
        self._embedding = create_backbone_embedding(MOBILENET, SCORED_SIDE)
        self._held_out_moments = Moments.from_rows(self._embedding(held_out))

    def __call__(self, images: np.ndarray) -> float:
        return compute_moment_distance(
            self._held_out_moments, Moments.from_rows(self._embedding(images))
        )


class TrialRunner:
    """Runs trials on one dataset, and caches their results in `output_directory`."""

    def __init__(
        self, data_source: str, baseline_python: str, output_directory: str, is_quick: bool
    ) -> None:
        self._train_images = read_split(data_source, "train").images
        self._scorer = FrechetScorer(read_split(data_source, "test").images)
        self._baseline_python, self._output_directory = baseline_python, Path(output_directory)
        self._sample_count = _QUICK_SAMPLE_COUNT if is_quick else SAMPLE_COUNT
        self._output_directory.mkdir(parents=True, exist_ok=True)

    def run_trial(
        self, program: str, settings: Settings, seed: int, checkpoint_seconds: Sequence[int]
    ) -> list[dict[str, float]]:
        """Returns seconds, steps and distance per checkpoint of the baselines/ module `program`."""
        name_parts = [program, *(f"{name}={value}" for name, value in settings.items())]
        result_path = (
            self._output_directory
            / f"{','.join(name_parts)},seed={seed},{checkpoint_seconds[-1]}s.json"
        )
        if not result_path.exists():
            with tempfile.TemporaryDirectory() as directory:
                np.save(f"{directory}/train.npy", self._train_images)
                interpreter = sys.executable if program == "preset" else self._baseline_python
                config = {
                    "settings": settings,
                    "seed": seed,
                    "checkpoint_seconds": checkpoint_seconds,
                    "directory": directory,
                    "sample_count": self._sample_count,
                    "start_time": time.time(),
                }
                subprocess.run(
                    [interpreter, "-m", f"benchmarks.baselines.{program}", json.dumps(config)],
                    env={**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1"},
                    check=True,
                )
                checkpoints = [
                    dict(np.load(f"{directory}/{seconds}.npz")) for seconds in checkpoint_seconds
                ]
            rows = [
                {
                    "seconds": seconds,
                    "steps": int(checkpoint["steps"]),
                    "distance": self._scorer(checkpoint["images"]),
                }
                for seconds, checkpoint in zip(checkpoint_seconds, checkpoints, strict=True)
            ]
            save_image(grid(checkpoints[-1]["images"][:100], 10), result_path.with_suffix(".png"))
            result_path.write_text(json.dumps(rows), encoding="utf-8")
        return json.loads(result_path.read_text(encoding="utf-8"))
