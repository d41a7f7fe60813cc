"""`GAN` training, sampling, callbacks and execution settings."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_discgan as dg
import zoo
from tests.helpers import (
    SHAPE,
    assert_same_state,
    build_linear_generator,
    build_small_gan,
    make_images,
    read_fashion_mnist,
)
from tf_discgan.training import update


def test_default_preset_reduces_fid_on_fashion_mnist():
    data = read_fashion_mnist().images
    gan = zoo.dgan((28, 28, 1))

    def compute_fid():
        return dg.evaluate(gan, data[5000:], "random_conv", 1000, metrics=["fid"]).fid

    before = compute_fid()
    gan.fit(data[:5000], steps_per_epoch=600, verbose=0)
    assert compute_fid() < before / 10


@pytest.mark.parametrize("embedding", ["identity", "fixed"])
def test_fixed_embeddings_match_second_moments(embedding):
    data = np.random.default_rng(0).normal(size=(4000, 2)) * [2.0, 0.5]
    frozen_embedding = build_linear_generator([[0.0, 1.0], [1.0, 0.0]], [0.0, 0.0])
    frozen_embedding.trainable = False
    generator = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
    gan = dg.GAN(generator, frozen_embedding if embedding == "fixed" else None, batch_size=512)
    gan.compile(keras.optimizers.Adam(0.02), steps_per_execution=50)
    gan.fit(data, steps_per_epoch=600, verbose=0)
    np.testing.assert_allclose(gan.sample(4000, 0).std(axis=0), [2.0, 0.5], atol=0.15)
    np.testing.assert_array_equal(frozen_embedding.get_weights()[0], [[0, 1], [1, 0]])


@pytest.mark.parametrize("simultaneous", [False, True])
def test_update_equals_the_analytic_step(simultaneous):
    """G(z) = b and D(x) = w x under the Wasserstein loss, with two discriminator steps."""
    generator, discriminator = (
        build_linear_generator([[0.0]], [1.0]),
        build_linear_generator([[0.5]], [0.0]),
    )
    generator.layers[0].kernel.trainable = False
    gan = dg.GAN(generator, discriminator, dg.WassersteinLoss(), [], 2, simultaneous, batch_size=2)
    gan.compile(keras.optimizers.SGD(0.1), keras.optimizers.SGD(0.1))
    gan.fit(np.float32([[2], [4], [6], [8]]), shuffle=False, verbose=0)
    first_weight = 0.5 + 0.1 * (3 - 1)
    second_weight = first_weight + 0.1 * (7 - 1)
    assert discriminator.get_weights()[0].item() == pytest.approx(second_weight)
    assert generator.layers[0].bias.numpy().item() == pytest.approx(
        1 + 0.1 * (first_weight if simultaneous else second_weight)
    )


@pytest.mark.parametrize("count", [5, 33])
@pytest.mark.parametrize("container", ["array", "batched", "unbatched", "pairs", "dictionaries"])
def test_batches_have_equal_size_and_cover_every_example(count, container, monkeypatch):
    received_batches = []
    monkeypatch.setattr(
        update,
        "run_train_step",
        lambda config, state, real, labels: (
            received_batches.append(real) or update.ObjectiveOutput(0.0, 0.0, [])
        ),
    )
    x = np.arange(count, dtype=np.uint8)[:, None, None] * np.ones(SHAPE[:2], np.uint8)
    from_tensor_slices = tf.data.Dataset.from_tensor_slices
    data = {
        "array": x,
        "batched": from_tensor_slices(x).batch(16),
        "unbatched": from_tensor_slices(x),
        "pairs": from_tensor_slices((x / 127.5 - 1, np.arange(count))).batch(16),
        "dictionaries": from_tensor_slices({"image": x[..., None], "id": np.arange(count)}).batch(
            16
        ),
    }[container]
    gan = build_small_gan(discriminator_steps=2)
    gan.compile(run_eagerly=True)
    gan.fit(data, verbose=0)
    assert len(received_batches) == -(-count // 32)
    assert len({len(batch) for batch in received_batches}) == 1
    assert set(np.rint((np.concatenate(received_batches)[:, 0, 0, 0] + 1) * 127.5)) == set(
        range(count)
    )


def test_keras_callbacks_run_and_evaluate_has_no_side_effects(tmp_path):
    gan = build_small_gan()
    callbacks = [
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.TensorBoard(tmp_path / "logs"),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 / (1 + epoch)),
        keras.callbacks.EarlyStopping(patience=5),
        keras.callbacks.TerminateOnNaN(),
    ]
    history = gan.fit(
        make_images(), epochs=2, validation_split=0.25, callbacks=callbacks, verbose=0
    )
    assert len(history.history["val_loss"]) == 2
    assert float(gan.optimizer.discriminator.learning_rate) == pytest.approx(0.005)
    before = gan.get_weights()
    assert gan.evaluate(make_images(), verbose=0) == gan.evaluate(make_images(), verbose=0)
    assert all(map(np.array_equal, before, gan.get_weights()))
    assert isinstance(keras.saving.load_model(tmp_path / "best.keras"), dg.GAN)


def test_backup_and_restore_equals_uninterrupted_training(tmp_path):
    class InterruptingCallback(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 1:
                raise InterruptedError

    uninterrupted, restored, backup = (
        build_small_gan(),
        build_small_gan(),
        keras.callbacks.BackupAndRestore(tmp_path / "b"),
    )
    uninterrupted.fit(make_images(), epochs=2, verbose=0)
    with pytest.raises(InterruptedError):
        build_small_gan().fit(
            make_images(), epochs=2, callbacks=[backup, InterruptingCallback()], verbose=0
        )
    restored.fit(make_images(), epochs=2, callbacks=[backup], verbose=0)
    assert_same_state(uninterrupted, restored)


def test_averaged_generator_has_calibrated_batch_norm_statistics():
    gan = build_small_gan(learning_rate=0.05)
    gan.fit(make_images(), steps_per_epoch=40, verbose=0)
    averaged = gan.snapshot().generator
    assert not np.allclose(averaged.get_weights()[0], gan.generator.get_weights()[0], atol=1e-3)
    latents = gan.draw_latents(4000, 1)
    np.testing.assert_allclose(gan(latents[:1]), gan(latents)[:1], atol=1e-6)
    assert np.abs(gan(latents) - averaged(latents, training=True)).mean() < 0.02
    np.testing.assert_array_equal(gan.sample(5, seed=3), gan.sample(5, seed=3))
    assert not np.array_equal(gan.sample(5), gan.sample(5))


@pytest.mark.parametrize("as_dataset", [False, True])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (make_images(shape=(7, 6, 1)), r"shape \(6, 6, 1\).*load_images"),
        (make_images().astype("float32"), r"\[-1, 1\].*value_range=\(0, 255\)"),
        (np.concatenate([np.zeros((40, *SHAPE)), np.full((1, *SHAPE), np.nan)]), "NaN"),
        (make_images(0), "empty"),
        (make_images().astype("int64"), "astype"),
    ],
)
def test_invalid_data_raises_with_a_hint(data, message, as_dataset):
    gan = build_small_gan()
    gan.compile(run_eagerly=True)
    with pytest.raises(ValueError, match=message):
        gan.fit(tf.data.Dataset.from_tensor_slices(data).batch(16) if as_dataset else data)


@pytest.mark.parametrize("setting", ["jit", "unrolled", "mixed_bfloat16", "mixed_float16"])
def test_training_supports_each_execution_setting(setting):
    def train_gan(use_setting):
        if use_setting and setting.startswith("mixed"):
            keras.config.set_dtype_policy(setting)
        gan = build_small_gan(control="d_optimal", gradient_penalty=0.1, augment=True)
        gan.compile(
            jit_compile=use_setting and setting == "jit",
            steps_per_execution=4 if use_setting and setting == "unrolled" else 1,
        )
        gan.fit(make_images(), steps_per_epoch=12, verbose=0)
        return gan

    if setting == "unrolled":
        assert_same_state(train_gan(False), train_gan(True), 1e-3)
        return
    gan, untrained = train_gan(True), build_small_gan(control="d_optimal")
    assert all(np.isfinite(weight).all() for weight in gan.get_weights())
    for network_name in ("generator", "discriminator"):
        weights = [getattr(model, network_name).get_weights()[0] for model in (gan, untrained)]
        assert weights[0].dtype == np.float32
        assert np.abs(weights[0] - weights[1]).max() > 1e-3
    assert gan.sample(2).dtype == np.float32


def test_half_precision_overflow_skips_the_update():
    keras.config.set_dtype_policy("mixed_float16")
    gan = build_small_gan()
    optimizers = [gan.optimizer.generator, gan.optimizer.discriminator]
    for optimizer in optimizers:
        optimizer.dynamic_scale.assign(2.0**40)
    before = [variable.numpy() for variable in gan.trainable_variables]
    gan.fit(make_images(16), verbose=0)
    assert all(map(np.array_equal, before, gan.trainable_variables))
    assert [float(optimizer.dynamic_scale) for optimizer in optimizers] == [2.0**39] * 2


def test_auto_augmentation_is_enabled_only_for_small_datasets():
    gan = build_small_gan(augment="auto")
    gan.compile(run_eagerly=True)
    for count, expected in [(500, True), (20_000, False)]:
        for data in (make_images(count), dg.load_images(make_images(count))):
            gan.fit(data, steps_per_epoch=1, verbose=0)
            assert gan.is_augmenting == expected


@pytest.mark.parametrize("classes", [0, 2])
def test_chunked_sampling_equals_single_batch_sampling_after_each_fit(classes, monkeypatch):
    gan = build_small_gan(classes=classes)
    for _ in range(2):
        gan.fit(make_images(), np.arange(48) % 2, verbose=0)
        expected = gan.sample(43, seed=0)
        with monkeypatch.context() as patch:
            patch.setattr("tf_discgan.models.sampling._VALUES_PER_BATCH", 4 * 36)
            np.testing.assert_allclose(gan.sample(43, seed=0), expected, atol=1e-5)
