"""Latent operations, for each kind of model."""

import numpy as np
import pytest

import tf_discgan as dg
import zoo
from tests.helpers import build_linear_generator, build_small_gan, load_backbone, make_images
from tf_discgan.models import projection


@pytest.fixture(scope="module", params=["gan", "sampler", "export"])
def model(request, tmp_path_factory):
    gan = build_small_gan(classes=["cat", "dog"])
    if request.param != "export":
        return gan if request.param == "gan" else gan.snapshot()
    gan.export(path := tmp_path_factory.mktemp("export"))
    return dg.load_model(path)


def test_operations_agree_with_sample(model):
    latents, samples = model.sample_latents(4, 0), model.sample(4, 0, ["cat", "dog"] * 2)
    np.testing.assert_array_equal(model.generate(latents, ["cat", "dog"] * 2), samples)
    np.testing.assert_array_equal(
        model.sample(4, 0, "cat", 0.5), model.generate(latents / 2, "cat")
    )
    frames = model.interpolate(latents[0], latents[1], 3, ["cat", "dog"])
    np.testing.assert_allclose(frames[::2], samples[:2], atol=1e-6)
    cat, blend, dog = model.interpolate(latents[0], latents[0], 3, ["cat", "dog"])
    assert min(np.abs(blend - cat).max(), np.abs(blend - dog).max()) > 1e-4
    variations = model.sample_variations(latents[0], 2, strength=0, labels="cat")
    np.testing.assert_allclose(variations, samples[[0, 0]], atol=1e-6)
    recovered = model.generate(model.project(samples[:1], "cat", perceptual=False), "cat")
    np.testing.assert_allclose(recovered, samples[:1], atol=0.01)
    with pytest.raises(ValueError, match="requires `labels`"):
        model.generate(latents)


def test_interpolation_is_spherical_and_variations_stay_normal():
    identity = dg.Sampler(build_linear_generator(np.eye(2), np.zeros(2)))
    angles = np.linspace(0, np.pi / 2, 5)
    expected = np.column_stack([np.cos(angles), np.sin(angles)]) * np.linspace(1, 3, 5)[:, None]
    np.testing.assert_allclose(identity.interpolate([1, 0], [0, 3], 5), expected, atol=1e-6)
    for end in ([0, 0], [-1, 0]):
        assert np.isfinite(identity.interpolate([1, 0], end)).all()
    variations = identity.sample_variations([1, 0], 4000, strength=0.6, seed=0)
    np.testing.assert_allclose(variations.mean(axis=0), [0.8, 0], atol=0.04)
    np.testing.assert_allclose(variations.std(axis=0), 0.6, atol=0.04)


def test_projection_reconstructs_a_trained_models_samples_to_30_decibels():
    model = zoo.dgan_mnist_conditional_small(pretrained=True)
    samples = model.sample(2, 0, ["3", "8"])
    errors = model.generate(model.project(samples, ["3", "8"], False), ["3", "8"]) - samples
    assert (10 * np.log10(4 / np.square(errors).mean(axis=(1, 2, 3))) > 30).all()


def test_projection_of_other_images_uses_the_perceptual_loss(monkeypatch):
    load_backbone()
    monkeypatch.setattr(projection, "_PERCEPTUAL_STEPS", 5)
    model, images = build_small_gan(), make_images(1, (9, 12, 3))
    assert np.abs(model.project(images) - model.project(images, perceptual=False)).max() > 1e-3


@pytest.mark.parametrize(
    "call",
    [
        lambda model, latents: model.sample(2, truncation=0.5),
        lambda model, latents: model.interpolate(*latents),
        lambda model, latents: model.sample_variations(latents[0]),
        lambda model, latents: model.project(make_images()),
    ],
)
def test_mixture_rejects_continuous_operations(call):
    mixture = dg.EDGAN([make_images()])
    with pytest.raises(ValueError, match="requires a single generator"):
        call(mixture, mixture.sample_latents(2, 0))
