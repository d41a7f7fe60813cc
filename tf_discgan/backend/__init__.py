"""Backend-specific code for TensorFlow and JAX: devices, compilation, gradients and replicas."""

from typing import TYPE_CHECKING

from tf_discgan.backend import environment  # isort: skip  (It must import Keras first.)

import keras

if TYPE_CHECKING or keras.config.backend() == "tensorflow":
    from tf_discgan.backend import tensorflow as backend
elif keras.config.backend() == "jax":
    from tf_discgan.backend import jax as backend
else:
    raise ImportError(
        "tf_discgan requires KERAS_BACKEND=tensorflow or KERAS_BACKEND=jax. "
        f"Received: KERAS_BACKEND={keras.config.backend()}"
    )
