"""Whether samples beat ordinary augmentation, with a few labelled flower photos per class.

`--data` is the Oxford 102 Flowers directory. The test images are those that `dgan_flowers_small`
was not trained on.
"""

import numpy as np

import tf_discgan as dg
import zoo
from benchmarks.common import parse_flags

_SIDE, _TEST_ROWS = 32, slice(4000, 6000)


def select_typical(samples: dg.Labelled, real: dg.Labelled, fraction: float) -> dg.Labelled:
    """Keeps the `fraction` of each class that a nearest-mean classifier is most certain of."""
    real_features, features = (dg.get_embedding("resnet18_96")(x.images) for x in (real, samples))
    class_indices = range(len(real.class_names))
    means = np.stack([real_features[real.labels == x].mean(axis=0) for x in class_indices])
    logits = features @ means.T - np.square(means).sum(axis=1) / 2
    margins = logits[np.arange(len(logits)), samples.labels] - np.sort(logits)[:, -2]
    thresholds = [np.quantile(margins[samples.labels == x], 1 - fraction) for x in class_indices]
    is_kept = margins >= np.array(thresholds)[samples.labels]
    return dg.Labelled(samples.images[is_kept], samples.labels[is_kept], samples.class_names)


def main() -> None:
    flags = parse_flags(__doc__, data=None, classes=10, shots=5, steps=600, classifier_steps=400)
    data = dg.read_labelled_images(flags.data, _SIDE, split="train+valid+test")
    order = np.random.default_rng(0).permutation(len(data.images))
    classes = np.sort(np.argsort(-np.bincount(data.labels), kind="stable")[: flags.classes])
    names = [data.class_names[x] for x in classes]

    def select_rows(rows: np.ndarray, count: int | None) -> dg.Labelled:
        rows = np.concatenate([rows[data.labels[rows] == x][:count] for x in classes])
        return dg.Labelled(data.images[rows], np.searchsorted(classes, data.labels[rows]), names)

    training, test = select_rows(order, flags.shots), select_rows(order[_TEST_ROWS], None)
    gan = zoo.dgan_flowers_small(pretrained=True)
    gan = gan.fine_tune(image_shape=(_SIDE, _SIDE, 3), class_names=names)
    gan.fit(training, steps_per_epoch=flags.steps, verbose=0)
    labels = np.arange(400 * flags.classes) % flags.classes
    images = dg.read_images(gan.sample(len(labels), 0, np.array(names)[labels]))
    samples = dg.Labelled(images, labels, names)
    print(f"{len(test.images)} test images")
    for title, source in [("All", samples), ("Filtered", select_typical(samples, training, 0.5))]:
        print(f"{title} samples:")
        print(dg.measure_utility(source, training, test, 3, flags.classifier_steps), flush=True)


if __name__ == "__main__":
    main()
