"""Spectrum-controlled layers, regularizers and constraints."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_discgan as dg
from tests.helpers import compute_gradients
from tf_discgan.layers.colour import ColourConv2D

DENSE_SHAPES = [(9, 3), (3, 9), (5, 1), (1, 5)]
CONVOLUTION_SETTINGS = [
    (4, {"filters": 3, "kernel_size": 3}),
    (1, {"filters": 12, "kernel_size": (2, 3), "strides": 2, "padding": "same"}),
    (3, {"filters": 1, "kernel_size": 3, "dilation_rate": 2, "use_bias": False}),
]
LAYER_CASES = [((2, fan_in), "Dense", {"units": units}) for fan_in, units in DENSE_SHAPES]
LAYER_CASES += [
    ((2, 7, 8, channels), "Conv2D", settings) for channels, settings in CONVOLUTION_SETTINGS
]


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def randomize_weights(layer):
    layer.set_weights([sample_normal(*w.shape, seed=n) for n, w in enumerate(layer.get_weights())])


@pytest.mark.parametrize("family", ["SVD", "SN"])
@pytest.mark.parametrize(("shape", "layer_type", "settings"), LAYER_CASES)
def test_layer_equals_keras_layer(family, shape, layer_type, settings):
    x = sample_normal(*shape)
    layer = getattr(dg, family + layer_type)(**settings, activation="tanh")
    keras_layer = getattr(keras.layers, layer_type)(**settings, activation="tanh")
    assert layer(keras.Input(shape[1:])).shape == keras_layer(keras.Input(shape[1:])).shape
    randomize_weights(layer)
    keras_layer.set_weights([layer.kernel] + ([layer.bias.numpy()] if layer.use_bias else []))
    np.testing.assert_allclose(layer(x), keras_layer(x), atol=1e-5)


@pytest.mark.parametrize(("shape", "layer_type", "settings"), LAYER_CASES)
def test_from_layer_and_fold_preserve_outputs(shape, layer_type, settings):
    x, keras_layer = (
        sample_normal(*shape),
        getattr(keras.layers, layer_type)(**settings, activation="relu"),
    )
    keras_layer(x)
    randomize_weights(keras_layer)
    factored = getattr(dg, "SVD" + layer_type).from_layer(keras_layer)
    matrix = keras_layer.kernel.numpy().reshape(-1, keras_layer.kernel.shape[-1])
    np.testing.assert_allclose(factored.singular_values, np.linalg.svd(matrix)[1], rtol=1e-5)
    assert type(factored.fold()) is type(keras_layer)
    for layer in (factored, factored.fold()):
        np.testing.assert_allclose(layer(x), keras_layer(x), atol=1e-4)


def test_layers_train_save_and_export_in_a_sequential_model(tmp_path):
    spectrum_settings = {
        "spectrum_regularizer": dg.DOptimalDecay(),
        "spectrum_constraint": dg.NormalizedSpectrum(),
    }
    layers = [
        dg.SVDConv2D(4, 3, **spectrum_settings),
        dg.SNConv2D(3, 1),
        keras.layers.Flatten(),
        dg.SVDDense(2),
    ]
    model = keras.Sequential([keras.Input((5, 5, 2)), *layers])
    x, y = sample_normal(32, 5, 5, 2), sample_normal(32, 2)
    model.compile("adam", "mse")
    monitor = dg.SpectrumMonitor(tmp_path / "spectra")
    losses = model.fit(x, y, epochs=3, verbose=0, callbacks=[monitor]).history["loss"]
    assert losses[-1] < losses[0]
    assert list(monitor.history) == [1, 2, 3]
    assert float(layers[0].singular_values[0]) == 1
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.evaluate(x, y, verbose=0) == pytest.approx(model.evaluate(x, y, verbose=0))
    model.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(x), model(x), 0, 1e-5)


def test_power_iteration_normalizes_without_mutating_the_stored_kernel():
    layer = dg.SNDense(4, kernel_initializer="random_normal")
    layer.build((None, 6))
    before = layer.stored_kernel.numpy()
    for _ in range(100):
        layer(sample_normal(2, 6), training=True)
    np.testing.assert_array_equal(layer.stored_kernel.numpy(), before)
    np.testing.assert_allclose(layer.kernel, before / np.linalg.norm(before, 2), atol=1e-5)
    weights = sample_normal(6, 4, seed=1)

    def compute_objective(kernel):
        return (weights * kernel / np.linalg.norm(kernel, 2)).sum()

    with tf.GradientTape() as tape:
        total = tf.reduce_sum(weights * layer.kernel)
    perturbations = 1e-7 * np.eye(24).reshape(24, 6, 4)
    expected = [
        (compute_objective(before + delta) - compute_objective(before - delta)) / 2e-7
        for delta in perturbations
    ]
    actual = tape.gradient(total, layer.stored_kernel.value).numpy().ravel()
    np.testing.assert_allclose(actual, expected, atol=1e-2)


@pytest.mark.parametrize("size", [(8, 6), (7, 5)])
@pytest.mark.parametrize("resample", ["up", "down"])
def test_resampled_convolution_equals_separate_layers(size, resample):
    x = sample_normal(2, *size, 3)
    folded, convolution = (
        dg.ResampledConv2D(4, 3, 1, "same", resample=resample),
        keras.layers.Conv2D(4, 3, 1, "same"),
    )
    folded(x), convolution(x)
    randomize_weights(folded), randomize_weights(convolution)
    expected = (
        convolution(keras.layers.UpSampling2D()(x))
        if resample == "up"
        else keras.layers.AveragePooling2D(2)(convolution(x))
    )
    np.testing.assert_allclose(folded(x), expected, atol=2e-5)


def test_penalties_equal_numpy():
    singular_values = np.float32([0.9, 0.2, 1.0, 0.55])
    ascending = np.sort(singular_values)
    divergence = 0.05 * np.mean((1 - ascending[:-1]) ** 2 / 0.01 - np.log(np.diff(ascending)))
    assert float(dg.DOptimalDecay()(singular_values)) == pytest.approx(
        -np.log(singular_values).mean(), rel=1e-5
    )
    assert float(dg.DivergenceDecay()(tf.constant(singular_values))) == pytest.approx(
        divergence, rel=1e-5
    )
    assert float(dg.DivergenceDecay()(tf.constant([0.3]))) == 0
    a = sample_normal(7, 3)
    error = a.T @ a - np.eye(3)
    for matrix in (a, a.T):
        assert float(dg.Orthonormality()(tf.constant(matrix))) == pytest.approx(
            10 * (error**2).sum()
        )
    np.testing.assert_allclose(
        compute_gradients(dg.Orthonormality(), a)[0], 40 * a @ error, rtol=1e-4
    )


def test_lipschitz_penalty_is_a_hinge_on_the_product_of_layer_norms():
    model = keras.Sequential([keras.Input((2,)), dg.SVDDense(2), dg.SVDDense(2)])
    for second_layer_norm, expected in [(0.25, 0.0), (0.5, np.log(1.5)), (0.0, 0.0)]:
        model.layers[0].e.assign([1.0, -3.0])
        model.layers[1].e.assign([second_layer_norm, 0.0])
        with tf.GradientTape() as tape:
            value = dg.LipschitzPenalty().of(model)
        assert float(value) == pytest.approx(expected, abs=1e-6)
        assert np.abs(tape.gradient(value, [layer.e.value for layer in model.layers])).max() <= 2


@pytest.mark.parametrize("penalty", [dg.DOptimalDecay(), dg.DivergenceDecay(), dg.Orthonormality()])
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_penalty_gradients_are_bounded(penalty, value):
    assert np.abs(compute_gradients(penalty, np.full(16, value))[0]).max() < 1000


def test_constraints_project_to_expected_values():
    singular_values = tf.constant([2.0, 0.5, -1.0])
    np.testing.assert_allclose(dg.UnitSpectrum()(singular_values), [1, 1, 1])
    np.testing.assert_allclose(dg.NormalizedSpectrum()(singular_values), [1, 0.25, 1e-4])
    np.testing.assert_allclose(dg.ClippedSpectrum()(singular_values), [1, 0.5, 1e-4])
    np.testing.assert_allclose(dg.WeightClipping(0.75)(singular_values), [0.75, 0.5, -0.75])


def test_colour_layer_scales_luminance_and_chrominance_separately():
    layer = ColourConv2D(3, 1, use_bias=False)
    layer.build((None, 1, 1, 2))
    layer.set_weights([np.float32([[[[4, 4, 4], [1, 0, -1]]]])])
    pixels = layer(np.eye(2, dtype="float32").reshape(2, 1, 1, 2))
    np.testing.assert_allclose(np.squeeze(pixels), [[1, 1, 1], [0.06, 0, -0.06]], atol=1e-6)
