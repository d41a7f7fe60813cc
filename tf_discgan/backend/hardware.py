"""Describes the devices in use, and diagnoses hardware that the backend does not use."""

import functools
import importlib.metadata
import logging
import os
import shutil
import subprocess
import sys
import warnings

import keras

from tf_discgan.backend import backend
from tf_discgan.backend.environment import IS_ONEDNN_REQUEST_LATE, ONEDNN_VARIABLE
from tf_discgan.backend.keras_compat import is_onednn_enabled

_NVIDIA_SMI_TIMEOUT_SECONDS = 20
# The first Linux driver for CUDA 12, which TensorFlow's `and-cuda` extra installs.
_MINIMUM_DRIVER_VERSION = 525
_logger = logging.getLogger("tf_discgan")


def describe_devices() -> str:
    return ", ".join(map(str, backend.list_accelerators())) or "cpu:0"


def _has_cuda_packages() -> bool:
    names = (distribution.name or "" for distribution in importlib.metadata.distributions())
    return any(name.replace("_", "-").startswith("nvidia-cudnn") for name in names)


def diagnose_unused_gpu() -> str | None:
    """Returns the cause and the fix if there is an NVIDIA GPU that the backend cannot use."""
    executable = shutil.which("nvidia-smi")
    is_gpu_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if executable is None or is_gpu_hidden or backend.can_use_gpu():
        return None
    command = [executable, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        output = subprocess.check_output(command, text=True, timeout=_NVIDIA_SMI_TIMEOUT_SECONDS)
    except (subprocess.SubprocessError, OSError) as error:
        reason = str(getattr(error, "output", None) or error).strip()
        return f"The NVIDIA driver does not respond ({reason}). Reinstall it, or reboot."
    gpu_name, _, driver_version = output.strip().partition("\n")[0].rpartition(", ")
    is_jax = keras.config.backend() == "jax"
    requirement = "jax[cuda12]" if is_jax else "tensorflow[and-cuda]"
    install_command = f'{sys.executable} -m pip install "{requirement}"'
    if sys.platform != "linux":
        cause = f'it supports CUDA only on Linux. Under WSL2, run: pip install "{requirement}"'
    elif int(driver_version.partition(".")[0] or 0) < _MINIMUM_DRIVER_VERSION:
        cause = f"driver {driver_version} is too old. Install {_MINIMUM_DRIVER_VERSION} or later."
    elif not _has_cuda_packages():
        cause = f"the CUDA libraries are not installed. Run: {install_command}"
    else:
        cause = (
            "the installed CUDA libraries did not load; TF_CPP_MIN_LOG_LEVEL=0 shows the error. "
            f"Check CUDA_VISIBLE_DEVICES and LD_LIBRARY_PATH, and run: {install_command}"
        )
    framework = "JAX" if is_jax else "TensorFlow"
    return f"{framework} cannot use this machine's {gpu_name}, because {cause}"


@functools.cache
def warn_if_gpu_unused() -> None:
    """Logs the diagnosis once per process."""
    if diagnosis := diagnose_unused_gpu():
        _logger.warning("Running on the CPU. %s", diagnosis)


def warn_if_hardware_unused() -> None:
    warn_if_gpu_unused()
    if IS_ONEDNN_REQUEST_LATE and not is_onednn_enabled():
        warnings.warn(
            "TensorFlow's oneDNN CPU kernels are disabled, because it was imported before "
            f"tf_discgan. Import tf_discgan first, or set {ONEDNN_VARIABLE}=1.",
            stacklevel=3,
        )
