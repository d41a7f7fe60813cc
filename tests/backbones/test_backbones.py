"""The pretrained backbones against outputs recorded from timm and `transformers`."""

import keras
import numpy as np
import pytest

import tf_discgan as dg
from tests.helpers import load_backbone

EXPECTED_OUTPUTS = {
    "timm/inception_v3.tv_in1k": [0.8491, 0.9543, 0.8219, 1.0694, -0.1083, -0.1829, -0.0328],
    "timm/mobilenetv2_100.ra_in1k": [0.1704, 0.2823, 0.3787, 0.2827, -1.0191, -0.478, -0.266],
}


@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_timm_embeddings_equal_timm(name):
    """`EXPECTED_OUTPUTS` was recorded from timm; `benchmarks.embeddings` runs timm itself."""
    try:
        embedding = dg.get_embedding(name)
    except OSError as error:
        pytest.skip(str(error))
    image_size = embedding.size[0]
    image = (
        (np.arange(image_size * image_size * 3) * 7 % 251)
        .astype(np.uint8)
        .reshape(1, image_size, image_size, 3)
    )
    (outputs,) = embedding.embed_batches([image], image.shape[1:])
    actual = [*outputs["features"].reshape(4, -1).sum(1) / 100, *outputs["logits"][0, :3]]
    np.testing.assert_allclose(actual, EXPECTED_OUTPUTS[name], atol=1e-3)


# The mean magnitude of each map, and the first three logits (DINOv2: features).
EXPECTED_MAPS = {
    "mobilenet_v2": ([12.97101, 13.56718, 5.38921, 2.22969], [-1.6015, 3.7377, -2.5564]),
    "resnet18": ([3.43142, 2.01313, 1.02615, 0.21528], [-9.5706, -11.4762, -10.2031]),
    "inception_v3": ([0.98171, 0.34909, 0.12151, 0.28773], [-0.6423, -1.5066, -0.2162]),
    "dinov2": ([2.43205, 2.38102, 2.21117, 1.89366], [1.6564, -0.0812, 1.7469]),
}


@pytest.mark.parametrize("architecture", EXPECTED_MAPS)
def test_maps_equal_the_reference_at_a_non_square_size(architecture):
    backbone = load_backbone(architecture)
    image = (np.arange(90 * 119 * 3) * 7 % 251).reshape(1, 90, 119, 3) / 127.5 - 1
    outputs = keras.tree.map_structure(keras.ops.convert_to_numpy, backbone(image))
    magnitudes, leading_outputs = EXPECTED_MAPS[architecture]
    np.testing.assert_allclose([np.abs(x).mean() for x in outputs["maps"]], magnitudes, rtol=1e-3)
    rows = outputs.get("logits", outputs["features"])
    np.testing.assert_allclose(rows[0, :3], leading_outputs, atol=2e-3)
    specs = backbone(keras.Input(image.shape[1:]))
    assert [x.shape[1:] for x in keras.tree.flatten(specs)] == [
        x.shape[1:] for x in keras.tree.flatten(outputs)
    ]


def test_dinov2_embedding_is_the_class_token_at_224_pixels():
    backbone = load_backbone("dinov2")
    image = np.random.default_rng(0).integers(256, size=(1, 224, 224, 3), dtype="uint8")
    expected = backbone(image / 127.5 - 1)["features"]
    np.testing.assert_allclose(dg.get_embedding("dinov2")(image), expected, atol=1e-3)
