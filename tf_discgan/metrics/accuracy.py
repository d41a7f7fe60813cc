"""Downstream accuracy: a classifier trained on one labelled set and tested on another."""

import keras
import numpy as np

from tf_discgan.backend.types import Shape
from tf_discgan.data import arrays
from tf_discgan.data.batching import ArrayBatches
from tf_discgan.data.labels import Labelled
from tf_discgan.metrics.comparison import Comparison, MetricResult
from tf_discgan.training.loop import EpochRunner, run_training
from tf_discgan.utils.seeds import seed_initializers

_BATCH_SIZE = 64


def _build_classifier(examples: np.ndarray, class_count: int) -> keras.Model:
    layers = keras.layers
    shape: Shape = examples.shape[1:]
    if arrays.is_image(shape):
        body = [layers.Rescaling(1 / 127.5, -1)]
        resolution, filter_count = max(shape[:2]), 16
        while resolution > 4:
            body += [layers.Conv2D(filter_count, 3, padding="same", activation="relu")]
            body += [layers.MaxPooling2D(padding="same")]
            resolution, filter_count = -(-resolution // 2), min(2 * filter_count, 128)
    else:
        body = [layers.Normalization(mean=examples.mean(axis=0), variance=examples.var(axis=0))]
    head = [layers.Flatten(), layers.Dense(128, activation="relu"), layers.Dense(class_count)]
    return keras.Sequential([keras.Input(shape), *body, *head])


def _convert_to_inputs(examples: np.ndarray) -> np.ndarray:
    return arrays.convert_to_uint8(examples) if arrays.is_image(examples.shape[1:]) else examples


class ClassifierTrainer:
    """Trains small networks that map uint8 images or vectors to logits, with one compiled step."""

    def __init__(self, template: Labelled, step_count: int) -> None:
        examples, class_count = _convert_to_inputs(template.images), len(template.class_names)
        self._build_model = lambda: _build_classifier(examples, class_count)
        self._model, self._step_count = self._build_model(), step_count
        learning_rate = keras.optimizers.schedules.CosineDecay(3e-3, step_count)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        self._model.compile(keras.optimizers.Adam(learning_rate), loss)
        self._model.optimizer.build(self._model.trainable_variables)
        self._runner = EpochRunner(self._model, "train")

    def train(self, examples: np.ndarray, labels: np.ndarray, seed: int) -> keras.Model:
        """Reinitialises and trains the model, so the previous result becomes invalid."""
        with seed_initializers(seed):
            self._model.set_weights(self._build_model().get_weights())
        for variable in self._model.optimizer.variables:
            variable.assign(np.zeros(variable.shape, variable.dtype))
        columns = (_convert_to_inputs(examples), labels.astype(np.int32))
        batches = ArrayBatches(columns, _BATCH_SIZE, seed)
        run_training(self._model, self._runner, batches, self._step_count)
        return self._model


def train_classifier(training_set: Labelled, step_count: int = 2000, seed: int = 0) -> keras.Model:
    trainer = ClassifierTrainer(training_set, step_count)
    return trainer.train(training_set.images, training_set.labels, seed)


def predict_classes(classifier: keras.Model, examples: np.ndarray) -> np.ndarray:
    batch_indices = np.array_split(np.arange(len(examples)), -(-len(examples) // 256))
    logits = [
        classifier.predict_on_batch(_convert_to_inputs(examples[indices]))
        for indices in batch_indices
    ]
    return np.concatenate(logits).argmax(axis=1)


def compute_accuracy(
    training_set: Labelled, test_set: Labelled, step_count: int = 2000, seed: int = 0
) -> float:
    """`training_set` and `test_set` must use the same class indices."""
    classifier = train_classifier(training_set, step_count, seed)
    return float(np.mean(predict_classes(classifier, test_set.images) == test_set.labels))


def compute_metric(comparison: Comparison) -> MetricResult:
    if (pair := comparison.labelled_pair) is None:
        return MetricResult({}, {})
    accuracy = compute_accuracy(pair.generated, pair.real, seed=comparison.seed)
    note = "on the real data, of a small classifier trained on the samples only"
    return MetricResult({"accuracy": accuracy}, {"accuracy": note})
