"""Class-conditional training, label formats and label validation."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_discgan as dg
from tests.helpers import SHAPE, build_small_gan, make_images

CLASS_NAMES = ["dark", "light"]


def make_two_class_data(count=256):
    labels = (np.arange(count) % 4 == 0).astype(int)
    return (make_images(count) // 8 + 200 * labels[:, None, None, None]).astype(np.uint8), labels


@pytest.mark.parametrize("objective", ["discrepancy", "hinge", "non_saturating", "wasserstein"])
def test_each_objective_learns_the_classes(objective):
    gan = build_small_gan(classes=CLASS_NAMES, objective=objective, width=8, learning_rate=0.01)
    gan.compile(steps_per_execution=50)
    gan.fit(*make_two_class_data(), steps_per_epoch=300, verbose=0)
    assert gan.sample(50, 0, "dark").mean() < -0.5
    assert gan.sample(50, 0, 1).mean() > 0.3
    np.testing.assert_allclose(gan.class_probabilities, [0.75, 0.25], atol=0.01)
    assert np.mean(gan.sample(1000, 0).mean(axis=(1, 2, 3)) > 0) == pytest.approx(0.25, abs=0.05)
    if objective == "hinge":
        x, y = make_two_class_data()
        swapped = dg.Labelled(x, 1 - y, CLASS_NAMES[::-1])
        result = dg.evaluate(gan, swapped, "identity", count=200)
        assert result.accuracy == 1
        assert list(result.class_bounds) == CLASS_NAMES


def test_every_label_format_gives_the_same_loss():
    x, y = make_two_class_data(16)
    from_tensor_slices = tf.data.Dataset.from_tensor_slices
    input_formats = [
        (x, y),
        (x, np.array(CLASS_NAMES)[y]),
        (x, np.eye(2)[y]),
        (x, y[:, None].astype(np.uint8)),
        (from_tensor_slices((x, y)).batch(16),),
        (from_tensor_slices((x, np.eye(2)[y])),),
        (from_tensor_slices({"image": x, "label": y}),),
    ]
    losses = set()
    for arguments in input_formats:
        gan = build_small_gan(classes=CLASS_NAMES)
        gan.compile(run_eagerly=True)
        losses.add(gan.fit(*arguments, shuffle=False, verbose=0).history["loss"][0])
    assert len(losses) == 1


@pytest.mark.parametrize("network", ["cnn", "resnet"])
def test_class_names_are_saved_and_exported(network, tmp_path):
    gan = build_small_gan(classes=["猫", "dog"], network=network)
    gan.save(tmp_path / "gan.keras")
    gan.export(tmp_path / "served")
    loaded = keras.saving.load_model(tmp_path / "gan.keras")
    served = tf.saved_model.load(tmp_path / "served")
    assert loaded.class_names == [name.decode() for name in served.class_names.numpy()]
    expected = gan.sample(3, 5, ["dog", "猫", "dog"])
    np.testing.assert_allclose(loaded.sample(3, 5, [1, 0, 1]), expected, atol=1e-6)
    np.testing.assert_allclose(served.sample_labels([1, 0, 1], 5), expected, atol=1e-6)
    np.testing.assert_allclose(served.sample(4, 2), gan.sample(4, 2), atol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError):
        served.sample_labels([2], 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda gan: gan.fit(make_images()), "needs labels"),
        (lambda gan: gan.fit(dg.load_images(make_images())), "needs labels"),
        (lambda gan: gan.fit(make_images(), np.arange(48)), "not among"),
        (
            lambda gan: gan.fit(tf.data.Dataset.from_tensors((make_images(), np.arange(48)))),
            "not among",
        ),
        (lambda gan: gan.fit(make_images(), [0, 1]), "one label for each"),
        (
            lambda gan: gan.fit(dg.load_images((make_images(2), ["a", "b"]), labels=True)),
            "data's classes",
        ),
        (lambda gan: gan.sample(2, labels="ligth"), "Did you mean 'light'"),
        (lambda gan: build_small_gan().sample(2, labels=0), "no classes"),
        (lambda gan: build_small_gan(classes=["1", "7"]).sample(2, labels=1), "as strings"),
        (lambda gan: dg.GAN(gan.generator, dg.networks.cnn_discriminator(SHAPE)), "2 classes"),
    ],
)
def test_invalid_labels_raise_with_a_hint(call, message):
    with pytest.raises(ValueError, match=message):
        call(build_small_gan(classes=CLASS_NAMES))


@pytest.mark.parametrize("network", ["dcgan", "resnet"])
def test_latents_dominate_sample_variance_at_initialization(network):
    gan = build_small_gan((16, 16, 1), classes=10, network=network, latent_dim=64)
    within_class_variance, total_variance = (
        gan.sample(200, 0, labels).var(axis=0).mean() for labels in ("3", None)
    )
    assert within_class_variance > 0.8 * total_variance
