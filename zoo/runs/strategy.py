"""Detects the devices and workers that a command runs on."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator

import tf_discgan as dg  # isort: skip  (It must load before Keras, to turn oneDNN on.)

import keras
import numpy as np

from tf_discgan.backend import backend, hardware
from tf_discgan.backend.precision import get_precision
from tf_discgan.backend.types import Strategy


def report_devices(gan: dg.GAN | None = None) -> None:
    """Prints the devices and the precision: that of `gan`, or float32 for scoring."""
    hardware.warn_if_gpu_unused()
    precision = get_precision(gan) if gan else "float32"
    # Use stderr, so that stdout stays valid JSON under --json.
    print(f"Device: {hardware.describe_devices()}; precision: {precision}", file=sys.stderr)


class DistributionContext:
    """Spans all visible GPUs and the workers in TF_CONFIG. Create it before any tensor."""

    def __init__(self) -> None:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster")
        self._strategy: Strategy | None = backend.create_strategy(is_multi_worker=bool(cluster))
        self.worker_count, self.is_chief = 1, True
        if cluster and self._strategy:
            self.worker_count = sum(len(cluster.get(job, [])) for job in ("chief", "worker"))
            self.is_chief = self._strategy.extended.should_checkpoint

    def scope(self) -> contextlib.AbstractContextManager[object]:
        return self._strategy.scope() if self._strategy else contextlib.nullcontext()

    @contextlib.contextmanager
    def translate_worker_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.worker_count > 1 and type(error).__module__.startswith("tensorflow."):
                raise OSError(
                    f"The connection to a worker was lost ({type(error).__name__}). Rerun the "
                    "same command on every worker to resume."
                ) from error
            raise

    def broadcast_from_chief[T: (bool, int, np.ndarray)](self, value: T) -> T:
        """Broadcasts `value` from the chief. This is a collective: every worker must call it."""
        if self._strategy is None or self.worker_count == 1:
            return value
        import tensorflow as tf

        local_value = np.asarray(value)
        replica_values = self._strategy.experimental_distribute_values_from_function(
            lambda replica: tf.constant(
                local_value * (replica.replica_id_in_sync_group == 0), dtype=tf.float64
            )
        )
        return (
            self._strategy.reduce("SUM", replica_values, axis=None)
            .numpy()
            .astype(local_value.dtype)[()]
        )

    def copy_from_chief(self, variables: list[keras.Variable]) -> None:
        """Assigns the chief's values to `variables`, so workers need no shared file system."""
        for variable in variables if self.worker_count > 1 else []:
            variable.assign(self.broadcast_from_chief(variable.numpy()))
