"""Command outputs: overwrite protection, atomic writes and errors for corrupt files."""

import dataclasses
import errno
import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_discgan as dg
from tests.helpers import build_small_gan, make_images, read_files, write_images
from tests.hub_server import write_lucic_generator
from tf_discgan.utils.files import lock_output
from zoo import presets
from zoo.cli import discgan

TRAIN_ARGUMENTS = ["train", "--data=photos", "--labels", "--set=width=2", "--out=photos/run"]


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outputs")
    write_images(directory / "photos/cat", make_images(9))
    write_images(directory / "photos/dog", make_images(3, seed=1))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv("DISCGAN_CACHE", str(directory / "cache"))
        discgan(*TRAIN_ARGUMENTS, "--steps=1")
    return directory


@pytest.fixture
def run_directory(template_directory, tmp_path, monkeypatch):
    """A conditional run of one step, inside its own data directory."""
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "work"))
    return tmp_path / "work/photos/run"


def test_run_inside_its_data_directory_resumes_after_a_setting_is_added(run_directory, monkeypatch):
    field = dataclasses.field(default=2, metadata={"former_value": 1})
    extended_preset_class = dataclasses.make_dataclass(
        "Preset", [("plain", int, 7), ("changed", int, field)], bases=(presets.Preset,), frozen=True
    )
    monkeypatch.setattr(presets, "Preset", extended_preset_class)
    monkeypatch.setitem(
        presets.PRESETS, "dgan", extended_preset_class(**vars(presets.PRESETS["dgan"]))
    )
    discgan(*TRAIN_ARGUMENTS, "--steps=2")
    assert dg.load_model(run_directory).steps_taken == 2
    with pytest.raises(SystemExit, match="changed was 1 and is now 2"):
        discgan(*TRAIN_ARGUMENTS, "--steps=3", "--set=changed=2")


def test_train_rejects_incomplete_and_unrelated_run_directories(run_directory):
    (run_directory / "model.keras").rename("final.keras")
    (run_directory.parents[1] / "other").mkdir()
    (run_directory.parents[1] / "other/run.json").write_text('{"experiment": "mine"}')
    before = read_files(run_directory.parents[1])
    for output_directory, message in [
        ("photos/run", "without its model.keras"),
        ("other", "not a run"),
    ]:
        with pytest.raises(SystemExit, match=message):
            discgan(*TRAIN_ARGUMENTS, "--steps=1", f"--out={output_directory}")
    assert read_files(run_directory.parents[1]) == before


@pytest.mark.parametrize(
    "command",
    [
        "sample --model=photos/run --out=out",
        "export --model=photos/run --out=out",
        "train --data=photos --out=out",
        "ensemble --members=photos/run --data=photos --out=out",
    ],
)
def test_commands_reject_a_locked_output_path(run_directory, command):
    with (
        lock_output(run_directory.parents[1] / "out"),
        pytest.raises(SystemExit, match="Another command"),
    ):
        discgan(*command.split())
    assert not list(run_directory.parents[1].glob("*out*"))


def test_export_requires_overwrite_to_replace_a_saved_model(run_directory):
    shutil.copytree(run_directory / "saved_model", "served")
    with pytest.raises(SystemExit, match="--overwrite"):
        discgan("export", "--model=dgan_mnist_small", "--out=served")
    assert dg.load_model("served").example_shape == (6, 6, 1)
    discgan("export", "--model=dgan_mnist_small", "--out=served", "--overwrite")
    assert dg.load_model("served").example_shape == (28, 28, 1)


def test_reproduce_does_not_overwrite_an_unrelated_file(run_directory):
    (run_directory.parent / "figure1.md").write_text("my notes")
    with pytest.raises(SystemExit, match="not an experiment's result"):
        discgan("reproduce", "figure1", "--out=photos")
    assert (run_directory.parent / "figure1.md").read_text() == "my notes"


def test_failed_write_leaves_the_directory_unchanged(run_directory):
    resource = pytest.importorskip("resource")
    model, before = dg.load_model(run_directory), read_files(run_directory.parents[1])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write .*model\.keras") as error:
            model.save(run_directory / "model.keras")
        assert error.value.errno == errno.EFBIG
        for command in [
            "export --out=photos/run/saved_model --overwrite",
            "sample --count=999 --out=a.npy",
        ]:
            with pytest.raises(SystemExit, match=r"\Adiscgan: .*Cannot write .*\Z"):
                discgan(*command.split(), "--model=photos/run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_files(run_directory.parents[1]) == before


@pytest.mark.parametrize(
    ("filename", "hint"),
    [("run.json", "--fine-tune"), ("history.json", "Delete it"), ("model.keras", "generators")],
)
def test_corrupt_file_error_includes_the_filename_and_a_hint(run_directory, filename, hint):
    content = bytearray((run_directory / filename).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 20] = b"\xff" * 20
    (run_directory / filename).write_bytes(content)
    with pytest.raises(SystemExit, match=f"{filename} is (corrupt|not a valid).*{hint}"):
        discgan(*TRAIN_ARGUMENTS, "--steps=2")


@pytest.mark.parametrize(
    "arguments",
    [
        "train --set=width=100000",
        "train --set=batch_size=1000000000",
        "train --set=discriminator_steps=100000",
        "train --steps=99999999999",
        "sample --model=photos/run --count=1000000000",
    ],
)
def test_out_of_range_values_are_rejected(run_directory, arguments):
    data = ["--data=photos"] * arguments.startswith("train")
    with pytest.raises(SystemExit, match=r"must be from 1 to \d+"):
        discgan(*arguments.split(), *data, "--out=new")
    assert not list(run_directory.parents[1].glob("*new*"))


def test_load_model_resolves_every_source(run_directory, hub, monkeypatch):
    expected = keras.saving.load_model(run_directory / "model.keras").sample(20, 0)
    downloads = {("owner/name", "model.keras"): run_directory / "model.keras"}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *key, **_: downloads[key])
    for source in (
        run_directory,
        "photos/run/model.keras",
        run_directory / "saved_model",
        "hf://owner/name",
    ):
        model = dg.load_model(source)
        assert model.class_names == ["cat", "dog"]
        np.testing.assert_allclose(model.sample(20, 0), expected, atol=1e-6)
    with pytest.raises(OSError, match="hf://owner/other"):
        dg.load_model("hf://owner/other")
    write_lucic_generator(hub.directory / "generator", 0.25)
    assert dg.load_model(f"{hub.url}/generator").sample(500, 0).mean() == pytest.approx(-0.5, 0.05)


