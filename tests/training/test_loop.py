"""The training loop: steps per call, device placement of data, callbacks and epochs."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

import tf_discgan as dg
from tests.helpers import assert_same_state, build_small_gan, make_images
from tf_discgan.backend import backend
from tf_discgan.data import batching
from tf_discgan.training import loop


class CallRecorder(keras.callbacks.Callback):
    """Records the last step of each call, and imposes `step_limit`."""

    def __init__(self, step_limit=np.inf):
        super().__init__()
        self.step_limit, self.last_steps = step_limit, []

    def get_step_limit(self):
        return self.step_limit

    def on_train_batch_end(self, batch, logs=None):
        self.last_steps.append(batch)


@pytest.fixture(scope="module")
def gan():
    return build_small_gan()


@pytest.fixture(autouse=True)
def ignore_step_time(monkeypatch):
    monkeypatch.setattr(loop, "TARGET_CALL_SECONDS", 1e9)


def record_calls(gan, data, *callbacks, step_limit=np.inf, **arguments):
    recorder = CallRecorder(step_limit)
    gan.fit(data, callbacks=[recorder, *callbacks], verbose=0, **arguments)
    return recorder.last_steps


def test_image_training_runs_multiple_steps_per_call_without_batch_callbacks(gan, tmp_path):
    gan.fit(make_images(), verbose=0)
    path, pipeline = tmp_path / "a.weights.h5", dg.load_images(make_images(), batch_size=16)
    per_epoch = keras.callbacks.ModelCheckpoint(path, save_weights_only=True)
    per_batch = keras.callbacks.ModelCheckpoint(path, save_weights_only=True, save_freq=2)
    custom = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda *_, **__: None)
    for data in (make_images(), pipeline):
        assert record_calls(gan, data, per_epoch, keras.callbacks.TerminateOnNaN()) == [2]
        assert record_calls(gan, data, per_batch) == record_calls(gan, data, custom) == [0, 1, 2]
    assert record_calls(gan, make_images(), step_limit=4, steps_per_epoch=9) == [3, 7, 8]


def test_fixed_steps_per_execution_does_not_exceed_steps_per_epoch():
    gan = build_small_gan()
    gan.compile(steps_per_execution=4)
    assert record_calls(gan, make_images(), epochs=2, steps_per_epoch=6) == [3, 5, 3, 5]
    assert gan.steps_taken == 12


@pytest.mark.parametrize("seed", range(8))
def test_batches_depend_only_on_the_step(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    row_count, batch_size, first_step = rng.integers(1, 40, 3).tolist()
    permutations = [np.random.default_rng([seed, i]).permutation(row_count) for i in range(2400)]
    expected = np.concatenate(permutations)[first_step * batch_size :]
    monkeypatch.setattr(batching, "MAX_TRANSFER_BYTES", 200)
    for is_on_device in (True, False):
        monkeypatch.setattr(batching, "MAX_CPU_BYTES", 1000 * is_on_device)
        column = np.arange(row_count, dtype=np.float32)[:, None]
        batches = batching.ArrayBatches((column,), batch_size, seed, lambda: first_step)
        assert batches.is_on_device == is_on_device
        batches.begin_epoch(is_one_pass=False)
        calls = [batches.take_batches(count) for count in rng.integers(1, 6, 4)]
        actual = np.concatenate([np.asarray(x.columns[0])[x.indices].ravel() for x in calls])
        np.testing.assert_array_equal(actual, expected[: len(actual)])


def test_image_gather_is_bit_exact_and_has_a_gpu_kernel(monkeypatch):
    """uint8 rows are gathered as float16, which must preserve every bit pattern."""
    monkeypatch.setattr(backend, "has_accelerator", lambda: True)
    pairs = np.arange(2**16, dtype=np.uint16).view(np.uint8).reshape(256, -1)
    np.testing.assert_array_equal(backend._gather_rows(tf.constant(pairs), np.arange(256)), pairs)
    if not tf.test.is_built_with_cuda():
        pytest.skip("this build has no GPU kernels")
    dtypes = {
        tf.as_dtype(dtype)
        for kernel in kernels.get_registered_kernels_for_op("GatherV2").kernel
        for constraint in kernel.constraint
        for dtype in constraint.allowed_values.list.type
        if kernel.device_type == "GPU" and constraint.name == "Tparams"
    }
    assert {tf.float16, tf.float32} <= dtypes


def test_pipeline_continues_across_epochs_and_warns_when_exhausted(gan):
    pipeline = dg.load_images(make_images(64), batch_size=16)
    assert record_calls(gan, pipeline, epochs=3, steps_per_epoch=2, step_limit=1) == [0, 1] * 3
    with pytest.warns(UserWarning, match="after 1 of 3 steps"):
        steps = record_calls(gan, pipeline, epochs=2, steps_per_epoch=3, step_limit=1)
    assert steps == [0, 1, 2, 0]


def test_epoch_and_validation_arguments_follow_keras(gan):
    arguments = {"validation_data": make_images(), "validation_steps": 1, "validation_freq": 2}
    history = gan.fit(make_images(), epochs=5, initial_epoch=2, verbose=0, **arguments)
    assert history.epoch == [2, 3, 4]
    assert (len(history.history["loss"]), len(history.history["val_loss"])) == (3, 1)


def test_replicas_run_multiple_steps_per_call_and_export(mirrored_strategy, tmp_path):
    with mirrored_strategy.scope():
        single_step, multi_step = build_small_gan(), build_small_gan()
    for gan, step_count in [(single_step, 1), (multi_step, 3)]:
        gan.compile(steps_per_execution=step_count)
        gan.fit(make_images(), steps_per_epoch=4, verbose=0)
    assert_same_state(single_step, multi_step)
    multi_step.export(tmp_path / "export")
    exported = tf.saved_model.load(tmp_path / "export")
    np.testing.assert_allclose(exported.sample(3, 0), multi_step.sample(3, 0), atol=1e-6)


def test_direct_and_traced_calls_use_calibrated_statistics():
    gan = build_small_gan(learning_rate=0.05)
    latents = gan.draw_latents(5, 0)
    traced = tf.function(lambda inputs: gan(inputs))
    for function in (gan, traced, traced):
        gan.fit(make_images(), verbose=0)
        np.testing.assert_allclose(function(latents), gan.sample(5, 0), atol=1e-5)
