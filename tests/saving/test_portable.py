"""Each export format in its own runtime."""

import io
import json
import sys

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import tf_discgan as dg
from tests.helpers import build_small_gan, make_images, run_python
from tf_discgan.data.arrays import convert_to_uint8

BUILDERS = {
    "patch": lambda: build_small_gan((7, 9, 1), classes=2),
    "dcgan": lambda: build_small_gan((8, 8, 3), network="dcgan"),
    "cnn": lambda: build_small_gan((8, 8, 3), network="cnn"),
    "resnet": lambda: build_small_gan((8, 8, 3), network="resnet", classes=2),
    "grown backbone": lambda: build_small_gan((8, 8, 3), network="backbone").fine_tune(
        image_shape=(11, 14, 3), class_names=["a", "b"]
    ),
    "mlp": lambda: dg.Sampler(dg.networks.mlp_generator(2)),
}


def randomize_weights(model):
    """Initial weights would hide errors: batch norm is the identity, and some kernels are zero."""
    sampler, rng = (
        model.snapshot() if isinstance(model, dg.GAN) else model,
        np.random.default_rng(0),
    )
    for weight in sampler.generator.weights:
        weight.assign(weight + rng.uniform(-0.2, 0.2, weight.shape))
    return sampler


@pytest.mark.parametrize("family", BUILDERS)
def test_every_format_matches_generate(family, tmp_path):
    model = randomize_weights(BUILDERS[family]())
    inputs = {"latents": model.sample_latents(3, 0)}
    if model.class_names:
        inputs["labels"] = np.float32([[1, 0], [0, 1], [0.3, 0.7]])
    expected, name = model.generate(**inputs), "samples" if family == "mlp" else "images"
    for format_name, filename in [("onnx", "g.onnx"), ("litert", "g.tflite"), ("keras", "g.keras")]:
        model.export(tmp_path / filename, format_name)
    session = onnxruntime.InferenceSession(tmp_path / "g.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["class_names"]) == list(model.class_names)
    generator = keras.saving.load_model(tmp_path / "g.keras")
    for actual in (
        session.run([name], inputs)[0],
        Interpreter(str(tmp_path / "g.tflite")).get_signature_runner()(**inputs)[name],
        generator(list(inputs.values()) if model.class_names else inputs["latents"]),
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    if family == "dcgan":
        norms = [x for x in generator.layers if isinstance(x, keras.layers.BatchNormalization)]
        assert len(norms) <= 1  # Only the one after a reshape is not folded.
    if family == "grown backbone":
        program = "import sys; sys.modules['tf_discgan'] = None; import keras; "
        program += f"print(keras.saving.load_model({str(tmp_path / 'g.keras')!r}).output_shape)"
        assert run_python("-c", program).strip() == "(None, 11, 14, 3)"


def test_saved_model_has_uint8_png_and_truncated_signatures(tmp_path):
    gan = build_small_gan(classes=2)
    gan.export(tmp_path / "served")
    served, expected = tf.saved_model.load(tmp_path / "served"), gan.sample(3, 1, truncation=0.5)
    np.testing.assert_allclose(served.sample_truncated(3, 1, 0.5), expected, atol=1e-5)
    pixels = served.sample_uint8(3, 1, 0.5)
    np.testing.assert_allclose(np.int32(pixels), convert_to_uint8(expected), atol=1)
    arguments = {"count": tf.constant(3), "seed": tf.constant(1), "truncation": tf.constant(0.5)}
    files = served.signatures["sample_png"](**arguments)["images"].numpy()
    np.testing.assert_array_equal([Image.open(io.BytesIO(x)) for x in files], pixels[..., 0])


def test_invalid_exports_raise_and_write_nothing(tmp_path, monkeypatch):
    model, existing_path = build_small_gan(), tmp_path / "model.keras"
    existing_path.write_text("a trained model")
    monkeypatch.setitem(sys.modules, "tf2onnx.convert", None)
    for source, filename, format_name, message in [
        (model, "g.onnx", "onnx", r'pip install "tf-discgan\[onnx\]"'),
        (model, "g.bin", "litert", r"ends with \.tflite"),
        (model, "model.keras", "keras", "overwrite=True"),
        (dg.EDGAN([make_images()]), "g.onnx", "onnx", "only as a SavedModel"),
    ]:
        with pytest.raises((ValueError, FileExistsError), match=message):
            source.export(tmp_path / filename, format_name)
    assert list(tmp_path.iterdir()) == [existing_path]
    assert existing_path.read_text() == "a trained model"
