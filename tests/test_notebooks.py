"""Execution of the Colab notebooks and their installation cell."""

import importlib.metadata
import subprocess
import sys
from types import SimpleNamespace

import nbclient
import nbformat
import pytest

from tests.helpers import ROOT, write_dataset, write_photos

PARAMETER_OVERRIDES = {
    "IMAGES": "photos",
    "STEPS": 2,
    "SIZE": 8,
    "MINUTES": 0.001,
    "SCALE": "tiny",
    "DATA": "cifar10=cifar.npz",
    "CONTROLS": "d_optimal",
    "OUTPUT_DIRECTORY": "my $runs; here",
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("colab/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_writes_only_to_its_output_directory(path, tmp_path):
    write_photos(tmp_path / "photos")
    write_dataset(tmp_path / "cifar.npz", (32, 32, 3))
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (parameter_cell,) = (
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    )
    parameter_cell.source += "".join(
        f"\n{name} = {value!r}" for name, value in PARAMETER_OVERRIDES.items()
    )
    nbclient.execute(notebook, cwd=tmp_path, timeout=400)
    outputs = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert any("image/png" in data for data in outputs)
    assert {entry.name for entry in tmp_path.iterdir()} - {"cache"} == {
        "photos",
        "cifar.npz",
        PARAMETER_OVERRIDES["OUTPUT_DIRECTORY"],
    }


@pytest.fixture
def install_cell(tmp_path, monkeypatch):
    """Runs the installation cell against a mock of pip, which upgrades the named package."""
    notebooks = [nbformat.read(path, 4) for path in ROOT.glob("colab/*.ipynb")]
    (cell,) = {notebook.cells[3].source for notebook in notebooks}
    versions, requirements = {"protobuf": "5", "unused": "1"}, []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(
        importlib.metadata,
        "distributions",
        lambda: [SimpleNamespace(name=k, version=v) for k, v in versions.items()],
    )
    monkeypatch.setattr(
        importlib.metadata, "packages_distributions", lambda: {"google": ["protobuf"]}
    )

    def run_cell(namespace, upgraded="unused"):
        def run_pip(command, **options):
            requirements.append(command[-1])
            versions.update({"tf-discgan": "0", upgraded: "9"})
            return SimpleNamespace(returncode=0)

        monkeypatch.setattr(subprocess, "run", run_pip)
        exec(cell, namespace)
        return requirements

    return run_cell


@pytest.mark.parametrize(
    ("source", "filename", "expected"),
    [
        ("https://example.org/a.git", "", "git+https://example.org/a.git"),
        ("git+file:///a", "", "git+file:///a"),
        ("my clone", "my clone/setup.py", "{}/my%20clone"),
        ("", "tf-discgan/tf_discgan/py.typed", "{}/tf-discgan"),
        ("", "tf_discgan-1-py3-none-any.whl", "{}/tf_discgan-1-py3-none-any.whl"),
    ],
)
def test_installation_resolves_source_to_a_requirement(
    install_cell, source, filename, expected, tmp_path
):
    (tmp_path / filename).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / filename).touch()
    assert install_cell({"SOURCE": source}) == [
        f"tf-discgan @ {expected.format(tmp_path.as_uri())}"
    ]


def test_installation_without_source_raises_or_prompts_for_upload(
    install_cell, tmp_path, monkeypatch
):
    with pytest.raises(RuntimeError, match="Set SOURCE"):
        install_cell({"SOURCE": ""})
    files = SimpleNamespace(upload=lambda: {"a.whl": b""})
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(files=files))
    assert install_cell({"SOURCE": ""}) == [f"tf-discgan @ {tmp_path.as_uri()}/a.whl"]


def test_upgrading_an_imported_package_raises_until_restart(install_cell):
    namespace = {"SOURCE": "git+file:///a"}
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"Restart session and run all.*protobuf"):
            install_cell(namespace, upgraded="protobuf")
    assert len(install_cell({"SOURCE": ""})) == 1
