"""Loads a model from a run directory, a .keras file, a SavedModel, TF-Hub or Hugging Face."""

import os
import zipfile
import zlib
from pathlib import Path

import keras

from tf_discgan.backbones import hub
from tf_discgan.data.validation import ValueRange
from tf_discgan.models.base import GenerativeModel
from tf_discgan.models.sampler import Sampler
from tf_discgan.saving import hugging_face
from tf_discgan.saving.conventions import AdaptedGenerator
from tf_discgan.saving.hugging_face import MODEL_FILENAME
from tf_discgan.saving.modules import ModuleGenerator
from tf_discgan.utils.files import is_output_directory


def is_model_source(source: object) -> bool:
    """Whether `source` is a model or a model's path or handle, rather than stored samples."""
    if not isinstance(source, (str, os.PathLike)):
        return isinstance(source, keras.Model)
    name = os.path.expanduser(source)
    is_remote = name.startswith(hugging_face.PREFIX)
    return (
        is_remote
        or name.endswith(".keras")
        or hub.is_saved_model(name)
        or is_output_directory(name)
    )


def _find_keras_file(source: str) -> Path:
    if source.startswith(hugging_face.PREFIX):
        return hugging_face.download_model(source)
    path = Path(source).expanduser()
    if path.is_dir() and not (path / MODEL_FILENAME).exists():
        raise FileNotFoundError(
            f"{source} contains no {MODEL_FILENAME}. Pass a run directory or a .keras file."
        )
    return path / MODEL_FILENAME if path.is_dir() else path


def load_keras_model(
    path: str | os.PathLike[str], compile: bool = False, trust: bool = False
) -> keras.Model:
    """Loads any Keras model. Without `trust`, safe mode rejects one that contains code."""
    filepath = _find_keras_file(os.fspath(path))
    if not filepath.is_file():
        raise FileNotFoundError(f"{filepath} does not exist. Check the path.")
    hint = "Pass a file written by `model.save`, or restore this one from a backup."
    if (filepath.parent / "generators").is_dir():
        hint = f"The run's generators are in {filepath.parent / 'generators'}."
    if filepath.suffix != ".keras" or not zipfile.is_zipfile(filepath):
        raise ValueError(f"{filepath} is not a valid .keras file. {hint}")
    try:
        # Keras reads the weights in place, without the archive's checksum.
        with zipfile.ZipFile(filepath) as archive:
            if corrupt_member := archive.testzip():
                raise zipfile.BadZipFile(f"{corrupt_member} is corrupt")
        return keras.saving.load_model(filepath, compile=compile, safe_mode=not trust)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{filepath} is not a valid .keras file: {error}. {hint}") from error
    except (TypeError, KeyError) as error:
        # Keras wraps the cause in a copy of the whole configuration.
        cause = str(error).split("Exception encountered: ")[-1].split("Full object config")[0]
        raise ValueError(f"Cannot load {filepath}: {cause[:500]}") from error


def load_unadapted_model(
    source: str | os.PathLike[str] | keras.Model, compile: bool = False, trust: bool = False
) -> keras.Model:
    """Loads `source` as `load_model` does, without adapting a third-party generator."""
    if isinstance(source, keras.Model):
        return source
    if hub.is_saved_model(os.fspath(source)):
        return ModuleGenerator.from_handle(os.fspath(source))
    path = _find_keras_file(os.fspath(source))
    # A repository's content can change after the user has decided to trust it.
    is_remote = os.fspath(source).startswith(hugging_face.PREFIX)
    model = load_keras_model(path, compile, trust and not is_remote)
    if isinstance(model, GenerativeModel):
        model.source_path = path.absolute()
    return model


def load_model(
    source: str | os.PathLike[str] | keras.Model,
    output_range: ValueRange | None = None,
    compile: bool = True,
    trust: bool = False,
) -> GenerativeModel:
    """Loads a model for sampling, evaluation, export or, if it is a `GAN`, further training.

    Args:
        source: A run directory, a .keras file, a SavedModel directory, a TF-Hub handle,
            "hf://owner/name[@revision]" (a repository with a model.keras), or a Keras generator.
            A SavedModel is executable code: load only those that you trust.
        output_range: The values of black and white of a generator that this library did not
            write. Defaults to (-1, 1), and a detected mismatch raises a `ValueError`.
        compile: Whether to restore a `GAN`'s optimizers.
        trust: Whether to load a local .keras file that contains a Lambda layer or a SavedModel.

    Returns:
        A model with `sample`, `save` and `export`, whose images are in [-1, 1].

    Example:
        dg.Sampler(dg.networks.mlp_generator(2)).save("model.keras")
        examples = dg.load_model("model.keras").sample(8, seed=0)
    """
    model = load_unadapted_model(source, compile, trust)
    if isinstance(model, ModuleGenerator) and not model.is_library_export:
        return AdaptedGenerator(model, output_range=output_range, is_third_party=True)
    return (
        model if isinstance(model, GenerativeModel) else Sampler(model, output_range=output_range)
    )
