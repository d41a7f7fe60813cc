"""`discgan train`."""

import argparse
import ast
import contextlib
import dataclasses
import math
import zlib
from pathlib import Path

import numpy as np

import tf_discgan as dg
from tf_discgan.backend.types import Config, Shape
from tf_discgan.data.labels import align_class_names, validate_labels
from tf_discgan.evaluation.provenance import compute_digest, describe_data
from tf_discgan.models.base import GenerativeModel
from tf_discgan.utils.arguments import check_integer
from zoo import pretrained
from zoo.builder import apply_precision, build_gan
from zoo.cli.model_flags import resolve_model_source
from zoo.defaults import select_backbone_settings
from zoo.presets import (
    PRESETS,
    RUN_SETTINGS,
    get_preset,
    validate_fine_tuning_settings,
)
from zoo.runs.directory import Run
from zoo.runs.strategy import DistributionContext
from zoo.runs.trainer import Budget, RunOptions, train_run

_DEMO_DATA_PATH = Path(__file__).parents[1] / "demo_data" / "fashion_mnist.npz"
_DEFAULT_MINUTES = 3.0
MAX_STEPS = 10**9
# The GAN, its data, the settings that identify the run, and its budget.
type _RunSetup = tuple[dg.GAN, dg.Labelled, Config, Budget]


def _parse_overrides(assignments: list[str]) -> Config:
    overrides = {}
    for assignment in assignments:
        name, separator, text = assignment.partition("=")
        if not separator:
            raise ValueError(
                f"--set must be NAME=VALUE, such as width=32. Received: --set={assignment!r}"
            )
        try:
            value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            value = text
        overrides[name.strip()] = value
    return overrides


def _create_budget(flags: argparse.Namespace, preset_steps: int | None) -> Budget:
    if flags.minutes is not None:
        if not 0 < flags.minutes < math.inf:
            raise ValueError(
                f"--minutes must be positive and finite. Received: --minutes={flags.minutes}"
            )
        return Budget(seconds=60 * flags.minutes)
    steps = preset_steps if flags.steps is None else flags.steps
    if steps is None:
        return Budget(seconds=60 * _DEFAULT_MINUTES)
    return Budget(steps=check_integer("--steps", steps, maximum=MAX_STEPS))


def _read_training_data(
    flags: argparse.Namespace, shape: Shape | None, is_conditional: bool
) -> dg.Labelled:
    arguments = (
        _DEMO_DATA_PATH if flags.data is None else flags.data,
        flags.size or (shape[:2] if shape else None),
        flags.channels or (shape[-1] if shape else None),
        flags.split,
        flags.value_range,
    )
    if flags.labels or is_conditional:
        return dg.read_labelled_images(*arguments)
    return dg.Labelled(dg.read_images(*arguments), np.empty(0), [])


def _set_up_from_preset(flags: argparse.Namespace, distribution: DistributionContext) -> _RunSetup:
    name = flags.preset or "dgan"
    overrides = {"seed": flags.seed, **_parse_overrides(flags.set)}
    preset = get_preset(name, **overrides)
    budget = _create_budget(flags, preset.steps)
    data = _read_training_data(flags, preset.image_shape, bool(preset.classes))
    data_settings: Config = {
        "image_shape": data.images.shape[1:],
        "classes": tuple(data.class_names),
    }
    preset = get_preset(name, **(overrides | data_settings))
    if preset.network == "backbone" and PRESETS[name].network == "auto":
        defaults = select_backbone_settings(data.images.shape[1:], len(data.images), budget)
        preset = get_preset(name, **(defaults | overrides | data_settings))
    # Stored settings take precedence, in case a later release changes the preset's defaults.
    stored_settings = Run(flags.out).read_settings()
    if stored_settings.get("preset") == name:
        default_names = set(vars(preset)) - {
            *data_settings,
            *overrides,
            *stored_settings.get("overridden", ()),
        }
        retained_settings = {
            setting: stored_settings[setting] for setting in default_names & set(stored_settings)
        }
        preset = dataclasses.replace(preset, **retained_settings)
    settings = {"preset": name, **dataclasses.asdict(preset)}
    del settings["summary"], settings["steps"]  # A run may be extended.
    settings["overridden"] = stored_settings.get("overridden", sorted(overrides))
    with distribution.scope():
        return build_gan(preset), data, settings, budget


