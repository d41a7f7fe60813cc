"""A run's held-out images and schedule, and the commands that inspect a trained model."""

import json
import re

import numpy as np
import pytest
from PIL import Image

import tf_discgan as dg
import zoo
from tests.helpers import build_small_gan, make_images, read_fashion_mnist
from tf_discgan.evaluation.provenance import hash_images
from tf_discgan.utils.resizing import resize_images
from zoo import defaults
from zoo.cli import discgan
from zoo.runs import checkpoints, report, trainer
from zoo.runs.directory import Run
from zoo.runs.held_out import select_held_out

CLASS_NAMES = np.array(["<script>", "b&c"])


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    images = dg.read_images(read_fashion_mnist().images[:600], 12)
    np.savez(directory / "data.npz", x_train=images, y_train=CLASS_NAMES[np.arange(600) % 2])
    flags = ["--labels", "--set=width=2", "--set=rate_decay=0.5", "--steps=5"]
    discgan("train", f"--data={directory}/data.npz", f"--out={directory}/run", *flags)
    return directory / "run"


def test_held_out_images_are_stratified_and_keep_duplicates_together():
    images, labels = np.concatenate([make_images(101)] * 2), np.tile(np.arange(101) // 100, 2)
    mask = select_held_out(images, labels, 0.1)
    assert mask.sum() == 20
    assert not mask[labels == 1].any()
    np.testing.assert_array_equal(mask[:101], mask[101:])
    assert not select_held_out(make_images(99), None, 0.1).any()


def test_run_excludes_held_out_images_and_stores_its_initial_rate(run_directory):
    hashes = hash_images(dg.read_images(run_directory.parent / "data.npz"))
    assert np.isin(hashes, np.load(run_directory / "data_hashes.npy")).sum() == 540
    assert dg.load_model(run_directory).optimizer.learning_rate.numpy() == pytest.approx(3e-3)
    assert Image.open(run_directory / "timelapse.webp").n_frames == 5


def test_rate_decays_in_the_last_two_fifths():
    gan, rates = build_small_gan(), []
    budget = trainer.TrainingBudgetCallback(
        trainer.Budget(steps=5), 0, None, trainer.DistributionContext()
    )

    class RateRecorder(trainer.keras.callbacks.Callback):
        def on_train_batch_begin(self, *_, **__):
            rates.append(gan.optimizer.discriminator.learning_rate.numpy() / 3e-3)

    callbacks = [trainer.RateDecayCallback(budget, 0.5), budget, RateRecorder()]
    gan.fit(make_images(), steps_per_epoch=5, callbacks=callbacks, verbose=0)
    assert rates == pytest.approx([1, 1, 1, 0.5, 0.25])


def test_defaults_follow_the_budget_the_image_count_and_the_device(monkeypatch):
    def select(minutes, image_count=4000, side=64):
        budget = trainer.Budget(seconds=60 * minutes)
        return defaults.select_backbone_settings((side, side, 3), image_count, budget)

    assert select(5)["width"] == select(120, side=256)["width"] < select(120)["width"]
    assert select(5)["rate_decay"] < select(30)["rate_decay"] == 1
    assert select(5)["augment"]
    assert not select(5, 100_000)["augment"]
    monkeypatch.setattr(defaults.backend, "has_accelerator", lambda: True)
    assert [select(5, side=side)["batch_size"] for side in (64, 256)] == [64, 32]


def test_best_checkpoint_skips_copying_and_can_be_fine_tuned(run_directory, tmp_path, monkeypatch):
    fids, copy_fractions = iter([5.0, 4.0, 1.0]), iter([0.0, 0.0, 0.5])
    monkeypatch.setattr(checkpoints, "_SCORING_TIME_FRACTION", 1e9)
    monkeypatch.setattr(dg.ScoreMonitor, "compute_scores", lambda *_: {"fid": next(fids)})
    monkeypatch.setattr(
        checkpoints.CopyDetector,
        "measure",
        lambda *_: dg.Memorization(next(copy_fractions), None, 0, 0, 0, []),
    )
    data_flag = f"--data={run_directory.parent}/data.npz"
    discgan("train", data_flag, "--set=width=2", "--steps=3", f"--out={tmp_path}/run")
    best = dg.load_model(Run(tmp_path / "run").get_best_checkpoint())
    assert best.steps_taken == 2
    monkeypatch.setattr(checkpoints, "_SCORING_TIME_FRACTION", 0)
    flags = ["--checkpoint=best", "--size=16", "--labels", "--steps=1", f"--out={tmp_path}/tuned"]
    discgan("train", data_flag, f"--fine-tune={tmp_path}/run", *flags)
    assert dg.load_model(tmp_path / "tuned").sample(1, 0, "b&c").shape == (1, 16, 16, 1)


def test_run_from_a_bundled_model_resumes_without_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Run, "export", lambda *_: [])
    np.save("data.npy", make_images(20, (32, 32, 1)))
    flags = ["--data=data.npy", "--size=32", "--steps=1", "--out=run"]
    discgan("train", "--fine-tune=dgan_mnist_small", *flags)
    source = zoo.dgan_mnist_small(pretrained=True).sample(8, 0)
    actual, expected = dg.load_model("run").sample(8, 0), resize_images(source, (32, 32))
    assert np.corrcoef(actual.ravel(), np.ravel(expected))[0, 1] > 0.7
    monkeypatch.setattr(zoo.pretrained, "load_preset", None)  # As if a release had replaced it.
    discgan("train", "--fine-tune=dgan_mnist_small", *flags)
    with pytest.raises(SystemExit, match="different settings"):
        discgan("train", "--fine-tune=dgan_fashion_mnist_small", *flags)


