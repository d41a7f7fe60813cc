"""The state that experiments share: a scale, datasets, and a directory of cached results."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np
from PIL import Image

import tf_discgan as dg
from tf_discgan.data.validation import ValueRange
from tf_discgan.evaluation.provenance import compute_digest
from tf_discgan.utils.arguments import check_integer
from tf_discgan.utils.files import read_json, write_atomically, write_json
from tf_discgan.utils.markdown import escape_markdown
from tf_discgan.utils.plotting import save_image
from tf_discgan.utils.serialization import FORMAT_VERSION, check_format_version
from zoo.builder import build_gan
from zoo.experiments.datasets import Dataset
from zoo.presets import get_preset
from zoo.runs.directory import Run
from zoo.runs.strategy import DistributionContext
from zoo.runs.trainer import Budget, train_run

INCEPTION = "timm/inception_v3.tv_in1k"
MOBILENET = "timm/mobilenetv2_100.ra_in1k"


@dataclasses.dataclass(frozen=True)
class Scale:
    """`count` is the sample count. `steps` and `width` default to the preset's values."""

    steps: int | None = None
    width: int | None = None
    repetitions: int = 1
    count: int = 2000
    embedding: str | None = None


TINY_SCALE = Scale(steps=2, width=1, count=16, embedding="random_conv")


class CachedScores(TypedDict):
    """The fields of a cached `Scores` that experiments read."""

    inception_score: float | None
    fid: float
    real_count: int


class ExperimentContext:
    """`scale_overrides` replaces fields of the `Scale` that `scale_name` selects."""

    def __init__(
        self,
        output_directory: str | Path,
        scale_name: str,
        data: Sequence[str] = (),
        value_range: ValueRange | None = None,
        **scale_overrides: Any,
    ) -> None:
        self.directory, self.scale_name = Path(output_directory).expanduser(), scale_name
        datasets = (Dataset(specification, value_range) for specification in data)
        self._datasets = {dataset.name: dataset for dataset in datasets}
        self._scale_overrides = {
            name: value for name, value in scale_overrides.items() if value is not None
        }
        for name in self._scale_overrides.keys() - {"embedding"}:
            check_integer(
                f"--{name}", self._scale_overrides[name], minimum=2 if name == "count" else 1
            )
        self._distribution = DistributionContext()
        if self._distribution.worker_count > 1:
            raise ValueError(
                "Experiments run on one worker. Unset TF_CONFIG. "
                f"Received: {self._distribution.worker_count} workers"
            )

    def select_scale(self, full: Scale, quick: Scale, tiny: Scale = TINY_SCALE) -> Scale:
        selected_scale = {"full": full, "quick": quick, "tiny": tiny}[self.scale_name]
        return dataclasses.replace(selected_scale, **self._scale_overrides)

    def select_datasets(self, names: Sequence[str]) -> dict[str, Dataset]:
        """Returns the datasets of `names` that are in --data, or by default the first from TFDS."""
        selected_datasets = {name: self._datasets[name] for name in names if name in self._datasets}
        if self._datasets and not selected_datasets:
            raise ValueError(
                f"This experiment requires {' or '.join(names)} in --data. "
                f"Received: {', '.join(self._datasets)}"
            )
        return selected_datasets or {names[0]: Dataset(names[0])}

    def train_preset(self, name: str, images: np.ndarray, scale: Scale, **overrides: object) -> Run:
        """Starts or resumes a run of the preset `name`, and returns it once complete."""
        overrides |= {key: vars(scale)[key] for key in ("width", "steps") if vars(scale)[key]}
        preset = get_preset(name, image_shape=images.shape[1:], **overrides)
        name_parts = [name, *(f"{key}-{value}" for key, value in sorted(overrides.items()))]
        data_digest = compute_digest(images)
        run = Run(self.directory / "runs" / "_".join([*name_parts, data_digest]))
        steps = check_integer("steps", preset.steps)
        settings = {"preset": name, **dataclasses.asdict(preset), "data": data_digest}
        del settings["summary"]
        with run.lock_and_initialize(settings):
            if not run.get_snapshot_path(steps).exists():
                print(f"Training {', '.join(name_parts)}")
                with self._distribution.scope():
                    gan = build_gan(preset)
                train_run(gan, images, None, run, Budget(steps=steps), self._distribution)
        return run

    def get_cached_result[T](self, key: Sequence[object], compute_result: Callable[[], T]) -> T:
        """Returns the result of `compute_result`, cached on disk as JSON under `key`."""
        path = self.directory / "results" / f"{key[0]}-{compute_key_digest(key)}.json"
        if not path.exists():
            write_json(
                path, {"format_version": FORMAT_VERSION, "key": key, "result": compute_result()}
            )
        stored = read_json(path, "Delete it to recompute this result.")
        check_format_version(stored["format_version"], path)
        return stored["result"]

    def score_run(self, run: Run, real: np.ndarray, scale: Scale, real_count: int) -> CachedScores:
        def compute_scores() -> CachedScores:
            model, metrics = dg.load_model(run.directory, compile=False), ["fid", "inception_score"]
            scores = dg.evaluate(model, real, scale.embedding, scale.count, real_count, 0, metrics)
            return cast(CachedScores, dataclasses.asdict(scores))

        protocol = [compute_digest(real), scale.embedding, scale.count, real_count]
        return self.get_cached_result(["scores", run.directory.name, *protocol], compute_scores)

    def _prefix_scale(self, note: str) -> str:
        overrides_text = "".join(
            f", with --{name}={escape_markdown(value)}"
            for name, value in self._scale_overrides.items()
        )
        return f"Scale: {self.scale_name}{overrides_text}. {note}"

    def write_table(self, name: str, rows: Sequence[Sequence[str]], note: str) -> str:
        """Writes a Markdown table. `rows[0]` is the header, and shorter rows are padded."""
        column_count = len(rows[0])
        cells = [
            rows[0],
            ["---"] * column_count,
            *([*row, *[""] * (column_count - len(row))] for row in rows[1:]),
        ]
        lines = ["| " + " | ".join(row) + " |" for row in cells]
        return self._write_text(name, "\n".join([*lines, "", self._prefix_scale(note)]))

    def write_figure(self, name: str, image: Image.Image, note: str) -> str:
        self._write_text(name, f"![{name}]({name}.png)\n\n{self._prefix_scale(note)}")
        save_image(image, self.directory / f"{name}.png")
        return f"{self._prefix_scale(note)}\nWrote {self.directory / name}.png"

    def check_outputs(self, name: str) -> None:
        """Rejects existing output files that lack the markers which an experiment writes."""
        markdown_path, figure_path = self.directory / f"{name}.md", self.directory / f"{name}.png"
        text = ""
        if markdown_path.exists():
            text = markdown_path.read_text(encoding="utf-8", errors="replace")
        markers = {markdown_path: "\n\nScale: ", figure_path: f"![{name}]({name}.png)"}
        for path, marker in markers.items():
            if path.exists() and marker not in text:
                raise FileExistsError(
                    f"{path} is not an experiment's result. Choose another --out."
                )

    def _write_text(self, name: str, text: str) -> str:
        self.check_outputs(name)
        with write_atomically(self.directory / f"{name}.md") as temporary_path:
            temporary_path.write_text(text + "\n", encoding="utf-8")
        return text


def compute_key_digest(key: Sequence[object]) -> str:
    return compute_digest(np.frombuffer(json.dumps(key).encode(), np.uint8))


def check_embedding(scale: Scale, images: np.ndarray) -> None:
    """Loads `scale.embedding`, so that an unavailable embedding fails before training."""
    dg.get_embedding(scale.embedding, images[:2])
