"""Measures whether a conditional model's samples help to train a classifier."""

import dataclasses

import keras
import numpy as np
from tqdm import tqdm

from tf_discgan.data.arrays import convert_to_float, convert_to_uint8
from tf_discgan.data.augmentation import augment_images
from tf_discgan.data.labels import Labelled, validate_labels
from tf_discgan.data.loading import Source, conform_images, read_labelled_images
from tf_discgan.data.validation import ValueRange
from tf_discgan.evaluation.memorization import draw_uint8_samples
from tf_discgan.metrics.accuracy import ClassifierTrainer, predict_classes
from tf_discgan.metrics.intervals import Estimate, compute_margin, create_estimate
from tf_discgan.models.base import GenerativeModel
from tf_discgan.saving.loading import is_model_source, load_model
from tf_discgan.utils.arguments import check_integer

CONDITIONS = ("real", "synthetic", "real_and_synthetic", "real_augmented")
_MAX_CLASSIFIER_SIDE = 32
_MIN_CLASS_SIZE, _MAX_ADDED_COUNT = 500, 50_000


@dataclasses.dataclass(frozen=True)
class Utility:
    """The result of `measure_utility`. Each `Estimate` is a mean over seeds, with its interval.

    The keys are the training conditions: "real", "synthetic", "real_and_synthetic" and
    "real_augmented".

    Attributes:
        accuracy: By condition, the accuracy on the test data.
        recall: By condition and class name, the fraction of that class's test images that are
            classified correctly.
        gain: The accuracy of "real_and_synthetic" minus that of "real_augmented".
    """

    accuracy: dict[str, Estimate]
    recall: dict[str, dict[str, Estimate]]
    gain: Estimate

    def __str__(self) -> str:
        lines = []
        for condition, accuracy in self.accuracy.items():
            name, recall = min(self.recall[condition].items(), key=lambda item: item[1].value)
            lines.append(f"{condition:<20}accuracy {accuracy}; lowest recall {recall}, {name!r}")
        return "\n".join([*lines, f"gain over augmentation {self.gain}"])


def _summarize_seeds(values: np.ndarray, minimum: float = 0.0) -> Estimate:
    return create_estimate(float(values.mean()), compute_margin(values), minimum, 1.0)


def _resample_classes(data: Labelled, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws one image of `data` for each of `labels`, all of which `data` must have."""
    indices = np.empty(len(labels), int)
    for label in np.unique(labels):
        mask = labels == label
        indices[mask] = np.resize(rng.permutation(np.flatnonzero(data.labels == label)), mask.sum())
    return data.images[indices]


def _augment(images: np.ndarray, seed: int) -> np.ndarray:
    """Shifts each image by up to 1/8 of a side."""
    chunks = enumerate(np.array_split(images, 1 + len(images) // 1024))
    shifted = (augment_images(convert_to_float(x), 1000 * seed + index) for index, x in chunks)
    return np.concatenate([convert_to_uint8(keras.ops.convert_to_numpy(x)) for x in shifted])


def _reduce_size(images: np.ndarray) -> np.ndarray:
    scale = min(1.0, _MAX_CLASSIFIER_SIDE / max(images.shape[1:3]))
    size = tuple(max(1, round(side * scale)) for side in images.shape[1:3])
    return conform_images(images, size, images.shape[3])


def _open_generator(
    model: keras.Model | Source, value_range: ValueRange | None
) -> GenerativeModel | Labelled:
    if not is_model_source(model):
        return read_labelled_images(model, value_range=value_range)
    generator = load_model(model, compile=False)
    if not generator.class_names:
        raise ValueError(
            "`model` must be class-conditional. Train it with `classes=` or --labels. "
            "Received: a model without classes"
        )
    return generator


def measure_utility(
    model: keras.Model | Source,
    training_data: Source,
    test_data: Source,
    seed_count: int = 3,
    step_count: int = 1000,
    value_range: ValueRange | None = None,
) -> Utility:
    """Trains a small classifier on real data, on samples, on both, and on augmented real data.

    Samples and augmented images fill every class to the same size, so those two conditions differ
    only in the source of the added images. The classifier works at 32 px or less.

    Args:
        model: A conditional model, as `load_model` accepts, or labelled samples.
        training_data: The real training images, as `read_labelled_images` accepts.
        test_data: Labelled real images that neither the model nor the classifier is trained on.
        seed_count: The number of classifiers per condition, at least 2.
        step_count: The training steps of each classifier, with 64 images per step.
        value_range: The (minimum, maximum) pixel values of images that are not uint8.

    Returns:
        A `Utility` with the accuracy and each class's recall under every condition.

    Example:
        data = np.zeros((20, 8, 8, 1), "uint8"), np.arange(20) % 2
        print(dg.measure_utility(data, data, data, seed_count=2, step_count=5))
    """
    check_integer("seed_count", seed_count, minimum=2, maximum=100)
    check_integer("step_count", step_count)
    source = _open_generator(model, value_range)
    shape = source.images.shape[1:] if isinstance(source, Labelled) else source.example_shape
    class_names = list(source.class_names)

    def read_data(data: Source) -> Labelled:
        images, labels, names = read_labelled_images(data, shape[:2], shape[2], None, value_range)
        labels = validate_labels(labels, class_names, len(images), names)
        return Labelled(_reduce_size(images), labels, class_names)

    real, test = read_data(training_data), read_data(test_data)
    class_sizes = np.bincount(real.labels, minlength=len(class_names))
    filled_size = class_sizes.max() + max(int(class_sizes.max()), _MIN_CLASS_SIZE)
    added_sizes = (filled_size - class_sizes) * (class_sizes > 0)
    added_sizes = np.ceil(added_sizes * min(1, _MAX_ADDED_COUNT / added_sizes.sum())).astype(int)
    added_labels = np.repeat(np.arange(len(class_names)), added_sizes)
    stored_samples = read_data(source) if isinstance(source, Labelled) else None
    trainer = ClassifierTrainer(real, step_count)
    is_correct = np.empty((len(CONDITIONS), seed_count, len(test.labels)), bool)
    progress = tqdm(total=is_correct[..., 0].size, desc="classifiers", leave=False, disable=None)
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        if stored_samples is None:
            names = np.array(class_names)[added_labels]
            samples = _reduce_size(draw_uint8_samples(source, len(names), seed, names))  # type: ignore[arg-type]
        else:
            samples = _resample_classes(stored_samples, added_labels, rng)
        augmented = _augment(_resample_classes(real, added_labels, rng), seed)
        all_labels = np.concatenate([real.labels, added_labels])
        training_sets = [
            (real.images, real.labels),
            (samples, added_labels),
            (np.concatenate([real.images, samples]), all_labels),
            (np.concatenate([real.images, augmented]), all_labels),
        ]
        for index, (images, labels) in enumerate(training_sets):
            classifier = trainer.train(images, labels, seed)
            is_correct[index, seed] = predict_classes(classifier, test.images) == test.labels
            progress.update()
    progress.close()
    accuracies = is_correct.mean(axis=2)
    recall = {
        condition: {
            class_names[label]: _summarize_seeds(results[:, test.labels == label].mean(axis=1))
            for label in np.unique(test.labels)
        }
        for condition, results in zip(CONDITIONS, is_correct, strict=True)
    }
    accuracy = dict(zip(CONDITIONS, map(_summarize_seeds, accuracies), strict=True))
    return Utility(accuracy, recall, _summarize_seeds(accuracies[2] - accuracies[3], minimum=-1.0))
