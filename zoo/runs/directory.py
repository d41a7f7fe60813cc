"""The layout of a run directory, and the checks that protect its contents."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from tf_discgan.backend import backend
from tf_discgan.backend.types import Config
from tf_discgan.models.base import GenerativeModel
from tf_discgan.utils.files import (
    is_output_directory,
    lock_output,
    read_json,
    write_json,
)
from tf_discgan.utils.plotting import save_animation
from tf_discgan.utils.serialization import FORMAT_VERSION, check_format_version
from zoo.presets import RUN_SETTINGS, get_former_values

type HistoryRow = dict[str, float]

MAX_SNAPSHOT_COUNT, _MAX_FRAME_COUNT = 8, 60


class Run:
    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).expanduser()
        self.model_path = self.directory / "model.keras"
        self.best_model_path = self.directory / "best.keras"
        self.settings_path = self.directory / "run.json"
        self.history_path = self.directory / "history.json"

    @contextlib.contextmanager
    def lock_and_initialize(self, settings: Config) -> Iterator[None]:
        """Locks the directory, and creates the run or reopens one with equal `settings`."""
        with lock_output(self.directory):
            settings = json.loads(json.dumps({"format_version": FORMAT_VERSION, **settings}))
            if self.model_path.exists() and self.settings_path.exists():
                self._check_unchanged(settings)
            else:
                self._check_unused()
                write_json(self.settings_path, settings)
            for partial_path in list(self.directory.rglob(".partial-*")):
                shutil.rmtree(partial_path) if partial_path.is_dir() else partial_path.unlink()
            yield

    def get_best_checkpoint(self) -> Path:
        """A run that was too short to be scored has only its last checkpoint."""
        if self.best_model_path.exists():
            return self.best_model_path
        if any("copy_fraction" in row for row in self.read_history(2**62)):
            raise ValueError(
                f"Every scored checkpoint of {self.directory} copies its training images. Train "
                "on more images or for fewer steps, or pass --checkpoint=last."
            )
        return self.model_path

    def has_files(self) -> bool:
        return any(not path.name.startswith(".") for path in self.directory.glob("*"))

    def _check_unused(self) -> None:
        """Rejects a non-empty directory, except a run that stopped before its first checkpoint."""
        is_run = self.settings_path.exists() and is_output_directory(self.directory)
        if self.directory.is_file() or (self.has_files() and not is_run):
            raise FileExistsError(
                f"{self.directory} exists and is not a run. Choose another --out."
            )
        if self.list_snapshots() or (self.directory / "samples.png").exists():
            raise FileExistsError(
                f"{self.directory} contains a run without its {self.model_path.name}. "
                "No files were modified. Restore that file, or choose another --out."
            )

    def read_settings(self) -> Config:
        """Reads run.json, or returns an empty dict if the run has no checkpoint."""
        if not (self.model_path.exists() and self.settings_path.exists()):
            return {}
        hint = f"Restore it, or start a new run with --fine-tune={self.model_path}."
        stored_settings = read_json(self.settings_path, hint)
        if not (isinstance(stored_settings, dict) and "format_version" in stored_settings):
            raise FileExistsError(
                f"{self.directory} exists and is not a run. Choose another --out."
            )
        check_format_version(stored_settings["format_version"], self.settings_path)
        former_values = json.loads(json.dumps(get_former_values()))
        names = former_values if "preset" in stored_settings else RUN_SETTINGS
        return {name: former_values[name] for name in names} | stored_settings

    def _check_unchanged(self, settings: Config) -> None:
        stored_settings = {"overridden": settings.get("overridden"), **self.read_settings()}
        differences = [
            f"{name} was {stored_settings.get(name)!r} and is now {value!r}"
            for name, value in settings.items()
            if stored_settings.get(name) != value
        ]
        if differences:
            raise FileExistsError(
                f"{self.directory} contains a run with different settings: "
                f"{'; '.join(differences)}. No files were modified. Repeat the original command "
                "to resume the run, or choose another --out."
            )

    def read_history(self, last_step: int) -> list[HistoryRow]:
        """Reads the history rows up to and including `last_step`."""
        if not self.history_path.exists():
            return []
        rows = read_json(
            self.history_path, "Delete it to resume the run without its earlier history."
        )
        return [row for row in rows if row["step"] <= last_step]

    def list_snapshots(self) -> list[Path]:
        return sorted((self.directory / "generators").glob("step-*.keras"))

    def get_snapshot_path(self, step: int) -> Path:
        return self.directory / "generators" / f"step-{step:08}.keras"

    def export(self, model: GenerativeModel) -> list[str]:
        """Writes a SavedModel if the back end supports it, and returns the written paths."""
        if not backend.HAS_TENSORFLOW_OPS:
            return []
        model.export(self.directory / "saved_model", overwrite=True)
        return ["saved_model/"]

    def get_frame_path(self, step: int) -> Path:
        return self.directory / "timelapse" / f"step-{step:08}.png"

    def _list_frames(self) -> list[Path]:
        return sorted((self.directory / "timelapse").glob("step-*.png"))

    def write_timelapse(self) -> list[str]:
        """Joins the frames into an animation that pauses at its end, and returns its name."""
        if not (frames := [Image.open(path).convert("RGB") for path in self._list_frames()]):
            return []
        save_animation(frames + frames[-1:] * 5, self.directory / "timelapse.webp", 300)
        return ["timelapse.webp"]

    def prune_snapshots(self) -> None:
        _prune_step_files(self.list_snapshots(), MAX_SNAPSHOT_COUNT)
        _prune_step_files(self._list_frames(), _MAX_FRAME_COUNT)


def _prune_step_files(paths: list[Path], max_count: int) -> None:
    """Deletes the files with the closest neighbours, so that the rest span the run."""
    while len(paths) > max_count:
        steps = np.array([0, *(int(path.stem.removeprefix("step-")) for path in paths)])
        redundant_path = paths.pop(int(np.argmin(steps[2:] - steps[:-2])))
        redundant_path.unlink()
        redundant_path.with_suffix(".png").unlink(missing_ok=True)
