"""`discgan reproduce` and the full-scale training script."""

import json

import keras
import numpy as np
import pytest
from PIL import Image

import tf_discgan as dg
import zoo
from tests import hub_server
from tests.helpers import assert_same_state, make_images, write_dataset
from tf_discgan.data.grids import convert_to_image
from tf_discgan.saving.loading import load_keras_model, load_model
from tf_discgan.utils import plotting
from tools import train_full_scale
from zoo.cli import discgan
from zoo.experiments import context, edgan
from zoo.experiments.datasets import DATASETS, Dataset
from zoo.presets import HUB_GENERATORS
from zoo.runs import checkpoints


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_experiment(name, *flags, data=(), scale="tiny"):
    """Runs `discgan reproduce name`; returns the table's rows and its footnote."""
    for dataset in data:
        write_dataset(f"{dataset}.npz", DATASETS[dataset].shape)
    sources = [f"--data={dataset}={dataset}.npz" for dataset in data]
    discgan("reproduce", name, f"--scale={scale}", "--out=out", *sources, *flags)
    return read_table(name)


def read_table(name):
    with open(f"out/{name}.md", encoding="utf-8") as file:
        table, note = file.read().split("\n\n")
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()], note


def test_table1_reports_the_best_trial_and_caches_results(tmp_path, monkeypatch):
    rows, note = run_experiment("table1", "--repetitions=2", data=["cifar100"])
    assert rows[2] == ["CIFAR-10", "not run", "7.02", "not run", "26.7", "not run", "30.7"]
    assert note.startswith("Scale: tiny, with --repetitions=2.")
    assert "random_conv, on 16 samples" in note
    assert "16 training and 10 test images" in note
    train, test = np.load("cifar100.npz").values()

    def compute_fid(run, real):
        return dg.evaluate(run / "model.keras", real, "random_conv", 16, metrics=["fid"]).fid

    runs = sorted(tmp_path.glob("out/runs/*"), key=lambda run: compute_fid(run, train))
    assert len(runs) == 2
    assert rows[3][3::2] == [f"{compute_fid(runs[0], real):.1f}" for real in (train, test)]
    monkeypatch.setattr(context, "train_run", None)
    monkeypatch.setattr(dg, "evaluate", None)
    assert run_experiment("table1", "--repetitions=2", data=["cifar100"]) == (rows, note)
    run_experiment("figure4", data=["cifar100"])
    assert Image.open("out/figure4.png").size == (15 * 34 - 2, 4 * 34 - 2)


