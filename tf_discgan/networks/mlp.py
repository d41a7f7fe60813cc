"""Fully connected networks, for vectors."""

import keras

from tf_discgan.networks import conditioning
from tf_discgan.networks.controls import Control, get_control


def mlp_generator(
    dimensions: int, latent_dim: int = 16, width: int = 64, depth: int = 2, classes: int = 0
) -> keras.Model:
    """Builds a fully connected generator of vectors.

    Args:
        dimensions: Size of a generated vector.
        latent_dim: Size of a latent vector.
        width: Number of units in each hidden layer.
        depth: Number of hidden layers.
        classes: Number of classes, or 0 for an unconditional network.

    Returns:
        A `keras.Model` from latents, or `[latents, one_hot_labels]` if `classes` is set, to
        unbounded vectors.

    Example:

    >>> dg.networks.mlp_generator(2).output_shape
    (None, 2)
    """
    latents, labels = conditioning.create_inputs((latent_dim,), classes)
    x = conditioning.concatenate_labels(latents, labels)
    for _ in range(depth):
        x = keras.layers.Dense(width, activation="relu")(x)
    return conditioning.create_model(
        latents, labels, keras.layers.Dense(dimensions)(x), "generator"
    )


def mlp_discriminator(
    dimensions: int,
    outputs: int = 1,
    width: int = 64,
    depth: int = 2,
    control: str | Control = "power_iteration",
    classes: int = 0,
) -> keras.Model:
    """Builds a fully connected discriminator of vectors.

    Args:
        dimensions: Size of an input vector.
        outputs: 1 for a score, or the size of a discrepancy embedding.
        width: Number of units in each hidden layer.
        depth: Number of hidden layers.
        control: The name of a spectrum control, or a `Control`.
        classes: Number of classes, or 0 for an unconditional network.

    Returns:
        A `keras.Model` from vectors, or `[vectors, one_hot_labels]` if `classes` is set, to a
        tensor of shape `(batch_size, outputs)`.

    Example:

    >>> dg.networks.mlp_discriminator(2, outputs=8).output_shape
    (None, 8)
    """
    constructors = get_control(control)
    vectors, labels = conditioning.create_inputs((dimensions,), classes)
    x = vectors
    for _ in range(depth):
        x = constructors.dense(width, activation="leaky_relu")(x)
    x = conditioning.apply_projection_head(x, labels, outputs, constructors)
    return conditioning.create_model(vectors, labels, x, "discriminator")
