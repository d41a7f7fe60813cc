"""The environment that tasks.py creates."""

import pytest

import tasks
from tests.helpers import posix_only, write_script


@posix_only
@pytest.mark.parametrize(("version", "has_gpu"), [(None, False), ("3.11", True), ("3.14", False)])
def test_install_creates_the_venv_only_if_missing_or_version_differs(
    version, has_gpu, tmp_path, monkeypatch
):
    commands = []
    (tmp_path / ".python-version").write_text("3.14\n")
    if version:
        write_script(tmp_path / "python", f"echo Python {version}.2")
    monkeypatch.setattr(tasks, "ROOT", tmp_path)
    monkeypatch.setattr(tasks, "PYTHON", tmp_path / "python")
    monkeypatch.setattr(tasks, "has_nvidia_driver", lambda: has_gpu)
    monkeypatch.setattr(tasks, "run_uv", lambda *arguments: commands.append(arguments))
    tasks.install_project("test")
    assert [command[0] for command in commands] == ["venv"] * (version != "3.14") + ["pip"]
    assert commands[-1][-1] == (".[test,cuda]" if has_gpu else ".[test]")
