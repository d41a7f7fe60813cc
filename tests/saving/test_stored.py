"""Backward compatibility: files of each format version against their recorded outputs."""

import shutil

import numpy as np
import pytest

import tf_discgan as dg
from tests.helpers import ROOT, get_state, make_images
from tf_discgan.saving.loading import load_keras_model, load_model
from zoo.cli import discgan


@pytest.fixture(params=sorted((ROOT / "tests/stored").iterdir()), ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    with np.load("expected.npz") as values:
        return dict(values)


def test_stored_run_restores_full_state_and_resumes(expected):
    gan = load_keras_model("run/model.keras", compile=True)
    np.testing.assert_array_equal(np.concatenate(get_state(gan), axis=None), expected["state"])
    for model in (gan, load_model("run/generators/step-00000002.keras")):
        assert list(model.class_names) == ["0", "1"]
        np.testing.assert_allclose(model.sample(4, 0), expected["samples"], atol=1e-5)
    settings = ["--set=width=2", "--set=control=d_optimal"]
    discgan("train", "--data=data.npz", "--labels", *settings, "--steps=3", "--out=run")
    assert load_model("run/model.keras").steps_taken == 3


def test_stored_mixture_loads(expected):
    mixture = load_model("mixture.keras")
    np.testing.assert_array_equal(mixture.mixture_weights, expected["weights"])
    np.testing.assert_allclose(mixture.sample(8, 0), expected["mixed"], atol=1e-5)


def test_stored_statistics_load(expected):
    scores = dg.evaluate(make_images(40, seed=1), dg.Statistics.load("statistics.npz"), "identity")
    assert scores.fid == pytest.approx(expected["fid"], rel=1e-5)
