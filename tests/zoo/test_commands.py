"""The `discgan` commands and their error messages."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf_discgan as dg
from tests.helpers import build_small_gan, make_images
from tf_discgan import load_model
from zoo.cli import discgan


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """A 4-step conditional run, with `data.npz` in its parent directory."""
    directory = tmp_path_factory.mktemp("commands")
    np.savez(
        directory / "data.npz", x_train=make_images(), y_train=np.array(["cat", "../dog"] * 24)
    )
    flags = [f"--data={directory}/data.npz", "--labels", "--steps=4", "--set=width=2", "--spectra"]
    discgan("train", f"--out={directory}/run", *flags)
    return directory / "run"


def test_train_writes_all_run_artifacts(run_directory):
    for name in ("samples.png", "curves.png", "spectra/spectra.png"):
        assert Image.open(run_directory / name).width > 50
    assert len(list(run_directory.glob("generators/*.keras"))) == 4
    assert "loss" in EventAccumulator(str(run_directory / "logs")).Reload().Tags()["scalars"]
    served = tf.saved_model.load(run_directory / "saved_model")
    np.testing.assert_allclose(
        served.sample(3, 0), load_model(run_directory / "model.keras").sample(3, 0), atol=1e-6
    )


def test_sample_and_export_write_each_output_format(run_directory, tmp_path):
    for output_path in ("grid.png", "samples.npy", "images/"):
        discgan(
            "sample",
            f"--model={run_directory}",
            "--count=12",
            "--seed=4",
            f"--out={tmp_path}/{output_path}",
        )
    expected = np.rint((load_model(run_directory / "model.keras").sample(12, 4) + 1) * 127.5)
    np.testing.assert_array_equal(
        np.load(tmp_path / "samples.npy"), expected.astype(np.uint8), strict=True
    )
    assert Image.open(tmp_path / "grid.png").size == (4 * 68 - 2, 3 * (16 + 68) - 2)
    actual = dg.read_labelled_images(tmp_path / "images")
    assert (len(actual.images), actual.class_names) == (12, ["%2E.%2Fdog", "cat"])
    discgan(
        "sample", f"--model={run_directory}", "--count=2", "--label=cat", f"--out={tmp_path}/cats/"
    )
    assert [path.name for path in (tmp_path / "cats").iterdir()] == ["cat"]
    discgan("export", f"--model={run_directory}/model.keras", f"--out={tmp_path}/served")
    assert (tmp_path / "served" / "saved_model.pb").exists()


def test_evaluate_prints_scores_and_writes_nearest_neighbours(run_directory, tmp_path, capsys):
    flags = [f"--data={run_directory.parent}/data.npz", "--embedding=identity", "--count=30"]
    discgan(
        "evaluate", f"--model={run_directory}", *flags, "--json", f"--nearest={tmp_path}/near.png"
    )
    result = json.loads(capsys.readouterr().out)
    assert (result["real_count"], result["sample_count"]) == (30, 30)
    assert 0 <= result["accuracy"] <= 1
    assert (
        min(result[name] for name in ("fid", "transfer_bound", "sampling_error", "real_halves")) > 0
    )
    assert (tmp_path / "near.png").exists()
    discgan("evaluate", f"--model={run_directory.parent}/data.npz", *flags)
    assert "precision             1\n" in capsys.readouterr().out


def test_ensemble_fits_and_scores_a_mixture_of_snapshots(run_directory, tmp_path, capsys):
    flags = [f"--data={run_directory.parent}/data.npz", "--embedding=identity", "--count=50"]
    discgan(
        "ensemble",
        f"--members={run_directory}",
        f"--out={tmp_path}/mix",
        "--metrics=fid,kid",
        *flags,
    )
    stdout = capsys.readouterr().out
    assert stdout.split()[:3] == ["weight", "FID", "KID"]
    for name in (
        "step-00000001.keras",
        "best member",
        "uniform",
        "EDGAN",
        "16 held-out",
        "16 of the 16",
    ):
        assert name in stdout
    rows = json.loads((tmp_path / "mix" / "scores.json").read_text())["rows"]
    weights = load_model(tmp_path / "mix" / "model.keras").mixture_weights
    np.testing.assert_allclose([row["weight"] for row in rows[:4]], weights)
    assert (tmp_path / "mix" / "weights.png").exists()
    discgan("sample", f"--model={tmp_path}/mix", f"--out={tmp_path}/grid.png")


def test_fine_tune_initializes_from_the_source_model(run_directory, tmp_path):
    flags = [f"--data={run_directory.parent}/data.npz", "--steps=1", "--set=learning_rate=1e-6"]
    discgan("train", f"--fine-tune={run_directory}", f"--out={tmp_path}/tuned", *flags)
    source, tuned = (
        load_model(directory / "model.keras") for directory in (run_directory, tmp_path / "tuned")
    )
    assert tuned.steps_taken == 1
    np.testing.assert_allclose(tuned.sample(4, 0, "cat"), source.sample(4, 0, "cat"), atol=0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --out=new --preset=dgan_mnsit", "Did you mean 'dgan_mnist'"),
        ("train --out=new --set=widht=3", "Did you mean 'width'"),
        ("train --out=new --data=empty", "Found no images"),
        ("train --out=new --data=nan.npy", "NaN"),
        ("train --out=new --data=range.npy", r"\[-1, 1\]"),
        ("train --out=new --data=good.npy --labels", "no labels"),
        ("train --out=new --data=good.npy --minutes=-1", "positive"),
        ("train --out=. --data=good.npy", "not a run"),
        ("sample --model=empty --out=new.png", "no model.keras"),
        ("sample --model=cut.keras --out=new.png", "not a valid .keras"),
        ("sample --model=gan.keras --out=good.npy", "exists"),
        ("evaluate --model=gan.keras --data=good.npy --embedding=incepton", "Did you mean"),
        ("evaluate --model=gan.keras --data=good.npy", "random_conv"),
        ("ensemble --members=gan.keras --data=good.npy --out=.", "not empty"),
    ],
)
def test_invalid_arguments_exit_with_a_message_and_write_no_output(
    arguments, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    for name, data in {
        "good": make_images(),
        "nan": make_images() * np.nan,
        "range": make_images() / 1,
    }.items():
        np.save(name, data)
    build_small_gan().save("gan.keras")
    (tmp_path / "cut.keras").write_bytes((tmp_path / "gan.keras").read_bytes()[:999])
    with pytest.raises(SystemExit, match=f"^discgan: .*{message}"):
        discgan(*arguments.split())
    assert not list(tmp_path.glob("new*"))


def test_doctor_prints_versions_and_a_step_time(capsys):
    discgan("doctor")
    output = capsys.readouterr().out
    assert re.search(r"^keras 3\.\d+", output, re.MULTILINE)
    assert re.search(r"cpu:0, float32: trained, saved, exported, sampled; [\d.]+ ms", output)