def test_scores_note_overlap_with_the_training_data(run_directory, capsys):
    def get_note(model, data):
        return dg.evaluate(model, data, "identity", 20, metrics=["fid"]).notes.get("real_count", "")

    partly_held_out = np.concatenate([make_images(9)[:4], make_images(6, seed=5)])
    assert get_note(run_directory, "photos").startswith("12 of the 12")
    assert get_note(run_directory / "saved_model", partly_held_out).startswith("4 of the 10")
    assert not get_note(run_directory, make_images(6, seed=5))
    (run_directory / "data_hashes.npy").unlink()  # As in a run of release 0.1.0.
    flags = ["--data=photos", "--embedding=identity", "--count=20", "--metrics=fid,kid", "--json"]
    discgan("evaluate", "--model=photos/run", *flags)
    result = json.loads(capsys.readouterr().out)
    assert "training data" in result["notes"]["real_count"]
    assert (result["sample_count"], result["discrepancy"]) == (20, None)


def test_sample_writes_labels_and_removes_stale_labels(run_directory):
    discgan(
        "sample", "--model=photos/run", "--label=dog", "--label=cat", "--count=4", "--out=a.npy"
    )
    assert dg.read_labelled_images("a.npy").labels.tolist() == [1, 1, 0, 0]
    build_small_gan().save("plain.keras")
    discgan("sample", "--model=plain.keras", "--count=4", "--out=a.npy", "--overwrite")
    with pytest.raises(ValueError, match="no labels"):
        dg.read_labelled_images("a.npy")


def test_fine_tuning_preserves_class_indices_and_probabilities(run_directory):
    source = dg.load_model(run_directory)
    np.testing.assert_array_equal(
        source.fine_tune().class_probabilities, source.class_probabilities
    )
    assert source.class_probabilities[0] > 0.6
    with pytest.raises(ValueError, match="must keep its index"):
        source.fine_tune(class_names=["dog", "cat"])
    np.savez("new.npz", x=make_images(8), y=["cat"] * 6 + ["ant"] * 2)
    discgan("train", "--fine-tune=photos/run", "--data=new.npz", "--steps=1", "--out=tuned")
    tuned = dg.load_model("tuned")
    assert tuned.class_names == ["cat", "ant"]
    np.testing.assert_allclose(tuned.class_probabilities, [0.75, 0.25])


def test_export_accepts_keras_arguments_and_names_its_outputs(tmp_path, capsys):
    gan = build_small_gan()
    gan.export(tmp_path / "served", format="tf_saved_model", verbose=True)
    assert "serving_default" in capsys.readouterr().out
    served = tf.saved_model.load(tmp_path / "served")
    outputs = served.signatures["serving_default"](latents=gan.draw_latents(3, 0))
    np.testing.assert_allclose(outputs["images"], gan.sample(3, 0), atol=1e-6)
    with pytest.raises(ValueError, match="Unknown format"):
        gan.export(tmp_path / "other", format="torch")


def test_ensemble_and_reproduce_accept_the_flags_in_their_error_hints(run_directory):
    np.save("unit.npy", make_images(8) / 255)
    dg.EDGAN([run_directory / "saved_model"]).save("program.keras")
    command = "ensemble --members=program.keras,unit.npy --data=photos --out=mix --count=8"
    arguments = [*command.split(), "--embedding=identity"]
    for flag in ("--trust", "--output-range=0,1"):
        with pytest.raises(SystemExit, match=flag):
            discgan(*arguments)
        arguments.append(flag)
    discgan(*arguments)
    samples = dg.load_model("mix", trust=True).members[1].sample(50, 0)
    assert samples.min() < -0.9
    arguments = ["reproduce", "figure2", "--scale=tiny", "--data=mnist=unit.npy", "--out=figure"]
    with pytest.raises(SystemExit, match="--value-range=0,1"):
        discgan(*arguments)
    discgan(*arguments, "--value-range=0,1")
    assert (run_directory.parents[1] / "figure/figure2.png").exists()