def _set_up_fine_tuning(
    flags: argparse.Namespace,
    source: dg.GAN,
    data: dg.Labelled,
    settings: Config,
    distribution: DistributionContext,
) -> _RunSetup:
    """`settings` identify `source` in run.json."""
    run, overrides = Run(flags.out), {"seed": flags.seed, **_parse_overrides(flags.set)}
    stored_settings = run.read_settings()
    shape, budget = data.images.shape[1:], _create_budget(flags, None)
    defaults = dict(vars(PRESETS["dgan"]))
    if source.training_networks:
        defaults |= select_backbone_settings(shape, len(data.images), budget)
    settings |= {name: (stored_settings or defaults)[name] for name in RUN_SETTINGS}
    settings |= overrides
    overrides = validate_fine_tuning_settings(
        {name: value for name, value in overrides.items() if name not in RUN_SETTINGS}
    )
    precision = overrides.pop("precision", None)
    # A resumed run keeps its stored class order.
    class_names = (
        list(dg.load_model(run.model_path, compile=False).class_names)
        if data.class_names and stored_settings and "preset" not in stored_settings
        else align_class_names(source.class_names, data.class_names)
    )
    overrides["image_shape"] = None if shape == source.example_shape else shape
    with distribution.scope():
        gan = apply_precision(source.fine_tune(class_names=class_names, **overrides), precision)
    return gan, data, settings, budget


def _load_bundled_source(name: str, run: Run) -> tuple[GenerativeModel, Config]:
    """Returns the model to fine-tune, and the settings that identify it."""
    stored_settings = run.read_settings()
    # A release may replace the bundled weights, so a resumed run builds on its own networks.
    if "initial_model" in stored_settings or "fine_tune" in stored_settings:
        settings = {"initial_model": name} if "initial_model" in stored_settings else {}
        return dg.load_model(run.model_path), settings
    return pretrained.load_preset(name), {"initial_model": name}


def _set_up_from_model(flags: argparse.Namespace, distribution: DistributionContext) -> _RunSetup:
    if flags.preset:
        raise ValueError(
            "--fine-tune uses the model's networks, so --preset must be omitted. "
            f"Received: --preset={flags.preset}"
        )
    path = resolve_model_source(flags.fine_tune, flags.checkpoint)
    if pretrained.resolve_source(flags.fine_tune) == flags.fine_tune:
        source = dg.load_model(path)
        settings: Config = {"fine_tune": f"weights {compute_digest(*source.get_weights())}"}
    else:
        source, settings = _load_bundled_source(flags.fine_tune, Run(flags.out))
    if not isinstance(source, dg.GAN):
        raise ValueError(
            "The model has no discriminator. Pass a run directory or its model.keras. "
            f"Received: --fine-tune={flags.fine_tune}"
        )
    data = _read_training_data(flags, source.example_shape, bool(source.class_names))
    return _set_up_fine_tuning(flags, source, data, settings, distribution)


def run_command(flags: argparse.Namespace) -> None:
    distribution = DistributionContext()
    set_up_run = _set_up_from_model if flags.fine_tune else _set_up_from_preset
    gan, data, settings, budget = set_up_run(flags, distribution)
    settings["data"] = describe_data(data.images, data.labels)
    run, options = Run(flags.out), RunOptions(*(settings[name] for name in RUN_SETTINGS))
    run_lock = (
        run.lock_and_initialize(settings) if distribution.is_chief else contextlib.nullcontext()
    )
    with run_lock, distribution.translate_worker_errors():
        checksum = zlib.crc32(repr((settings, budget)).encode())
        if distribution.broadcast_from_chief(checksum) != checksum:
            raise ValueError(
                "This worker's data or flags differ from the chief's. "
                "Pass the same --data and flags to every worker."
            )
        source = flags.data or "the bundled Fashion-MNIST"
        print(f"Training on {len(data.images):,} images of shape {gan.example_shape} from {source}")
        labels = None
        if data.class_names:
            labels = validate_labels(
                data.labels, gan.class_names, len(data.images), data.class_names
            )
        train_run(gan, data.images, labels, run, budget, distribution, flags.spectra, options)
