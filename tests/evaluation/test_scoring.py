"""`evaluate`, cached statistics, embeddings and nearest neighbours."""

import json
import tracemalloc

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tf_discgan as dg
from tests.helpers import build_small_gan, make_images, read_fashion_mnist
from tf_discgan.utils.resizing import resize_images


def build_counting_embedding(scale=1.0):
    """Returns an embedding with six features and logits, and a counter of embedded examples."""
    example_count = tf.Variable(0)

    def compute_outputs(x):
        example_count.assign_add(tf.shape(x)[0])
        return {"features": scale * x[:, 0, :, 0], "logits": 3 * x[:, 1, :, 0]}

    return dg.Embedding("counting", compute_outputs), example_count


def test_evaluate_equals_the_metric_functions():
    real, samples = make_images(300), make_images(200, seed=1) // 2
    result = dg.evaluate(samples, real, build_counting_embedding()[0])
    x, y = (rows[:, 0, :, 0] / 127.5 - 1 for rows in (real, samples))
    assert (result.embedding, result.real_count, result.sample_count) == ("counting", 300, 200)
    assert result.fid == pytest.approx(dg.frechet_distance(x, y), rel=1e-5)
    assert result.kid == pytest.approx(dg.kernel_distance(x, y)[0], rel=1e-5)
    assert result.discrepancy == pytest.approx(dg.discrepancy(x, y), rel=1e-5)
    assert result.transfer_bound == pytest.approx(2 * result.discrepancy, rel=1e-5)
    assert (result.precision, result.recall) == dg.precision_recall(x, y)
    logits = 3 * (samples[:, 1, :, 0] / 127.5 - 1)
    assert result.inception_score == pytest.approx(dg.inception_score(logits), rel=1e-5)
    assert json.loads(result.to_json())["fid"] == result.fid
    assert "resize" in str(result)


def test_scores_are_invariant_to_batch_size_order_and_container(tmp_path):
    real, gan = make_images(1300), build_small_gan()
    np.save(tmp_path / "real.npy", real[..., 0])
    sources = [real, real[::-1] / 127.5 - 1, tmp_path / "real.npy"]
    sources += [dg.load_images(real, batch_size=size) for size in (7, 500)]
    results = {dg.evaluate(gan, data, "identity", 1100).to_json() for data in sources}
    assert len(results) == 1


def test_small_sample_count_adds_a_note_recommending_kid():
    assert "KID" in dg.evaluate(make_images(20), make_images(200), "identity").notes["fid"]
    assert "fid" not in dg.evaluate(make_images(200), make_images(200), "identity").notes
    assert dg.evaluate(make_images(2), make_images(3), "identity").precision is None


def test_real_statistics_are_cached_by_content_and_protocol(tmp_path):
    real, samples = make_images(500), make_images(10, seed=1)

    def evaluate_with_cache(data, scale=1.0):
        embedding, example_count = build_counting_embedding(scale)
        return dg.evaluate(samples, data, embedding).fid, int(example_count) >= 500

    fid, was_embedded = evaluate_with_cache(real)
    assert was_embedded
    assert evaluate_with_cache(real[::-1].copy()) == (fid, False)
    for path in (tmp_path / "cache" / "statistics").iterdir():
        path.write_bytes(path.read_bytes()[:500])
    assert evaluate_with_cache(real) == (fid, True)
    assert evaluate_with_cache(real, scale=2.0) == (pytest.approx(4 * fid), True)
    real[0, 0, 0] += 1
    assert evaluate_with_cache(real, scale=2.0)[1]


def test_statistics_from_another_protocol_are_rejected(tmp_path):
    dg.statistics(make_images(), "random_conv").save(tmp_path / "real.npz")
    stored = dg.Statistics.load(tmp_path / "real.npz")
    samples = make_images(seed=1)
    assert dg.evaluate(samples, stored) == dg.evaluate(samples, make_images(), "random_conv")
    for model, embedding in [(samples, "identity"), (make_images(shape=(8, 8, 1)), None)]:
        with pytest.raises(ValueError, match="were computed with"):
            dg.evaluate(model, stored, embedding)


def test_peak_memory_is_independent_of_sample_count_beyond_the_stored_rows():
    gan, peak_bytes = build_small_gan((16, 16, 3)), []
    for count in (100, 10_000, 50_000):
        tracemalloc.start()
        dg.evaluate(gan, make_images(50, (16, 16, 3)), "identity", count, metrics=["fid"])
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] < 1.1 * peak_bytes[1]


@pytest.mark.parametrize("size", [(20, 31), (4, 5)])
def test_resizing_equals_tensorflow(size):
    x = make_images(2, (9, 12, 3)).astype(np.float32)
    np.testing.assert_allclose(
        resize_images(x, size), tf.image.resize(x, size, antialias=True), atol=1e-3
    )
    legacy = tf.compat.v1.image.resize_bilinear(x, size)
    np.testing.assert_allclose(resize_images(x, size, is_legacy=True), legacy, atol=1e-3)


def test_keras_model_is_accepted_as_embedding(tmp_path):
    model = keras.Sequential([keras.Input((12, 12, 3)), keras.layers.GlobalAveragePooling2D()])
    model.save(tmp_path / "model.keras")
    white, black = np.full((3, 6, 6), 255, np.uint8), np.zeros((3, 6, 6), np.uint8)
    for embedding in (model, tmp_path / "model.keras"):
        result = dg.evaluate(white, black, embedding)
        assert (result.fid, result.resize) == (pytest.approx(12), "antialiased bilinear to 12x12")


def test_random_conv_fid_increases_with_noise_level():
    data = read_fashion_mnist().images
    real, other = data[:1000], data[1000:2000] / 127.5 - 1
    noise = np.random.default_rng(0).normal(size=other.shape)
    corrupted = [np.clip(other + level * noise, -1, 1) for level in (0, 0.2, 0.5)]
    fids = [dg.evaluate(x, real, "random_conv", metrics=["fid"]).fid for x in corrupted]
    assert 2 * fids[0] < fids[1] < fids[2] / 2


def test_nearest_images_ranks_an_exact_duplicate_first():
    real = make_images(700)
    grid = dg.nearest_images(real[600:601], real, neighbours=2)
    assert isinstance(grid, Image.Image)
    sample, nearest, second = (np.asarray(grid)[:, x : x + 6] for x in (0, 8, 16))
    np.testing.assert_array_equal(sample, nearest)
    assert not np.array_equal(sample, second)
