"""`discgan report`."""

import argparse
import json
from pathlib import Path

import numpy as np

from tf_discgan.ensemble.members import describe_source
from tf_discgan.evaluation.provenance import HASHES_FILENAME, find_run_directory, hash_images
from tf_discgan.evaluation.uncertainty import MIN_INTERVAL_COUNT
from tf_discgan.models.base import GenerativeModel
from tf_discgan.utils.arguments import check_integer
from tf_discgan.utils.files import write_atomically
from zoo.cli.model_flags import claim_output_file, load_image_model, read_model_data
from zoo.runs.directory import Run
from zoo.runs.report import ReportData, create_report, select_labelled
from zoo.runs.report_page import render_page


def _split_data(flags: argparse.Namespace, model: GenerativeModel, run: Run | None) -> ReportData:
    """A run's hashes identify its training images. Without them, --data is the training data."""
    data = read_model_data(model, flags.data, flags.split, flags)
    is_training = np.ones(len(data.images), bool)
    if run and (run.directory / HASHES_FILENAME).exists():
        is_training = np.isin(hash_images(data.images), np.load(run.directory / HASHES_FILENAME))
    held_out = select_labelled(data, ~is_training)
    if flags.held_out:
        held_out = read_model_data(model, flags.held_out, flags.held_out_split, flags)
    return ReportData(select_labelled(data, is_training), held_out)


def run_command(flags: argparse.Namespace) -> None:
    check_integer("--count", flags.count, minimum=MIN_INTERVAL_COUNT, maximum=10_000)
    with claim_output_file(flags, [".html"]) as output_path:
        model = load_image_model(flags)
        run_directory = find_run_directory(model.source_path)
        run = Run(run_directory) if run_directory else None
        data = _split_data(flags, model, run)
        history = run.read_history(2**62) if run else []
        title = describe_source(Path(flags.model).name if run else flags.model)
        report = create_report(title, model, data, history, flags.embedding, flags.count)
        with write_atomically(output_path) as temporary_path:
            temporary_path.write_text(render_page(report), encoding="utf-8", errors="replace")
    summary = "\n".join([*report.verdict.values(), f"Wrote {output_path}"])
    print(json.dumps(report.to_dict(), indent=1) if flags.json else summary)
