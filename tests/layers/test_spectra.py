"""Lipschitz bounds, spectrum controls and patch whitening."""

import keras
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf_discgan as dg
import zoo
from tests.helpers import build_small_gan, compute_gradients, make_images, read_fashion_mnist
from tf_discgan.layers.svd import FactoredKernel
from tf_discgan.layers.whitening import compute_patch_whitening
from tf_discgan.networks import CONTROLS


def test_lipschitz_bound_equals_the_analytic_value():
    x = keras.Input((4, 4, 1))
    convolution, dense = (
        keras.layers.Conv2D(1, 3, padding="same", activation="relu"),
        keras.layers.Dense(1),
    )
    pooled = keras.layers.AveragePooling2D(2)(keras.layers.Add()([x, convolution(x)]))
    model = keras.Model(x, dense(keras.layers.Flatten()(pooled)))
    convolution.kernel.assign(np.full((3, 3, 1, 1), 2.0))  # Norm 6, and 9 windows share a pixel.
    dense.kernel.assign([[3.0], [0.0], [4.0], [0.0]])
    assert dg.lipschitz_bound(model) == pytest.approx((1 + 6 * 3) / 2 * 5)
    report = dg.capacity(model, count=200)
    assert (report.largest_width, report.depth, report.beta) == (9, 2, pytest.approx(4 * 47.5))
    assert report.generalisation_term == pytest.approx(190 * np.sqrt(81 * 2 / 200))


@pytest.mark.parametrize("network", ["dcgan", "cnn", "resnet"])
def test_lipschitz_bound_is_never_exceeded(network):
    model = getattr(dg.networks, f"{network}_discriminator")((9, 8, 3), 2, 2, "none")
    rng = np.random.default_rng(0)
    model.set_weights([np.abs(rng.normal(size=w.shape)) for w in model.get_weights()])
    x = rng.uniform(0, 1, (64, 9, 8, 3)).astype(np.float32)
    (gradient,) = compute_gradients(lambda x: model(x), x)
    y = np.concatenate([x[:32] + gradient[:32] / np.abs(gradient).max(), x[:32]])
    output_distances = np.linalg.norm(model(x) - model(y), axis=1)
    slopes = output_distances / np.linalg.norm((x - y).reshape(64, -1), axis=1)
    assert dg.lipschitz_bound(model) / 500 < slopes.max() <= dg.lipschitz_bound(model)


def test_lipschitz_bound_rejects_unsupported_layers():
    with pytest.raises(ValueError, match="No Lipschitz constant"):
        dg.lipschitz_bound(keras.Sequential([keras.Input((3,)), keras.layers.LayerNormalization()]))


def test_stored_singular_values_match_the_kernel_after_training(tmp_path):
    gan = zoo.svdgan((28, 28, 1), width=8)
    monitor = dg.SpectrumMonitor(tmp_path)
    gan.fit(
        read_fashion_mnist().images, epochs=2, steps_per_epoch=150, callbacks=[monitor], verbose=0
    )
    layers = [layer for layer in gan.discriminator.layers if isinstance(layer, FactoredKernel)]
    assert min(float(layer.singular_values[-1]) for layer in layers) < 0.99
    for layer, spectrum in zip(layers, monitor.history[300], strict=True):
        np.testing.assert_allclose(spectrum.singular_values, layer.singular_values, rtol=0.05)
    assert Image.open(tmp_path / "spectra.png").width > 500
    tags = EventAccumulator(str(tmp_path)).Reload().Tags()
    assert f"singular_values/{layers[0].name}" in tags["histograms"]
    assert f"orthogonality_error/{layers[0].name}" in tags["scalars"]


@pytest.mark.parametrize("control", CONTROLS)
def test_each_control_combines_with_each_objective(control):
    for objective in ["discrepancy", "hinge", "non_saturating", "wasserstein"]:
        gan = build_small_gan(control=control, objective=objective, learning_rate=0.05)
        gan.compile(run_eagerly=True)
        before = gan.discriminator.get_weights()[0]
        assert np.isfinite(gan.train_on_batch(make_images(16))).all()
        assert not np.allclose(gan.discriminator.get_weights()[0], before)
        if control in ("orthogonal", "normalize", "d_optimal", "clip", "divergence"):
            assert float(gan.discriminator.layers[1].singular_values[0]) <= 1


def test_kernels_are_composed_once_per_update(monkeypatch):
    gan = build_small_gan(control="d_optimal", gradient_penalty=1.0, simultaneous=True)
    gan.compile(run_eagerly=True)
    composed_names, compose_kernel = [], FactoredKernel._compose_kernel
    monkeypatch.setattr(
        FactoredKernel,
        "_compose_kernel",
        lambda *args: composed_names.append(args[0].name) or compose_kernel(*args),
    )
    gan.train_on_batch(make_images(16))
    assert len(composed_names) == len(set(composed_names)) == 3


@pytest.mark.parametrize("channels", [1, 3])
def test_whitening_amplifies_high_frequencies_within_the_lipschitz_bound(channels):
    layer = dg.SVDConv2D(16 * channels, 4, 4, whiten=True)
    model = keras.Sequential([keras.Input((4, 4, channels)), layer])
    basis = np.eye(16 * channels, dtype=np.float32).reshape(-1, 4, 4, channels)
    jacobian = model(basis).numpy().reshape(len(basis), -1)
    whitening = compute_patch_whitening((4, 4, channels))
    np.testing.assert_allclose(jacobian @ jacobian.T, whitening @ whitening, atol=1e-4)
    assert dg.lipschitz_bound(model) == pytest.approx(np.linalg.norm(jacobian, 2), rel=1e-4)
    checkerboard = np.repeat((-1.0) ** np.indices((4, 4)).sum(axis=0), channels)
    assert np.linalg.norm(checkerboard @ jacobian) > 4 * np.linalg.norm(checkerboard**2 @ jacobian)
    np.testing.assert_allclose(layer.fold()(basis), model(basis), atol=1e-5)
