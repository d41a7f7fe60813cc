"""Each test fails if Keras or TensorFlow changes a private API that the project uses."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_discgan.backend import keras_compat
from tf_discgan.backend.keras_compat import enable_fused_adam
from tf_discgan.utils.seeds import StatelessSeed


@pytest.mark.parametrize(
    "settings", [{}, {"beta_1": 0.0, "weight_decay": 0.1, "clipnorm": 1.0}, {"amsgrad": True}]
)
def test_fused_adam_equals_keras_adam(settings):
    results = []
    for is_fused in (False, True):
        rng, weight = np.random.default_rng(0), keras.Variable(np.ones((3, 2), np.float32))
        adam = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.1, 9), **settings)
        adam.build([weight])
        if is_fused:
            enable_fused_adam(adam)
        for _ in range(5):
            adam.apply([tf.constant(rng.normal(size=(3, 2)), tf.float32)])
        adam.apply([tf.IndexedSlices(tf.ones((1, 2)), tf.constant([1]), tf.constant([3, 2]))])
        results.append([variable.numpy() for variable in [weight, *adam.variables]])
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def test_optimizer_apply_dispatches_to_fused_adam(monkeypatch):
    calls, weight, adam = [], keras.Variable([1.0]), keras.optimizers.Adam()
    monkeypatch.setattr(keras_compat, "_apply_fused_adam", lambda *arguments: calls.append(1))
    adam.build([weight])
    keras_compat.enable_fused_adam(adam)
    adam.apply([tf.ones(1)])
    assert (calls, weight.numpy().tolist()) == ([1], [1.0])


def build_nested_model():
    inner = keras.Sequential([keras.layers.Dense(2), keras.layers.Dropout(0.5)])
    inputs = keras.Input((2,))
    return keras.Model(inputs, keras.layers.Add()([inner(inner(inputs)), inputs])), inner


def test_flatten_layers_and_seed_states_list_nested_layers_once():
    model, inner = build_nested_model()
    layers = keras_compat.flatten_layers(model)
    assert all(layers.count(layer) == 1 for layer in [model, inner, *inner.layers])
    (state,) = keras_compat.list_seed_states(model)
    assert state is inner.layers[1].seed_generator.state


def test_get_producer_distinguishes_two_calls_of_one_layer():
    model, inner = build_nested_model()
    second_call = keras_compat.get_producer(keras_compat.get_producer(model.outputs[0]).inputs[0])
    first_call = keras_compat.get_producer(second_call.inputs[0])
    assert first_call.layer is second_call.layer is inner
    assert first_call.key != second_call.key
    assert first_call.inputs[0] is model.inputs[0]


def test_frozen_layers_still_need_the_inference_patch():
    model, inner = build_nested_model()
    inner.trainable, inputs = False, np.ones((50, 2))
    assert not np.allclose(model(inputs, training=True), model(inputs))
    with keras_compat.keep_frozen_layers_in_inference(model):
        np.testing.assert_array_equal(model(inputs, training=True), model(inputs))


def test_keras_still_calls_the_symbolic_build_hook():
    class InterruptingModel(keras_compat.PrebuiltModel):
        def _maybe_symbolic_build(self, *args, **kwargs):
            raise InterruptedError

    model = InterruptingModel()
    model.compile(loss="mse")
    with pytest.raises(InterruptedError):
        model.train_on_batch(np.ones((1, 1)), np.ones((1, 1)))


def test_backup_and_restore_sets_the_restored_epoch(tmp_path):
    model, callback = build_nested_model()[0], keras.callbacks.BackupAndRestore(tmp_path)
    model.compile("sgd")
    callback.set_model(model)
    assert keras_compat.get_restored_epoch(model) is None
    callback.on_epoch_end(2)
    callback.on_train_begin()
    assert keras_compat.get_restored_epoch(model) == 3


@pytest.mark.parametrize("safe_mode", [True, False])
def test_safe_mode_is_visible_in_from_config(safe_mode):
    class Probe:
        @classmethod
        def from_config(cls, config):
            return keras_compat.is_safe_mode_disabled()

    config = {"class_name": "Probe", "config": {}, "module": None, "registered_name": "Probe"}
    actual = keras.saving.deserialize_keras_object(config, {"Probe": Probe}, safe_mode=safe_mode)
    assert actual is not safe_mode
    assert not keras_compat.is_safe_mode_disabled()


def test_saving_uses_the_cached_skipset(tmp_path):
    model, get_skipset = build_nested_model()[0], keras_compat.saving_lib.get_attr_skipset
    model.save(tmp_path / "first.keras")
    before = get_skipset.cache_info()
    model.save(tmp_path / "second.keras")
    assert get_skipset.cache_info().misses == before.misses
    assert get_skipset.cache_info().hits > before.hits


def test_dataset_inputs_and_label_preservation_are_detected():
    source, offset = tf.data.Dataset.from_tensor_slices(([1.0], [0])), tf.constant(1.0)
    assert keras_compat.get_input_datasets(source) == []
    for dataset, expected in [
        (source.batch(1), True),
        (source.filter(lambda x, y: y > 0), True),
        (source.take_while(lambda x, y: y > 0), True),
        (source.map(lambda x, y: (x + offset, y)), True),
        (source.map(lambda x, y: (x, y + 1)), False),
        (tf.data.Dataset.zip((source,)), False),
    ]:
        assert keras_compat.get_input_datasets(dataset) == [source]
        assert keras_compat.preserves_last_component(dataset) == expected


def test_stateless_seed_replaces_a_seed_generators_state():
    def draw_noise(counter):
        return keras.random.normal((3,), seed=StatelessSeed(0, "test", counter)).numpy()

    np.testing.assert_array_equal(draw_noise(1), draw_noise(tf.constant(1)))
    assert not np.allclose(draw_noise(1), draw_noise(2))
