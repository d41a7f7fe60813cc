"""Publishing and hf:// sources, with the real client against a loopback server."""

import io
import zipfile

import keras
import numpy as np
import pytest
from huggingface_hub import constants

import tf_discgan as dg
from tests.helpers import build_small_gan, make_images
from tests.hugging_face_server import TOKEN, HuggingFaceServer
from zoo.cli import discgan


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HuggingFaceServer() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path / "hf"),
            "HF_TOKEN_PATH": str(tmp_path / "token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setattr("time.sleep", lambda _: None)  # The client's backoff.
        monkeypatch.chdir(tmp_path)
        yield server


def test_published_run_is_private_and_works_as_a_source(server, tmp_path):
    np.savez("secret.npz", x_train=make_images(20), y_train=["<b>", "|x"] * 10)
    flags = [f"--data={tmp_path}/secret.npz", "--steps=1"]
    discgan("train", *flags, "--labels", "--set=width=2", "--out=secret_run")
    discgan("publish", "--model=secret_run", "--repository=me/gan", "--description=<i>Noise")
    repository = server.repositories["me/gan"]
    request, (files,) = repository["request"], repository["commits"]
    assert request.get("private") or request["visibility"] == "private"
    assert sorted(files) == ["README.md", "model.keras", "samples.png"]
    card = files["README.md"].decode()
    assert all(text in card for text in ("20 images", "width 2", 'load_model("hf://me/gan")'))
    assert not any(text in card for text in ("<b>", "<i>", "|x", "secret"))
    expected = dg.load_model("secret_run").sample(2, 0)
    build_small_gan(seed=1).push_to_hub("me/gan", scores={"fid": 1.5})
    assert b"fid 1.5" in repository["commits"][1]["README.md"]
    np.testing.assert_array_equal(dg.load_model("hf://me/gan@v1").sample(2, 0), expected)
    assert not dg.load_model("hf://me/gan").class_names
    discgan("train", *flags, "--fine-tune=hf://me/gan@v1", "--out=tuned")
    assert dg.load_model("tuned").steps_taken == 1
    assert dg.EDGAN(["hf://me/gan", "hf://me/gan@v1"]).sample(2, 0).shape == expected.shape


def test_stored_samples_need_consent_and_member_paths_are_removed(server):
    np.save("secret.npy", make_images())
    mixture = dg.EDGAN(["secret.npy"])
    with pytest.raises(ValueError, match="include_stored_samples"):
        mixture.push_to_hub("me/mixture")
    assert not server.repositories
    mixture.push_to_hub("me/mixture", include_stored_samples=True)
    content = server.repositories["me/mixture"]["commits"][0]["model.keras"]
    assert b"secret" not in zipfile.ZipFile(io.BytesIO(content)).read("config.json")
    assert mixture.members[0].label == "secret.npy"


def test_remote_code_is_rejected_even_with_trust(server, tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x)]).save("code.keras")
    files = {"model.keras": (tmp_path / "code.keras").read_bytes()}
    server.repositories["me/code"] = {"commits": [files]}
    with pytest.raises(ValueError, match="Lambda"):
        dg.load_model("hf://me/code", trust=True)


def test_failures_give_one_line_errors(server, monkeypatch):
    model = dg.Sampler(dg.networks.mlp_generator(2))
    model.push_to_hub("me/gan")

    def assert_error(call, argument, message):
        with pytest.raises(OSError, match=message) as error:
            call(argument)
        assert "\n" not in str(error.value)

    assert_error(dg.load_model, "hf://me/missing", "repository does not exist")
    assert_error(dg.load_model, "hf://me/gan@v9", "revision does not exist")
    server.is_interrupting = True
    assert_error(dg.load_model, "hf://me/gan", "transfer failed")
    assert_error(model.push_to_hub, "me/gan", "transfer failed")
    server.is_interrupting = False
    np.testing.assert_array_equal(dg.load_model("hf://me/gan").sample(2, 0), model.sample(2, 0))
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    assert_error(model.push_to_hub, "me/gan", "token is invalid")
    monkeypatch.delenv("HF_TOKEN")
    assert_error(model.push_to_hub, "me/gan", "no access token")
