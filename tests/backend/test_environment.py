"""Import-time configuration and log output, and the diagnosis of unusable GPUs."""

import os
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT, posix_only, run_python, write_script
from tf_discgan.backend import environment, hardware
from zoo.cli import discgan


def run_with_default_environment(program, **variables):
    excluded_variables = ("TF_CPP_MIN_LOG_LEVEL", environment.ONEDNN_VARIABLE)
    inherited = {
        name: value for name, value in os.environ.items() if name not in excluded_variables
    }
    command = [sys.executable, "-c", program]
    return subprocess.run(
        command, env=inherited | variables, cwd=ROOT, capture_output=True, text=True
    )


def test_import_and_first_operation_print_nothing():
    result = run_with_default_environment(
        "import tf_discgan, keras; keras.ops.ones(2) + 1", CUDA_VISIBLE_DEVICES=""
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize("failure_statement", ["os.abort()", "raise ImportError('no kernel')"])
def test_import_errors_are_written_to_stderr(failure_statement, tmp_path):
    lines = b"I0000 00:00:1 port.cc] oneDNN is on\nF0000 00:00:1 guard.cc] needs AVX\n"
    (tmp_path / "keras.py").write_text(f"import os; os.write(2, {lines!r}); {failure_statement}")
    result = run_with_default_environment("import tf_discgan", PYTHONPATH=str(tmp_path))
    assert result.returncode
    assert result.stderr.startswith("F0000 00:00:1 guard.cc] needs AVX\n")
    assert ("no kernel" in result.stderr) == ("raise" in failure_statement)


def test_onednn_is_enabled_unless_the_environment_disables_it(monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS")
    program = "from tf_discgan.backend import keras_compat; print(keras_compat.is_onednn_enabled())"
    assert run_python("-c", program) == "True\n"
    assert run_python("-c", program, TF_ENABLE_ONEDNN_OPTS="0") == "False\n"


@pytest.fixture
def mock_nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hardware.backend, "can_use_gpu", lambda: False)
    hardware.warn_if_gpu_unused.cache_clear()
    return lambda body: write_script(tmp_path / "bin/nvidia-smi", body)


@pytest.mark.skipif(sys.platform != "linux", reason="CUDA builds are for Linux")
@pytest.mark.parametrize(
    ("script", "has_packages", "expected"),
    [
        ("echo 'Tesla T4, 550.54.15'", False, 'not installed. Run: .* "tensorflow.and-cuda."'),
        ("echo 'Tesla T4, 550.54.15'", True, "Tesla T4.*did not load.*pip install"),
        ("echo 'Tesla K80, 470.82'", True, "driver 470.82 is too old"),
        ("echo 'Driver/library version mismatch'; exit 18", True, "version mismatch.*reboot"),
    ],
)
def test_diagnose_unused_gpu_reports_the_cause(
    script, has_packages, expected, mock_nvidia_smi, monkeypatch
):
    assert hardware.diagnose_unused_gpu() is None
    mock_nvidia_smi(script)
    monkeypatch.setattr(hardware, "_has_cuda_packages", lambda: has_packages)
    assert re.search(expected, hardware.diagnose_unused_gpu())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert hardware.diagnose_unused_gpu() is None


@posix_only
def test_training_reports_its_device_and_an_unusable_gpu(mock_nvidia_smi, tmp_path, capsys):
    mock_nvidia_smi("echo 'Tesla T4, 550.54.15'")
    discgan("train", "--steps=1", "--set=width=1", "--size=4", f"--out={tmp_path}/run")
    output = capsys.readouterr().err
    assert output.count("Running on the CPU. TensorFlow cannot use this machine's Tesla T4") == 1
    assert re.search(r"Device: \wpu:0.*; precision: \w*float\d\d", output)
