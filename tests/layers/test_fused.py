"""The fused layers against the built-in Keras layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_discgan.layers import fused


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((4, 3, 3, 3), {"axis": 1}),
        ((4, 3), {}),
        ((4, 2, 2, 3), {"synchronized": True}),
        ((4, 2, 2, 3), {"dtype": "mixed_bfloat16"}),
        ((4, 2, 2, 3), {"dtype": "mixed_float16"}),
    ],
)
def test_fused_batch_norm_supports_the_keras_arguments(shape, settings, mirrored_strategy):
    data = np.random.default_rng(0).normal(1, 2, (2, *shape)).astype(np.float32)
    shards = mirrored_strategy.experimental_distribute_values_from_function(
        lambda replica: tf.constant(data[replica.replica_id_in_sync_group])
    )
    results = []
    for layer_class in (keras.layers.BatchNormalization, fused.BatchNormalization):
        with mirrored_strategy.scope():
            layer = layer_class(momentum=0.5, **settings)
            layer.build(shape)
        output = mirrored_strategy.run(layer, (shards,), {"training": True}).values[0]
        assert output.dtype == layer.compute_dtype
        results.append([np.float32(output), *layer.get_weights()])
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-2 if "dtype" in settings else 1e-5)


@pytest.mark.parametrize("affine", [True, False])
def test_fused_batch_norm_equals_the_keras_layer(affine):
    rng = np.random.default_rng(0)
    x, output_gradient = (tf.constant(rng.normal(1, 2, (3, 2, 5, 4)), tf.float32) for _ in range(2))
    weights, results = list(rng.uniform(0.5, 2, (4 if affine else 2, 4))), []
    for layer_class in (keras.layers.BatchNormalization, fused.BatchNormalization):
        layer = layer_class(momentum=0.6, center=affine, scale=affine)
        layer.build(x.shape)
        layer.set_weights(weights)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        gradients = tape.gradient(y, [x, *layer.trainable_weights], output_gradient)
        results.append([y, *gradients, layer(x), *layer.get_weights()])
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5)


@pytest.mark.parametrize("cropping", [((0, 1), (0, 0)), ((1, 2), (2, 1))])
def test_fused_cropping_equals_the_keras_layer(cropping):
    x, results = tf.constant(np.random.default_rng(0).normal(size=(2, 6, 5, 3)), tf.float32), []
    for layer_class in (keras.layers.Cropping2D, fused.Cropping2D):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer_class(cropping)(x) ** 2
        results.append([y, tape.gradient(y, x)])
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_array_equal(actual, expected)