def test_interrupted_experiment_resumes_to_the_same_model_state(tmp_path, monkeypatch):
    original_checkpoint = checkpoints.RunRecorder.write_checkpoint

    def checkpoint_and_interrupt(recorder, *arguments, **options):
        original_checkpoint(recorder, *arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(checkpoints.RunRecorder, "write_checkpoint", checkpoint_and_interrupt)
        run_experiment("figure2", data=["mnist"])
    (model_path,) = tmp_path.glob("out/runs/*/model.keras")
    assert load_model(model_path).steps_taken == 1
    run_experiment("figure2", data=["mnist"])
    uninterrupted = zoo.dgan_mnist(width=1)
    uninterrupted.fit(np.load("mnist.npz")["x_train"], steps_per_epoch=2, verbose=0)
    assert_same_state(load_keras_model(model_path, compile=True), uninterrupted, 1e-5)


def test_celeba_directory_without_splits_has_no_test_score(tmp_path):
    for index, image in enumerate(make_images(4, (218, 178, 3))):
        plotting.save_image(convert_to_image(image), tmp_path / f"faces/{index}.jpg")
    rows, _ = run_experiment("table1", "--data=celeba=faces", "--steps=1")
    assert float(rows[4][3]) > 0
    assert rows[4][4:] == ["59.2", "-", "-"]
    run_experiment("figure5", "--data=celeba=faces", "--steps=1")
    assert Image.open("out/figure5.png").height == 4 * 130 - 2


def test_directory_dataset_separates_train_and_test_splits(tmp_path):
    for split, count in [("train", 3), ("test", 2)]:
        for index, image in enumerate(make_images(count, (32, 32, 3))):
            plotting.save_image(convert_to_image(image), tmp_path / f"own/{split}/cat/{index}.png")
    data = Dataset("cifar10=own")
    assert (len(data.train_images), len(data.test_images)) == (3, 2)


@pytest.mark.parametrize(
    ("network", "dataset", "preset"),
    [("cnn", "stl10", "svdgan_stl10"), ("resnet", "imagenet", "svdgan_imagenet")],
)
def test_controls_at_full_scale_use_the_papers_presets(network, dataset, preset, tmp_path):
    size_flags = [
        "--steps=1",
        "--width=1",
        "--count=4",
        "--embedding=random_conv",
        "--repetitions=1",
    ]
    flags = [f"--network={network}", "--controls=orthogonal", *size_flags]
    rows, note = run_experiment("controls", *flags, data=[dataset], scale="full")
    assert rows[2][:4] == ["CIFAR-10", "", "not run", "not run"]
    assert rows[-1][:2] == [DATASETS[dataset].title, "`orthogonal`"]
    assert float(rows[-1][4]) == pytest.approx(1, abs=0.05)
    assert "with --steps=1" in note
    (settings,) = (json.loads(path.read_text()) for path in tmp_path.glob("out/runs/*/run.json"))
    assert (settings["preset"], settings["learning_rate"]) == (preset, 2e-4)


def test_cached_result_with_a_newer_format_is_rejected_and_preserved(tmp_path):
    experiment_context = context.ExperimentContext("out", "tiny")
    assert (
        experiment_context.get_cached_result(["answer"], lambda: 42)
        == experiment_context.get_cached_result(["answer"], None)
        == 42
    )
    (path,) = tmp_path.glob("out/results/*")
    newer_content = path.read_text().replace('"format_version": 1', '"format_version": 2')
    path.write_text(newer_content)
    with pytest.raises(ValueError, match="Upgrade"):
        experiment_context.get_cached_result(["answer"], lambda: 43)
    assert path.read_text() == newer_content


def test_table2_reports_finite_values_and_unused_flags(tmp_path, capsys):
    rows, note = run_experiment("table2", "--width=3")
    assert "--width" not in note
    assert "table2 does not use --width" in capsys.readouterr().err
    assert rows[7][::2] == ["EDGAN10, linear", "-3.99 ± 0.20", "-148.97 ± 14.13"]
    assert np.isfinite([[float(row[1]), float(row[3])] for row in rows[2:]]).all()
    assert (tmp_path / "out/figure6.png").exists()


def test_table3_matches_edgan_and_resumes(monkeypatch, tmp_path):
    members = [zoo.dgan((32, 32, 3), width=2, seed=seed) for seed in range(2)]
    for index, member in enumerate(members):
        member.save(f"<b>{index}.keras")
    flags = ["--members=<b>0.keras,<b>1.keras"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(edgan, "solve_moments", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        run_experiment("table3", *flags, data=["cifar10"])
    assert len(list(tmp_path.glob("out/moments/*/*.npz"))) == 3
    rows, note = run_experiment("table3", *flags, data=["cifar10"])
    assert "<b>" not in note
    assert [row[1] for row in rows[2:8]] == ["not run"] * 6
    train, test = np.load("cifar10.npz").values()
    mixture = dg.EDGAN(members, "random_conv", count=16, objective="spectral")
    mixture.fit(train)
    weights = np.array(read_table("table5")[0][-1][1:], float)
    np.testing.assert_allclose(weights, mixture.mixture_weights, atol=2e-3)
    embedding = dg.get_embedding("random_conv", test)
    member_features = [embedding(member.sample(16, seed=0)) for member in members]
    member_discrepancies = [dg.discrepancy(embedding(test), rows) for rows in member_features]
    expected = [
        *member_discrepancies,
        min(member_discrepancies),
        dg.discrepancy(embedding(test), np.concatenate(member_features)),
    ]
    np.testing.assert_allclose(np.array(rows[-1][1:5], float), expected, atol=0.01, rtol=1e-4)
    assert not list(tmp_path.glob("out/moments/*"))


def test_table3_at_full_scale_loads_models_from_tf_hub(hub):
    for path, brightness in zip(HUB_GENERATORS, [0.1, 0.3, 0.5, 0.7, 0.9], strict=True):
        hub_server.write_lucic_generator(hub.directory / path, brightness)
    hub_server.write_tf2_module(
        hub.directory / "google/imagenet/mobilenet_v2_100_224/feature_vector/5",
        (None, 224, 224, 3),
        lambda x, one: hub_server.compute_mean_features(x, one, 8),
    )
    flags = ["--embedding=mobilenet", "--count=20"]
    rows, _ = run_experiment("table3", *flags, data=["cifar10"], scale="full")
    title, *values, published = rows[4]
    assert (title, published) == ("MobileNet", "88.01; 85.71; 81.83")
    assert np.argmin(np.array(values[:5], float)) == 2  # Uniform noise has mean brightness 0.5.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("table1 --data=cifar.npz", "NAME=SOURCE"),
        ("table1 --data=cifar10=absent.npz", "does not exist"),
        ("table1 --data=mnist", "requires cifar10 or"),
        ("table1 --data=cifar10=only.npy --embedding=inception", "random_conv"),
        ("table3 --data=cifar10=only.npy", "no test images"),
        ("controls --controls=doptimal", "Did you mean 'd_optimal'"),
        ("table2 --steps=0", "--steps"),
    ],
)
def test_invalid_arguments_fail_before_training(arguments, message, tmp_path):
    np.save("only.npy", make_images(4, (32, 32, 3)))
    with pytest.raises(SystemExit, match=message):
        discgan("reproduce", *arguments.split(), "--out=out")
    assert not (tmp_path / "out").exists()


def test_full_scale_script_saves_float16_rounded_generator_weights(monkeypatch):
    write_dataset("cifar.npz", (32, 32, 3))
    flags = ["--data=cifar.npz", "--out=.", "--presets=sngan_cifar10", "--quick"]
    monkeypatch.setattr("sys.argv", ["full_scale", *flags, "--precision=mixed_bfloat16"])
    train_full_scale.main()
    assert keras.config.dtype_policy().name == "float32"
    rounded = keras.saving.load_model("sngan_cifar10.keras")
    trained = load_model("sngan_cifar10/model.keras")
    assert trained.generator.layers[1].compute_dtype == "bfloat16"
    assert rounded.generator.layers[1].compute_dtype == "float32"
    pairs = zip(rounded.trainable_weights, trained.snapshot().trainable_weights, strict=True)
    for actual, source_weight in pairs:
        np.testing.assert_array_equal(actual.numpy(), source_weight.numpy().astype(np.float16))