def test_report_escapes_names_and_embeds_each_image_once(
    run_directory, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(report, "_UTILITY_STEPS", 2)
    flags = [f"--model={run_directory}", "--embedding=random_conv", "--count=100", "--json"]
    discgan("report", *flags, f"--data={run_directory.parent}/data.npz", f"--out={tmp_path}/a.html")
    figures, page = json.loads(capsys.readouterr().out), (tmp_path / "a.html").read_text()
    assert figures["scores"]["real_count"] == 60
    assert figures["scores"]["kid"] > 10 * abs(figures["floors"]["kid"])
    assert figures["memorization"]["copy_fraction"] == 0
    assert set(figures["utility"]["recall"]["real"]) == set(CLASS_NAMES)
    assert "far from the real images" in page
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    images = re.findall(r"data:image/[^)\"]+", page)
    assert len(images) == len(set(images)) > 48
    assert "http" not in re.sub(r"data:image/[^)\"]+", "", page)
    np.save(tmp_path / "few.npy", dg.read_images(run_directory.parent / "data.npz")[:5])
    discgan("report", *flags, f"--data={tmp_path}/few.npy", f"--out={tmp_path}/b.html")
    verdict = json.loads(capsys.readouterr().out)["verdict"]
    assert "need 48 held-out images" in verdict["quality"]
    assert "needs 8 training images" in verdict["copying"]


def test_interpolate_and_project_commands(run_directory, tmp_path):
    model_flag = f"--model={run_directory}"
    flags = ["--count=2", "--keyframes=2", "--frames=3", f"--out={tmp_path}/a.gif"]
    discgan("interpolate", model_flag, *flags)
    animation = Image.open(tmp_path / "a.gif")
    assert (animation.n_frames, animation.info["loop"], animation.size) == (6, 0, (146, 72))
    with pytest.raises(SystemExit, match="--overwrite"):
        discgan("interpolate", model_flag, *flags)
    discgan("sample", model_flag, "--count=2", "--truncation=0.5", f"--out={tmp_path}/own.npy")
    flags = [f"--data={tmp_path}/own.npy", "--no-perceptual", f"--out={tmp_path}/projected"]
    discgan("project", model_flag, *flags)
    inputs = (np.load(tmp_path / f"projected/{name}.npy") for name in ("latents", "labels"))
    expected = np.load(tmp_path / "own.npy") / 127.5 - 1
    np.testing.assert_allclose(dg.load_model(run_directory).generate(*inputs), expected, atol=0.1)


def test_grid_enlarges_images_and_draws_captions():
    images = np.zeros((2, 4, 4, 1), np.uint8)
    pixels = np.asarray(dg.grid(images, 2, labels=["cat", "cat"], min_cell_size=30))
    assert pixels.shape == (16 + 32, 66)
    assert pixels[:16, :32].min() < 128 < pixels[:16, 34:].min()
