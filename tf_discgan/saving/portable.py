"""Writes a generator as one file that runs without this package: ONNX, LiteRT or stock Keras."""

import contextlib
import importlib
import json
import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import keras

from tf_discgan.backend.keras_compat import flatten_layers
from tf_discgan.backend.types import Tensor
from tf_discgan.data.arrays import is_image
from tf_discgan.models.base import EXPORTERS, GenerativeModel
from tf_discgan.networks.adapters import pack_inputs
from tf_discgan.saving.folding import fold_model
from tf_discgan.saving.saved_model import check_tensorflow_backend
from tf_discgan.utils.files import lock_output, write_atomically

SUFFIXES = {"onnx": ".onnx", "litert": ".tflite", "keras": ".keras"}
_ONNX_OPSET = 17


def _import_extra(module_name: str, extra: str) -> ModuleType:
    check_tensorflow_backend()
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ValueError(
            f"The format {extra} requires {module_name}. Install it with "
            f'`pip install "tf-discgan[{extra}]"`, or `pip install ".[{extra}]"` in a clone.'
        ) from error


def _get_output_name(model: GenerativeModel) -> str:
    return "images" if is_image(model.example_shape) else "samples"


def _create_function(model: GenerativeModel) -> Any:
    import tensorflow as tf

    def generate(latents: Tensor, labels: Tensor | None = None) -> dict[str, Tensor]:
        return {_get_output_name(model): model.call(pack_inputs(latents, labels))}

    sizes = {"latents": model.latent_dim, "labels": len(model.class_names)}
    specs = [tf.TensorSpec((None, size), tf.float32, name) for name, size in sizes.items() if size]
    return tf.function(generate, specs, autograph=False)


def _write_onnx(model: GenerativeModel, path: Path) -> None:
    converter = _import_extra("tf2onnx.convert", "onnx")
    import onnx

    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    function = _create_function(fold_model(model, is_stock=True))
    graph, _ = converter.from_function(function, function.input_signature, _ONNX_OPSET)
    for value in [*graph.graph.input, *graph.graph.output]:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(graph, {"class_names": json.dumps(list(model.class_names))})
    try:
        onnx.checker.check_model(graph)
    except onnx.checker.ValidationError as error:
        raise ValueError(f"The generator has no ONNX equivalent: {error}") from error
    path.write_bytes(graph.SerializeToString())


def _write_litert(model: GenerativeModel, path: Path) -> None:
    runtime = _import_extra("ai_edge_litert.interpreter", "litert")
    import tensorflow as tf

    folded, module = fold_model(model, is_stock=True), tf.Module()
    module.state, module.generate = folded.get_exported_state(), _create_function(folded)
    functions = [module.generate.get_concrete_function()]
    content = tf.lite.TFLiteConverter.from_concrete_functions(functions, module).convert()
    runtime.Interpreter(
        model_content=content
    ).allocate_tensors()  # Fails on unsupported operations.
    path.write_bytes(content)


def _write_keras(model: GenerativeModel, path: Path) -> None:
    folded = fold_model(model, is_stock=True)
    custom_names = {
        type(layer).__name__
        for layer in flatten_layers(getattr(folded, "generator", folded))
        if not type(layer).__module__.startswith("keras.") or isinstance(layer, keras.layers.Lambda)
    }
    if custom_names:
        raise ValueError(
            "The format keras requires a functional generator of stock or library layers. Export "
            f"the model that it came from, or use another format. Received: {sorted(custom_names)}"
        )
    folded.generator.save(path)


@contextlib.contextmanager
def _claim_file(path: Path, format_name: str, overwrite: bool) -> Iterator[Path]:
    if path.suffix != SUFFIXES[format_name]:
        raise ValueError(
            f"The format {format_name} requires a path that ends with {SUFFIXES[format_name]}. "
            f"Received: filepath={path}"
        )
    with lock_output(path):
        if path.is_dir() or (path.exists() and not overwrite):
            raise FileExistsError(
                f"{path} exists. Export to a new file, or replace it with `overwrite=True`, or "
                "--overwrite on the command line."
            )
        with write_atomically(path) as temporary_path:
            yield temporary_path


def _export_file(
    format_name: str,
    write: Callable[[GenerativeModel, Path], None],
    model: GenerativeModel,
    path: Path,
    overwrite: bool,
) -> list[str]:
    if not model.has_continuous_latents:
        raise ValueError(
            "A mixture or a set of stored samples exports only as a SavedModel. Export that, or "
            f"one of its generators. Received: format={format_name!r}"
        )
    with _claim_file(path, format_name, overwrite) as temporary_path:
        model.prepare_to_sample()
        write(model, temporary_path)
    inputs = "latents, labels" if model.class_names else "latents"
    return [f"({inputs}) -> {_get_output_name(model)}"]


for _name, _write in [("onnx", _write_onnx), ("litert", _write_litert), ("keras", _write_keras)]:
    EXPORTERS[_name] = partial(_export_file, _name, _write)
