"""`discgan doctor`."""

import argparse
import importlib.metadata
import platform
import sys

import keras

import zoo
from tf_discgan.backend import backend, hardware
from tf_discgan.backend.precision import get_default_precision
from tf_discgan.backend.types import Device
from zoo.diagnostics import check_model


def _print_versions() -> None:
    print(f"Python {platform.python_version()} on {platform.platform()}")
    for name in ("tf-discgan", "keras", backend.NAME, "numpy"):
        module = sys.modules.get(name)
        try:
            print(name, module.__version__ if module else importlib.metadata.version(name))
        except importlib.metadata.PackageNotFoundError:
            print(name, "(a checkout that is not installed)")


def _check_device(device: Device, precision: str) -> bool:
    try:
        with keras.device(device.name):
            step_seconds = check_model(
                zoo.dgan((32, 32, 3), network="patch", width=8, precision=precision)
            )
    except Exception as error:  # Report any failure, then check the remaining devices.
        print(f"{device}, {precision}: FAILED. {type(error).__name__}: {error}")
        return False
    export_status = ", exported" if backend.HAS_TENSORFLOW_OPS else ""
    print(
        f"{device}, {precision}: trained, saved{export_status}, sampled; "
        f"{1000 * step_seconds:.1f} ms per step"
    )
    return True


def run_command(flags: argparse.Namespace) -> None:
    _print_versions()
    checks = [(Device("cpu:0"), "float32")]
    checks += [(device, get_default_precision()) for device in backend.list_accelerators()]
    print("Devices:", ", ".join(str(device) for device, _ in checks), flush=True)
    if diagnosis := hardware.diagnose_unused_gpu():
        print(diagnosis)
    results = [_check_device(device, precision) for device, precision in checks]
    if diagnosis or not all(results):
        sys.exit("discgan: a check failed.")
