"""Converts a run directory to a compressed .keras file that runs in float32 on any machine."""

import dataclasses
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import tf_discgan as dg  # isort: skip  (It must load before Keras, to turn oneDNN on.)

import keras
import numpy as np

from tf_discgan.models.base import GenerativeModel
from tf_discgan.utils.files import write_atomically
from zoo.builder import apply_precision, build_gan
from zoo.presets import Preset, get_preset
from zoo.runs.checkpoints import restore_state
from zoo.runs.directory import Run


def load_in_float32(run: Run) -> dg.GAN:
    stored_settings = run.read_settings()
    if "preset" not in stored_settings:  # A fine-tuned run.
        return apply_precision(dg.load_model(run.model_path), "float32")
    setting_names = {field.name for field in dataclasses.fields(Preset)} & set(stored_settings)
    settings = {name: stored_settings[name] for name in setting_names} | {"precision": "float32"}
    gan = build_gan(get_preset(stored_settings["preset"], **settings))
    restore_state(gan, run.model_path)
    return gan


def round_to_float16(variables: Iterable[keras.Variable]) -> None:
    """Rounds in place. The dtype stays float32, but the zeroed bits halve the compressed size."""
    for variable in variables:
        variable.assign(variable.numpy().astype(np.float16).astype(np.float32))


def save_compressed(model: GenerativeModel, path: Path) -> None:
    """Saves `model` with deflate compression, which Keras reads but does not write."""
    with tempfile.TemporaryDirectory() as directory, write_atomically(path) as temporary_path:
        model.save(f"{directory}/model.keras")
        with (
            zipfile.ZipFile(f"{directory}/model.keras") as uncompressed,
            zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as compressed,
        ):
            for name in uncompressed.namelist():
                compressed.writestr(name, uncompressed.read(name))
