"""Samples an export with only TensorFlow, and then a .keras file without custom objects."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

directory = Path(sys.argv[1])
served = tf.saved_model.load(directory / "served")
outputs = {
    "exported": served.sample(7, 3),
    "exported_again": served.sample(7, 3),
    "other_seed": served.sample(7, 4),
}
assert "tf_discgan" not in sys.modules

import keras  # noqa: E402

import tf_discgan  # noqa: E402, F401

gan = keras.saving.load_model(directory / "gan.keras")
outputs |= {"loaded": gan.sample(7, seed=3), "served": served.serve(gan.draw_latents(7, 3))}
gan.fit(np.zeros((16, 6, 6), np.uint8), verbose=0)
np.savez(directory / "outputs.npz", step=int(gan.step), **outputs)
