"""Run directories: resuming, locking, checkpoints and multi-worker training."""

import errno
import json
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import tf_discgan as dg
from tests.helpers import ROOT, assert_same_state, make_images, read_files
from tf_discgan.saving.loading import load_keras_model
from zoo.cli import discgan
from zoo.presets import PRESETS
from zoo.runs import checkpoints, trainer
from zoo.runs.directory import MAX_SNAPSHOT_COUNT, Run


@pytest.fixture
def train_arguments(tmp_path):
    np.save(tmp_path / "data.npy", make_images(40))
    return ["train", f"--data={tmp_path}/data.npy", "--set=width=2", f"--out={tmp_path}/run"]


def load_latest_checkpoint(run_directory):
    return load_keras_model(run_directory / "model.keras", compile=True)


def start_process(arguments, program=("-m", "zoo"), **environment):
    return subprocess.Popen(
        [sys.executable, *program, *arguments],
        env=os.environ | environment,
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def wait_for_path(path, process):
    while not path.exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.01)


def test_run_resumed_after_sigkill_and_sigint_equals_an_uninterrupted_run(
    train_arguments, tmp_path
):
    run_directory = tmp_path / "run"
    for signal_number, step in [(signal.SIGKILL, 100), (signal.SIGINT, 200)]:
        process = start_process([*train_arguments, "--steps=500"])
        wait_for_path(Run(run_directory).get_snapshot_path(step), process)
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate()[0]
        assert step <= load_latest_checkpoint(run_directory).steps_taken < 500
    discgan(*train_arguments, "--steps=500")
    discgan(*train_arguments, "--steps=500", f"--out={tmp_path}/uninterrupted")
    assert_same_state(
        load_latest_checkpoint(run_directory), load_latest_checkpoint(tmp_path / "uninterrupted")
    )


def test_changed_settings_changed_data_and_concurrent_commands_are_rejected(
    train_arguments, tmp_path
):
    run = Run(tmp_path / "run")
    discgan(*train_arguments, "--steps=1")
    before = read_files(run.directory)
    with pytest.raises(SystemExit, match="width was 2 and is now 3"):
        discgan(*train_arguments, "--set=width=3")
    with run.lock_and_initialize(json.loads(run.settings_path.read_text())):  # noqa: SIM117
        with pytest.raises(SystemExit, match="Another command"):
            discgan(*train_arguments)
    np.save(tmp_path / "data.npy", make_images(40, seed=1))
    with pytest.raises(SystemExit, match="data was"):
        discgan(*train_arguments)
    assert read_files(run.directory) == before


def test_resumed_run_uses_stored_settings_after_the_preset_changes(
    train_arguments, tmp_path, monkeypatch
):
    discgan(*train_arguments, "--steps=1")
    monkeypatch.setitem(PRESETS, "dgan", replace(PRESETS["dgan"], network="cnn", batch_size=4))
    discgan(*train_arguments, "--steps=2")
    gan = load_latest_checkpoint(tmp_path / "run")
    assert (gan.steps_taken, gan.batch_size) == (2, 32)
    with pytest.raises(SystemExit, match="width was 2 and is now 16"):
        discgan(*(flag for flag in train_arguments if "width" not in flag), "--steps=3")


def test_full_disk_and_divergence_preserve_the_last_valid_checkpoint(
    train_arguments, tmp_path, monkeypatch
):
    def raise_disk_full(gan, path):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    def inject_nan_weights(gan, weights, set_weights=dg.GAN.set_weights):
        set_weights(gan, weights)
        gan.generator.weights[0].assign(gan.generator.weights[0] * np.nan)

    discgan(*train_arguments, "--steps=1")
    for name, fault, message in [
        ("keras.saving.save_model", raise_disk_full, "No space"),
        ("tf_discgan.GAN.set_weights", inject_nan_weights, "diverged"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(name, fault)
            with pytest.raises(SystemExit, match=message):
                discgan(*train_arguments, "--steps=3")
        assert load_latest_checkpoint(tmp_path / "run").steps_taken == 1
        assert not list(tmp_path.rglob(".partial*"))


def test_best_checkpoint_is_preserved_after_resuming(train_arguments, tmp_path, monkeypatch):
    fids = iter([5.0, 2.0, 3.0, 4.0])
    monkeypatch.setattr(checkpoints, "_SCORING_TIME_FRACTION", 1e9)
    monkeypatch.setattr(dg.ScoreMonitor, "compute_scores", lambda *_: {"fid": next(fids)})
    discgan(*train_arguments, "--steps=2")
    discgan(*train_arguments, "--steps=4")
    run = Run(tmp_path / "run")
    best, second = (
        load_keras_model(path).sample(2, 0)
        for path in (run.best_model_path, run.get_snapshot_path(2))
    )
    np.testing.assert_array_equal(best, second)


def test_train_command_calls_fit_once_and_previews_only_within_its_budget(
    train_arguments, tmp_path, monkeypatch
):
    monkeypatch.setattr(trainer, "_MAX_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer.TrainingBudgetCallback, "get_step_limit", lambda _: 1)
    monkeypatch.setattr(checkpoints, "_PREVIEW_TIME_FRACTION", 0)
    with mock.patch.object(dg.GAN, "fit", autospec=True, side_effect=dg.GAN.fit) as fit:
        discgan(*train_arguments, "--steps=11")
    run = Run(tmp_path / "run")
    assert fit.call_count == 1
    assert run.list_snapshots() == [run.get_snapshot_path(step) for step in (3, 6, 9, 11)]
    assert [row["step"] for row in run.read_history(11) if "loss" in row] == list(range(1, 12))


def test_pruned_snapshots_span_the_step_range(tmp_path):
    run = Run(tmp_path)
    run.get_snapshot_path(0).parent.mkdir()
    for step in range(1, 201):
        run.get_snapshot_path(step).touch()
        run.prune_snapshots()
    steps = [int(path.stem[5:]) for path in run.list_snapshots()]
    assert (len(steps), steps[-1]) == (MAX_SNAPSHOT_COUNT, 200)
    assert np.diff([0, *steps]).max() < 60


def start_workers(get_arguments, program):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    cluster = {"worker": [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]}
    for listener in listeners:
        listener.close()
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": n}} for n in range(2)]
    return [
        start_process(get_arguments(index), program, TF_CONFIG=json.dumps(config))
        for index, config in enumerate(configs)
    ]


def test_two_workers_resume_after_sigkill_with_equal_weights(train_arguments, tmp_path):
    def get_arguments(index):
        output_directory = tmp_path / ["run", "unused"][index]
        return [
            tmp_path / f"worker{index}.npz",
            *train_arguments,
            "--steps=100",
            f"--out={output_directory}",
        ]

    program = ["tests/programs/worker.py"]
    workers = start_workers(get_arguments, program)
    try:
        wait_for_path(tmp_path / "run" / "model.keras", workers[0])
        for worker in workers[::-1]:
            worker.kill()
            worker.communicate()
        assert 0 < load_latest_checkpoint(tmp_path / "run").steps_taken < 100
        workers = start_workers(get_arguments, program)
        outputs = [worker.communicate(timeout=300)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0], outputs
    assert "Resuming" in outputs[0]
    assert load_latest_checkpoint(tmp_path / "run").steps_taken == 100
    assert not (tmp_path / "unused").exists()
    chief, non_chief = (np.load(tmp_path / f"worker{index}.npz") for index in range(2))
    for name in chief:
        np.testing.assert_array_equal(chief[name], non_chief[name])
    np.testing.assert_allclose(chief["mixture"], [0.25, 0.75], atol=1e-3)
