"""Imports Keras with oneDNN enabled and TensorFlow's startup messages filtered."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

ONEDNN_VARIABLE = "TF_ENABLE_ONEDNN_OPTS"
# TensorFlow reads the variable once, while it is imported.
IS_ONEDNN_REQUEST_LATE = (
    sys.modules.get("tensorflow") is not None and ONEDNN_VARIABLE not in os.environ
)

# INFO lines, and the errors that are printed on every machine without a usable GPU.
_STARTUP_PATTERN = (
    r"^I\d{4} |^\s*$|^WARNING: All log messages before absl|^To enable the following instructions"
    r"|failed call to cuInit|^=== Source Location Trace|^external/xla/.*cuda_status"
    r"|Unable to register cu\w+ factory|computation placer already registered"
)
_FILTER_PROGRAM = f"""
import re, sys
for line in sys.stdin.buffer:
    if not re.search({_STARTUP_PATTERN.encode()!r}, line):
        sys.stderr.buffer.write(line)
"""


@contextlib.contextmanager
def filter_startup_messages() -> Iterator[None]:
    """Filters file descriptor 2, since TensorFlow logs to it before reading its log level."""
    if sys.stderr is None or getattr(sys, "frozen", False):  # No stream, or no interpreter.
        yield
        return
    # A child process filters, so that the last message of a fatal error survives the abort.
    command = [sys.executable, "-I", "-S", "-c", _FILTER_PROGRAM]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdin is not None
        original_descriptor = os.dup(2)
        os.dup2(process.stdin.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original_descriptor, 2)
            os.close(original_descriptor)


def _import_keras() -> None:
    os.environ.setdefault(ONEDNN_VARIABLE, "1")
    is_verbose = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2") == "0"
    with contextlib.nullcontext() if is_verbose else filter_startup_messages():
        import keras

        if keras.config.backend() == "tensorflow":
            import tensorflow as tf

            # Probes CUDA, but leaves the devices configurable.
            tf.config.list_physical_devices()


_import_keras()
