"""Writes TensorBoard logs without TensorFlow, for use under either backend."""

import io
import os
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image


class SummaryWriter:
    """Writes synchronously to a plain file, so that a full disk raises `OSError` in the caller."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        os.makedirs(directory, exist_ok=True)
        path = Path(directory, f"events.out.tfevents.{time.time():.6f}.{os.getpid()}")
        self._event_class, self._writer = Event, RecordWriter(path.open("xb"))
        self._write_event(file_version="brain.Event:2")

    def _write_event(self, **fields: object) -> None:
        self._writer.write(self._event_class(wall_time=time.time(), **fields).SerializeToString())
        self._writer.flush()

    def _write_summary(self, step: int, values: list[dict[str, object]]) -> None:
        self._write_event(step=step, summary={"value": values})

    def add_scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._write_summary(
            step, [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        )

    def add_image(self, step: int, tag: str, image: Image.Image) -> None:
        buffer = io.BytesIO()
        image.save(buffer, "PNG")
        fields = {"height": image.height, "width": image.width}
        self._write_summary(
            step, [{"tag": tag, "image": {**fields, "encoded_image_string": buffer.getvalue()}}]
        )

    def add_histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        minimum, maximum = float(values.min()), float(values.max())
        counts, edges = np.histogram(values, 30, (minimum, maximum + 1e-6))
        fields = {"min": minimum, "max": maximum, "num": len(values), "sum": float(values.sum())}
        buckets = {"bucket": counts.tolist(), "bucket_limit": edges[1:].tolist()}
        self._write_summary(step, [{"tag": tag, "histo": {**fields, **buckets}}])

    def close(self) -> None:
        self._writer.close()
