"""Scores depend on the pixels, and not on their container."""

import numpy as np
import pytest

import tf_discgan as dg
from tests.helpers import SHAPE, build_small_gan, make_images, write_images
from zoo.cli import discgan


def compute_fid(samples, real, **arguments):
    return dg.evaluate(samples, real, "random_conv", 20, metrics=["fid"], **arguments).fid


def test_fid_is_invariant_to_container_and_colour_mode(tmp_path):
    samples, real = make_images(5, (136, 136, 1)) // 2, make_images(6, (136, 136, 1), seed=1)

    def create_sources(name, grey):
        colour = grey.repeat(3, axis=-1)
        directories = [write_images(tmp_path / f"{name}{x.shape[-1]}", x) for x in (grey, colour)]
        return [grey, colour, *directories]

    pairs = zip(create_sources("samples", samples), create_sources("real", real)[::-1], strict=True)
    assert {compute_fid(*pair) for pair in pairs} == {compute_fid(samples, real)}


def test_real_data_is_not_implicitly_converted_to_the_sample_shape(tmp_path):
    real = write_images(tmp_path / "real", make_images(20, (12, 12, 3)))
    grey, downscaled = dg.read_images(real, channels=1), dg.read_images(real, size=6)
    assert compute_fid(grey, real) == compute_fid(grey.repeat(3, axis=-1), real) > 1
    with pytest.raises(ValueError, match=r"size=\(6, 6\)"):
        compute_fid(downscaled, real)
    assert compute_fid(downscaled, real, size=6) < 1e-3
    gan = build_small_gan(SHAPE)
    assert compute_fid(gan, real) == compute_fid(gan, dg.read_images(real))
    assert compute_fid(gan, real) == pytest.approx(
        compute_fid(gan.sample(20, 0), real, size=6), 1e-4
    )


def test_cache_key_distinguishes_classifier_heads():
    def compute_score(scale):
        def compute_outputs(x):
            return {"features": x[:, 0, :, 0], "logits": scale * x[:, 1, :, 0]}

        embedding = dg.Embedding("head", compute_outputs)
        return dg.evaluate(
            make_images(), make_images(seed=1), embedding, metrics=["inception_score"]
        )

    assert compute_score(0.01).inception_score == pytest.approx(1, abs=1e-3)
    assert compute_score(100.0).inception_score > 4


@pytest.mark.parametrize("shape", [(3,), SHAPE])
def test_saved_statistics_are_accepted_by_evaluate_and_rejected_by_train(
    shape, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    real, samples = make_images(40, shape), make_images(30, shape, seed=1)
    embedding = "random_conv" if shape == SHAPE else None
    np.save("samples.npy", samples)
    dg.statistics(real, embedding).save("real.npz")
    discgan("evaluate", "--model=samples.npy", "--data=real.npz", "--json")
    assert capsys.readouterr().out.strip() == dg.evaluate(samples, real, embedding).to_json()
    with pytest.raises(SystemExit, match="contains statistics"):
        discgan("train", "--data=real.npz", "--out=run")
