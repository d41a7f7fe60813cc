"""`discgan evaluate`."""

import argparse
import contextlib
import json
import logging
from pathlib import Path

import numpy as np

import tf_discgan as dg
from tf_discgan.data.array_files import is_statistics_file
from tf_discgan.data.loading import SourceData
from tf_discgan.data.validation import SIGNED_RANGE
from tf_discgan.evaluation import sources
from tf_discgan.evaluation.scoring import METRIC_NAMES
from tf_discgan.models.base import GenerativeModel
from tf_discgan.saving.loading import is_model_source
from tf_discgan.utils.files import lock_output
from tf_discgan.utils.plotting import save_image
from zoo import pretrained
from zoo.cli.model_flags import load_model_from_flags
from zoo.runs.strategy import report_devices

type _Examples = np.ndarray | dg.Labelled


def _attach_labels(data: SourceData, is_required: bool) -> _Examples:
    try:
        return data.to_labelled()
    except ValueError as error:
        if is_required:
            raise
        logging.warning("The classes are not scored. %s", error)
        return data.examples


def _read_inputs(flags: argparse.Namespace) -> tuple[GenerativeModel | _Examples, _Examples | str]:
    """Reads and validates --model and --data, with their labels if classes are scored."""
    is_model = is_model_source(pretrained.resolve_source(flags.model))
    source = load_model_from_flags(flags) if is_model else flags.model
    sample_source = sources.resolve_sample_source(
        source, flags.size, flags.value_range, flags.output_range
    )
    model: GenerativeModel | _Examples
    if isinstance(sample_source, SourceData):
        model = sample_source.to_labelled() if flags.labels else sample_source.examples
    else:
        model = sample_source
    is_conditional = bool(getattr(model, "class_names", None))
    if flags.labels and not is_conditional:
        raise ValueError(
            "--labels requires a conditional model or labelled samples. "
            f"Received: --model={flags.model}"
        )
    if is_statistics_file(Path(flags.data).expanduser()):
        if flags.labels or flags.nearest:
            raise ValueError(
                "--labels and --nearest require examples, not a statistics file. "
                f"Received: --data={flags.data}"
            )
        return model, flags.data
    data = sources.read_real_data(
        flags.data, sample_source, flags.size, flags.split, flags.value_range
    )
    if is_conditional and flags.labels is not False:
        return model, _attach_labels(data, is_required=bool(flags.labels))
    return model, data.examples


def run_command(flags: argparse.Namespace) -> None:
    nearest_path = Path(flags.nearest).expanduser() if flags.nearest else None
    with lock_output(nearest_path) if nearest_path else contextlib.nullcontext():
        if nearest_path and (nearest_path.exists() or nearest_path.suffix.lower() != ".png"):
            raise ValueError(
                f"--nearest must be a new .png file. Received: --nearest={nearest_path}"
            )
        report_devices()
        model, data = _read_inputs(flags)
        settings = {
            name: getattr(flags, name) for name in ("count", "real_count", "seed", "radius")
        }
        settings |= {"metrics": flags.metrics or METRIC_NAMES, "value_range": SIGNED_RANGE}
        scores = dg.evaluate(model, data, flags.embedding, **settings)
        result, lines = scores.to_dict(), [str(scores)]
        if flags.baseline:
            baseline = _read_inputs(argparse.Namespace(**vars(flags) | {"model": flags.baseline}))[
                0
            ]
            embedding = flags.embedding or scores.embedding.split(" (")[0]
            differences = scores.compare(dg.evaluate(baseline, data, embedding, **settings))
            result["differences"] = {name: x._asdict() for name, x in differences.items()}
            lines += ["Minus --baseline, with paired 95% intervals:"]
            lines += [f"{name:<22}{estimate}" for name, estimate in differences.items()]
        print(json.dumps(result, indent=1) if flags.json else "\n".join(lines))
        if nearest_path:
            image = dg.nearest_images(model, data, seed=flags.seed, value_range=SIGNED_RANGE)
            save_image(image, nearest_path)
