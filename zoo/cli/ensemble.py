"""`discgan ensemble`."""

import argparse
import contextlib
import json
from pathlib import Path

import numpy as np

import tf_discgan as dg
from tf_discgan.backbones import hub
from tf_discgan.data.arrays import is_image
from tf_discgan.data.loading import read_examples
from tf_discgan.data.validation import ValueRangeError
from tf_discgan.ensemble.members import describe_source
from tf_discgan.evaluation import sources
from tf_discgan.evaluation.provenance import describe_training_overlap, find_run_directory
from tf_discgan.evaluation.statistics import Selection
from tf_discgan.models.previews import create_sample_grid
from tf_discgan.saving.loading import is_model_source, load_unadapted_model
from tf_discgan.utils.arguments import check_choice
from tf_discgan.utils.files import lock_output, write_json
from tf_discgan.utils.plotting import save_image
from tf_discgan.utils.serialization import FORMAT_VERSION
from zoo import pretrained
from zoo.runs.directory import Run
from zoo.runs.mixture_scores import (
    METRIC_TITLES,
    format_gain,
    format_table,
    plot_scores,
    score_on_held_out,
)
from zoo.runs.strategy import DistributionContext, report_devices

_DEFAULT_METRICS = ["discrepancy", "fid"]


def list_member_sources(members_flag: str) -> list[str | Path]:
    names = (
        [members_flag]
        if Path(members_flag).exists()
        else [name.strip() for name in members_flag.split(",")]
    )
    member_sources: list[str | Path] = []
    for name in map(pretrained.resolve_source, filter(None, names)):
        snapshot_paths = Run(name).list_snapshots() if len(names) == 1 else []
        member_sources += snapshot_paths or sorted(Path(name).glob("step-*.keras")) or [name]
    return member_sources


def open_members(flags: argparse.Namespace) -> list[str | Path | dg.Member]:
    """Resolves --members. --output-range applies to those that fail the [-1, 1] range check."""
    member_sources = list_member_sources(flags.members)
    members: list[str | Path | dg.Member] = [*member_sources]
    for index, source in enumerate(member_sources if flags.output_range or flags.trust else []):
        is_keras_file = is_model_source(source) and not hub.is_saved_model(str(source))
        model = load_unadapted_model(source, trust=flags.trust) if is_keras_file else source
        try:
            members[index] = dg.Member(model, label=describe_source(source))
        except ValueRangeError:
            members[index] = dg.Member(model, None, flags.output_range, describe_source(source))
    return members


def _split_data(flags: argparse.Namespace, mixture: dg.EDGAN) -> tuple[Selection, Selection]:
    """Returns the examples for fitting, and the held-out examples for scoring."""
    if mixture.has_mixed_shapes:
        examples = dg.read_images(flags.data, split=flags.split, value_range=flags.value_range)
    else:
        examples = read_examples(flags.data, mixture.example_shape, flags.split, flags.value_range)
    data, shape = Selection.from_examples(examples), examples.shape[1:]
    if flags.held_out:
        examples = read_examples(flags.held_out, shape, flags.held_out_split, flags.value_range)
        return data, Selection.from_examples(examples)[: flags.count]
    if len(data) < 6:
        raise ValueError(
            "--data must have at least 6 examples unless --held-out is set. "
            f"Received: {len(data)} examples"
        )
    held_out_count = min(len(data) // 3, flags.count)
    return data[held_out_count:], data[:held_out_count]


def run_command(flags: argparse.Namespace) -> None:
    distribution, run = DistributionContext(), Run(flags.out)
    with lock_output(run.directory) if distribution.is_chief else contextlib.nullcontext():
        _fit_and_save_mixture(flags, distribution, run)


def _fit_and_save_mixture(
    flags: argparse.Namespace, distribution: DistributionContext, run: Run
) -> None:
    metrics = flags.metrics or _DEFAULT_METRICS
    for metric in metrics:
        check_choice("metric", metric, METRIC_TITLES)
    if distribution.is_chief and (run.directory.is_file() or run.has_files()):
        raise FileExistsError(f"{run.directory} is not empty. Choose a new --out.")
    report_devices()
    mixture = dg.EDGAN(
        open_members(flags),
        flags.embedding,
        flags.count,
        seed=flags.seed,
        objective=flags.objective,
        cell_count=flags.cell_count,
    )
    data, held_out = _split_data(flags, mixture)
    with distribution.scope(), distribution.translate_worker_errors():
        fit_logs = {name: values[0] for name, values in mixture.fit(data).history.items()}
    if not distribution.is_chief:
        return
    mixture.save(run.model_path)
    embedding = sources.select_real_examples(data, None, mixture.get_embedding_identifier())[1]
    rows, mixture_scores, gains = score_on_held_out(
        mixture, held_out, embedding, flags.seed, metrics
    )
    for directory in {
        find_run_directory(Path(source)) for source in list_member_sources(flags.members)
    }:
        mixture_scores.notes.update(
            describe_training_overlap(directory, held_out.to_array(), np.empty(0))
        )
    protocol_fields = ("embedding", "resize", "real_count", "sample_count", "notes")
    result = {"format_version": FORMAT_VERSION, "rows": rows, "gains": gains}
    result["fit"] = {name: value for name, value in fit_logs.items() if np.isfinite(value)}
    result |= {name: getattr(mixture_scores, name) for name in protocol_fields}
    write_json(run.directory / "scores.json", result)
    save_image(plot_scores(rows, metrics), run.directory / "weights.png")
    if is_image(mixture.example_shape):
        save_image(create_sample_grid(mixture), run.directory / "samples.png")
    run.export(mixture)
    lines = [format_table(rows, mixture_scores, metrics)]
    if fit_logs.get("shrinkage") == 1:
        lines.append(
            "No gain was clear of the noise, so the mixture is its best member. Their scores "
            "differ only by sampling."
        )
    else:
        lines += [format_gain(gain, is_fitted=index == 0) for index, gain in enumerate(gains)]
    print(json.dumps(result, indent=1) if flags.json else "\n".join(lines))
