"""Runs the demo or the tests in `.venv`, which it creates first. Needs Python 3.10+ with pip.

python tasks.py demo [flags of `discgan train`]
python tasks.py test [arguments of pytest]
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# Outside `.venv`, because uv creates and deletes that directory.
UV_DIRECTORY = ROOT / ".uv"
UV = UV_DIRECTORY / ("bin/uv.exe" if os.name == "nt" else "bin/uv")


def run_command(*command: str | Path, directory: Path | None = ROOT) -> None:
    try:
        status = subprocess.call(command, cwd=directory)
    except KeyboardInterrupt:
        status = 130
    if status:
        sys.exit(status)


def run_uv(*arguments: str | Path) -> None:
    if not UV.exists():
        run_command(sys.executable, "-m", "pip", "install", "-qU", "--target", UV_DIRECTORY, "uv")
    run_command(UV, "--quiet", "--system-certs", *arguments)


def get_environment_version() -> str | None:
    """The major.minor version of `.venv`, or None if it has no working interpreter."""
    if not PYTHON.exists():
        return None
    result = subprocess.run([PYTHON, "--version"], capture_output=True, text=True)
    version = re.search(r"\d+\.\d+", result.stdout)
    return version[0] if version else None


def has_nvidia_driver() -> bool:
    """TensorFlow has CUDA builds for Linux only, which includes WSL2."""
    return sys.platform == "linux" and shutil.which("nvidia-smi") is not None


def install_project(*extras: str) -> None:
    version = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
    if get_environment_version() != version:
        print(f"Installing into {ENVIRONMENT}, with Python {version}.", flush=True)
        # The preference selects an installed interpreter before any download.
        options = ["--clear", "--seed", "--no-project", "--python-preference=system"]
        run_uv("venv", *options, f"--python={version}", ENVIRONMENT)
    names = [*extras, "cuda"] if has_nvidia_driver() else extras
    install_packages("--editable", f".[{','.join(names)}]" if names else ".")


def install_packages(*arguments: str) -> None:
    run_uv("pip", "install", "--python", PYTHON, "--compile-bytecode", *arguments)


def run_demo(arguments: list[str]) -> None:
    install_project()
    run_command(PYTHON, "-m", "zoo", "train", "--out=runs/demo", *arguments, directory=None)


def run_tests(arguments: list[str]) -> None:
    install_project("test")
    install_packages("--no-deps", "--requirement", "tests/references/requirements.txt")
    run_command(PYTHON, "-m", "ruff", "check", ".")
    run_command(PYTHON, "-m", "ruff", "format", "--check", ".")
    run_command(PYTHON, "-m", "mypy")
    run_command(PYTHON, "-m", "pytest", "--numprocesses=2", "--dist=worksteal", *arguments)


if __name__ == "__main__":
    task = {"demo": run_demo, "test": run_tests}.get(sys.argv[1] if len(sys.argv) > 1 else "")
    if task is None:
        sys.exit(__doc__)
    task(sys.argv[2:])
