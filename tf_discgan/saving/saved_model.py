"""Writes a generative model as a SavedModel that needs only TensorFlow."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tf_discgan.backend import backend
from tf_discgan.backend.types import Tensor
from tf_discgan.data.arrays import is_image
from tf_discgan.data.labels import LABEL_OUT_OF_RANGE_MESSAGE
from tf_discgan.models.base import EXPORTERS, GenerativeModel
from tf_discgan.networks.adapters import unpack_inputs
from tf_discgan.saving.folding import fold_model
from tf_discgan.utils.files import lock_output, write_directory_atomically
from tf_discgan.utils.serialization import FORMAT_VERSION

if TYPE_CHECKING:
    import tensorflow as tf

type _Function = tf.types.experimental.PolymorphicFunction
type _Signature = tf.types.experimental.ConcreteFunction
type _InputSpec = tuple[tuple[int | None, ...], tf.DType]

_SAVED_MODEL_FILES = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


def _build_module(model: GenerativeModel) -> tuple["tf.Module", dict[str, _Signature]]:
    import tensorflow as tf

    from tf_discgan.backend.tensorflow import avoid_single_row

    def create_endpoint(function: Callable[..., Tensor], **specs: _InputSpec) -> _Function:
        signature = [tf.TensorSpec(*spec, name) for name, spec in specs.items()]
        return tf.function(function, signature, autograph=False)

    integer_spec, labels_spec = ((), tf.int32), ((None,), tf.int32)
    latents_spec = ((None, model.latent_dim), tf.float32)
    module = tf.Module()
    module.state = model.get_exported_state()
    module.format_version = tf.Variable(FORMAT_VERSION, trainable=False, dtype=tf.int64)
    module.training_networks = tf.Variable(list(model.training_networks), False, dtype=tf.string)
    module.has_continuous_latents = tf.Variable(model.has_continuous_latents, trainable=False)

    def serve_labels(latents: Tensor, labels: Tensor) -> Tensor:
        are_labels_valid = tf.reduce_all((labels >= 0) & (labels < len(model.class_names)))
        with tf.control_dependencies(
            [tf.debugging.Assert(are_labels_valid, [LABEL_OUT_OF_RANGE_MESSAGE])]
        ):
            return module.serve_weights(latents, model.encode_one_hot(tf.identity(labels)))

    def sample_examples(count: Tensor, seed: Tensor, truncation: Tensor = 1.0) -> Tensor:
        latents, labels = unpack_inputs(model.draw_inputs(count, seed))
        if labels is None:
            return module.serve(truncation * latents)
        return module.serve_weights(truncation * latents, labels)

    def sample_uint8(count: Tensor, seed: Tensor, truncation: Tensor = 1.0) -> Tensor:
        pixels = (tf.clip_by_value(sample_examples(count, seed, truncation), -1, 1) + 1) * 127.5
        return tf.cast(tf.round(pixels), tf.uint8)

    def sample_png(count: Tensor, seed: Tensor, truncation: Tensor = 1.0) -> Tensor:
        images = sample_uint8(count, seed, truncation)
        return tf.map_fn(tf.io.encode_png, images, fn_output_signature=tf.string)

    # Every other endpoint calls one of these two, so the generator is traced and stored once.
    generate, signatures = avoid_single_row(model.call), {}
    if model.class_names:
        module.class_names = tf.Variable(list(model.class_names), trainable=False)
        module.serve_weights = create_endpoint(
            lambda latents, weights: generate([latents, weights]),
            latents=latents_spec,
            weights=((None, len(model.class_names)), tf.float32),
        )
        module.serve = create_endpoint(serve_labels, latents=latents_spec, labels=labels_spec)
        module.sample_labels = signatures["sample_labels"] = create_endpoint(
            lambda labels, seed: serve_labels(model.draw_latents(tf.size(labels), seed), labels),
            labels=labels_spec,
            seed=integer_spec,
        )
    else:
        module.serve = create_endpoint(lambda latents: generate(latents), latents=latents_spec)
    specs: dict[str, _InputSpec] = {"count": integer_spec, "seed": integer_spec}
    module.sample = signatures["sample"] = create_endpoint(sample_examples, **specs)
    if model.has_continuous_latents:
        specs["truncation"] = ((), tf.float32)
        module.sample_truncated = create_endpoint(sample_examples, **specs)
        signatures["sample_truncated"] = module.sample_truncated
    if is_image(model.example_shape):
        module.sample_uint8 = signatures["sample_uint8"] = create_endpoint(sample_uint8, **specs)
        module.sample_png = signatures["sample_png"] = create_endpoint(sample_png, **specs)
    output_name = "images" if is_image(model.example_shape) else "samples"

    def create_signature(function: _Function) -> _Signature:
        input_names = [spec.name for spec in function.input_signature]
        named_function = tf.function(
            lambda **x: {output_name: function(*(x[key] for key in input_names))}
        )
        return named_function.get_concrete_function(
            **dict(zip(input_names, function.input_signature, strict=True))
        )

    signatures["serving_default"] = module.serve
    return module, {key: create_signature(function) for key, function in signatures.items()}


def _read_fingerprint(directory: Path) -> bytes:
    """Identifies one export: variables.index contains a checksum of each variable."""
    files = [directory / "saved_model.pb", directory / "variables" / "variables.index"]
    return hashlib.sha256(b"".join(x.read_bytes() for x in files if x.is_file())).digest()


def _check_destination(model: GenerativeModel, directory: Path, overwrite: bool) -> None:
    filenames = {path.name for path in directory.glob("*")} - {".DS_Store"}
    if directory.is_file() or (
        filenames and not {"saved_model.pb"} <= filenames <= _SAVED_MODEL_FILES
    ):
        raise FileExistsError(
            f"{directory} is a file, or contains files that are not part of a SavedModel. Pass a "
            "new directory as `filepath`."
        )
    if (
        filenames
        and not overwrite
        and _read_fingerprint(directory) not in model.export_fingerprints
    ):
        raise FileExistsError(
            f"{directory} contains another SavedModel. Export to a new directory, or replace it "
            "with `overwrite=True`, or --overwrite on the command line."
        )


def check_tensorflow_backend() -> None:
    if not backend.HAS_TENSORFLOW_OPS:
        raise ValueError(
            "Export requires the TensorFlow back end. Save a .keras file, and export that "
            "with KERAS_BACKEND=tensorflow."
        )


def export_saved_model(model: GenerativeModel, directory: Path, overwrite: bool) -> list[str]:
    """Writes `model` to `directory`, and returns the names of the signatures."""
    check_tensorflow_backend()
    import tensorflow as tf

    with lock_output(directory):
        _check_destination(model, directory, overwrite)
        model.prepare_to_sample()
        module, signatures = _build_module(fold_model(model, is_stock=False))
        with write_directory_atomically(directory) as temporary_directory:
            try:
                tf.saved_model.save(module, str(temporary_directory), signatures)
            except tf.errors.OpError as error:
                reason = error.message.strip().splitlines()[0].rpartition("; ")[2]
                raise OSError(f"Cannot write {directory}: {reason}") from error
        model.export_fingerprints += _read_fingerprint(directory)
    return sorted(signatures)


EXPORTERS["tf_saved_model"] = export_saved_model
