"""GPU code paths, run on a CPU: XLA, mixed precision and matmul-based norms."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_discgan as dg
import zoo
from tests.helpers import ROOT, build_small_gan, make_images
from tests.programs import fixed_noise
from tf_discgan.backend import backend
from tf_discgan.backend.precision import get_default_precision, get_precision
from tf_discgan.backend.types import Device
from tf_discgan.saving.loading import load_keras_model
from tf_discgan.training import optimizers
from zoo.runs.checkpoints import restore_state


def compute_update(precision="float32", **execution):
    """Returns the change in each network's weights, batch-norm statistics and Adam moments."""
    gan = fixed_noise.reset_weights(build_small_gan(precision=precision))
    # A large epsilon keeps the update continuous where a gradient is near zero.
    gan.compile(*(keras.optimizers.Adam(1e-3, epsilon=1e-2) for _ in range(2)), **execution)
    for optimizer in (gan.optimizer.generator, gan.optimizer.discriminator):
        if precision == "mixed_float16":
            optimizer.dynamic_scale.assign(64.0)
    adam = getattr(gan.optimizer.generator, "inner_optimizer", gan.optimizer.generator)
    groups = [
        gan.generator.trainable_weights,
        gan.generator.non_trainable_weights,
        gan.discriminator.trainable_weights,
        adam.variables[2:],
    ]

    def flatten_groups():
        return [np.concatenate([v.numpy().ravel() for v in group]) for group in groups]

    before = flatten_groups()
    with fixed_noise.derive_noise_from_data():
        gan.fit(make_images(), steps_per_epoch=2, verbose=0)
    return [new - old for new, old in zip(flatten_groups(), before, strict=True)]


@pytest.fixture(scope="module")
def eager_update():
    return compute_update(run_eagerly=True)


@pytest.mark.parametrize(
    ("precision", "jit_compile", "tolerance"),
    [
        ("float32", True, 1e-3),
        ("mixed_float16", True, 0.05),
        ("mixed_bfloat16", True, 0.2),
        ("mixed_bfloat16", False, 0.2),
    ],
)
def test_gpu_settings_match_the_eager_float32_update(
    precision, jit_compile, tolerance, eager_update, monkeypatch
):
    monkeypatch.setattr(backend, "has_accelerator", lambda: True)
    update = compute_update(precision, jit_compile=jit_compile)
    for actual, expected in zip(update, eager_update, strict=True):
        assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ([], "float32"),
        ([()], "float32"),
        ([(6, 1)], "float32"),
        ([(7, 5)], "mixed_float16"),
        ([(9, 0), (7, 0)], "mixed_float16"),
        ([(8, 0)], "mixed_bfloat16"),
    ],
)
def test_default_precision_follows_the_minimum_compute_capability(
    capabilities, expected, monkeypatch
):
    devices = [Device("gpu:0", "", capability) for capability in capabilities]
    monkeypatch.setattr(backend, "list_accelerators", lambda: devices)
    gan = build_small_gan()
    assert get_precision(gan) == expected
    assert hasattr(gan.optimizer.generator, "dynamic_scale") == (expected == "mixed_float16")
    assert get_precision(build_small_gan(precision="float32")) == "float32"
    keras.config.set_dtype_policy("mixed_bfloat16")
    assert get_default_precision() == "mixed_bfloat16"


def test_mixed_precision_model_samples_and_exports_in_float32(tmp_path):
    mixed, expected = build_small_gan(precision="mixed_bfloat16"), build_small_gan().sample(4, 0)
    mixed.export(tmp_path / "export")
    for model in (mixed, mixed.snapshot(), tf.saved_model.load(tmp_path / "export")):
        np.testing.assert_allclose(model.sample(4, 0), expected, atol=1e-6)
    assert get_precision(mixed) == get_precision(mixed.fine_tune().generator) == "mixed_bfloat16"


def test_checkpoint_resumes_under_another_precision(tmp_path):
    float16_gan, float32_gan = build_small_gan(precision="mixed_float16"), build_small_gan()
    float32_gan.fit(make_images(), verbose=0)
    expected = [
        variable.numpy() for variable in [*float32_gan.weights, *float32_gan.optimizer.variables]
    ]
    restored = build_small_gan()
    for source, target in [(float32_gan, float16_gan), (float16_gan, restored)]:
        keras.saving.save_model(source, tmp_path / "model.keras")
        restore_state(target, tmp_path / "model.keras")
    actual = [*restored.weights, *restored.optimizer.variables]
    assert all(map(np.array_equal, actual, expected))


def test_models_have_no_int32_variables():
    models = [
        build_small_gan(classes=2, precision="mixed_float16"),
        load_keras_model(ROOT / "tests/stored/1/run/model.keras", compile=True),
        zoo.dgan_mnist_conditional_small(pretrained=True),
    ]
    for gan in models:
        variables = [*gan.variables, *gan.optimizer.variables, *dg.EDGAN([gan]).variables]
        assert {variable.dtype for variable in variables} == {"float32", "int64"}


def test_overflow_on_the_second_replica_skips_the_update(mirrored_strategy):
    with mirrored_strategy.scope():
        network = keras.Sequential(
            [keras.Input((1,)), keras.layers.Dense(1, dtype="mixed_float16")]
        )
        optimizer = optimizers.prepare_optimizer(keras.optimizers.SGD(), network)
    variables, expected = network.trainable_variables, network.get_weights()

    def apply_gradients():
        value = tf.where(backend.get_replica_id() == 1, np.inf, 1.0)
        backend.apply_gradients(optimizer, [tf.ones((1, 1)), value[None]], variables)

    tf.function(lambda: mirrored_strategy.run(apply_gradients))()
    assert all(map(np.array_equal, network.get_weights(), expected))
    assert float(optimizer.dynamic_scale.numpy()) == optimizer.initial_scale / 2


def test_embeddings_run_without_tf32():
    states = []

    def record_state():
        states.append(tf.config.experimental.tensor_float_32_execution_enabled())
        return np.float32(0)

    embedding = dg.Embedding("probe", lambda x: x + tf.numpy_function(record_state, [], "float32"))
    embedding(np.zeros((2, 3)))
    record_state()
    assert states == [False, True]
