"""Image quality of one preset against training time, under DINOv2 and InceptionV3.

`--data` is a .npz file with x_train and x_test, or a directory, whose images are resized to
`--side` and split at random. `--seconds` lists the times to score, and `--settings` is JSON.
"""

import json
import time
from pathlib import Path

import tf_discgan as dg  # isort: skip  (It must load before Keras, to turn oneDNN on.)

import keras
import numpy as np

import zoo
from benchmarks.common import get_peak_megabytes, parse_flags
from tf_discgan.backend.types import Logs
from zoo.experiments.context import INCEPTION

_SAMPLE_COUNT, _HELD_OUT_COUNT = 1000, 2000


def read_data(source: str, side: int, split: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns the training images and the held-out images."""
    if source.endswith(".npz"):
        train_images, held_out = (dg.read_images(source, split=x) for x in ("train", "test"))
        return train_images, np.random.default_rng(0).permutation(held_out)[:_HELD_OUT_COUNT]
    images = np.random.default_rng(0).permutation(dg.read_images(source, side, split=split))
    held_out_count = min(_HELD_OUT_COUNT, len(images) // 3)
    return images[held_out_count:], images[:held_out_count]


class DeadlineCallback(keras.callbacks.Callback):
    """Stops `fit` after `seconds`."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._end_time = time.monotonic() + seconds

    def get_step_limit(self) -> int:
        return 100

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self.model.stop_training = time.monotonic() >= self._end_time


def main() -> None:
    flags = parse_flags(
        __doc__,
        data=None,
        out=None,
        split="",
        side=64,
        train_count=4000,
        preset="dgan",
        settings="{}",
        seconds="60,300",
        seed=0,
        inception=False,
    )
    train_images, held_out = read_data(flags.data, flags.side, flags.split or None)
    train_images = train_images[: flags.train_count]
    embedding = dg.get_embedding("dinov2_84")
    build_preset = getattr(zoo, flags.preset)
    gan = build_preset(train_images.shape[1:], seed=flags.seed, **json.loads(flags.settings))
    output_directory, elapsed_seconds = Path(flags.out), 0
    output_directory.mkdir(parents=True, exist_ok=True)
    for seconds in map(int, flags.seconds.split(",")):
        deadline = DeadlineCallback(seconds - elapsed_seconds)
        gan.fit(train_images, steps_per_epoch=10**7, callbacks=[deadline], verbose=0)
        elapsed_seconds, peak_megabytes = seconds, get_peak_megabytes()
        dg.grid(gan.sample(48, seed=0), 12).save(output_directory / f"{seconds}.png")
        gan.save(output_directory / "model.keras")
        scores = dg.evaluate(
            gan, held_out, embedding, _SAMPLE_COUNT, len(held_out), metrics=["fid"]
        )
        print(f"{seconds} s: {gan.steps_taken} steps, distance {scores.fid:.0f}, ", end="")
        print(f"peak memory {peak_megabytes:.0f} MB", flush=True)
    if flags.inception:
        metrics = ["fid", "precision_recall"]
        scores = dg.evaluate(
            gan, held_out, INCEPTION, _SAMPLE_COUNT, len(held_out), metrics=metrics
        )
        print(f"InceptionV3: FID {scores.fid:.1f}, recall {scores.recall:.2f}")


if __name__ == "__main__":
    main()
