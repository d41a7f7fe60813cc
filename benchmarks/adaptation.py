"""Adapts a classifier of MNIST to the UCI handwritten digits (Alpaydin and Kaynak, 1998).

Requires scikit-learn, which bundles those 1,797 images. Their labels are used only for evaluation.
"""

import tf_discgan as dg  # isort: skip  (It must load before Keras, to turn oneDNN on.)

import keras
import numpy as np

from benchmarks.common import parse_flags, read_split
from tf_discgan.metrics.accuracy import train_classifier


def load_uci_digits() -> tuple[np.ndarray, np.ndarray]:
    """Loads the 8x8 pixel counts, resized to 20 px and padded to 28 px as in MNIST."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    resized_images = dg.read_images(digits.images / 8 - 1, size=20)
    return np.pad(resized_images, [(0, 0), (4, 4), (4, 4), (0, 0)]), digits.target


def main() -> None:
    source_data = read_split(parse_flags(__doc__, data=None).data, "train")
    target_images, target_labels = load_uci_digits()
    for seed in range(3):
        _, *body, head = train_classifier(source_data, seed=seed).layers
        encoder = keras.Sequential([keras.Input((28, 28, 1)), *body])
        adapted_encoder = dg.adapt(encoder, source_data.images, target_images[:1200], seed=seed)
        # The last 597 images are held out from the adaptation.
        for name, model in [("before", encoder), ("after", adapted_encoder)]:
            predictions = np.argmax(head(model(target_images[1200:] / 127.5 - 1)), axis=1)
            print(f"seed {seed} {name}: {np.mean(predictions == target_labels[1200:]):.1%}")


if __name__ == "__main__":
    main()
