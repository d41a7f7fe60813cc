"""Fine-tuning at another image size or with other classes."""

import keras
import numpy as np
import pytest

import tf_discgan as dg
from tests.helpers import build_small_gan, load_backbone, make_images
from tf_discgan.utils.resizing import resize_images


@pytest.mark.parametrize(("network", "size"), [("backbone", (20, 28)), ("dcgan", (8, 8))])
def test_resized_model_starts_from_the_resized_samples_and_trains(network, size, tmp_path):
    if network == "backbone":
        load_backbone()
    keras.utils.clear_session()
    source = build_small_gan((16, 16, 3), network=network, batch_size=2)
    keras.utils.clear_session()  # New layers get the same names again, as after loading a model.
    tuned = source.fine_tune(image_shape=(*size, 3), class_names=["a", "b"])
    expected = resize_images(source.sample(3, 0), size)
    np.testing.assert_allclose(tuned.sample(3, 0, "b"), expected, atol=1e-5)
    initial_weights = [weight.numpy() for weight in tuned.generator.trainable_weights]
    tuned.fit(make_images(4, (*size, 3)), np.arange(4) % 2, verbose=0)
    assert (tuned.generator.trainable_weights[-1] != initial_weights[-1]).numpy().any()
    assert np.abs(tuned.sample(3, 0, "a") - tuned.sample(3, 0, "b")).max() > 0
    tuned.save(tmp_path / "tuned.keras")
    np.testing.assert_array_equal(
        dg.load_model(tmp_path / "tuned.keras").sample(3, 0), tuned.sample(3, 0)
    )


@pytest.mark.parametrize("class_names", [["new", "dog", "cat"], ["dog"]])
def test_known_classes_keep_their_samples(class_names):
    source = build_small_gan(classes=["cat", "dog"])
    tuned = source.fine_tune(class_names=class_names)
    np.testing.assert_allclose(tuned.sample(3, 0, "dog"), source.sample(3, 0, "dog"), atol=1e-6)
    with pytest.raises(ValueError, match="channel count"):
        source.fine_tune(image_shape=(6, 6, 3))
