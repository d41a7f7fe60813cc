"""Domain adaptation: a GAN whose generator embeds target examples instead of noise."""

import keras
from keras import ops

from tf_discgan import networks
from tf_discgan.data import arrays
from tf_discgan.data.loading import Source, read_examples
from tf_discgan.data.validation import ValueRange
from tf_discgan.losses.discrepancy import DiscrepancyLoss
from tf_discgan.models.gan import GAN
from tf_discgan.networks.adapters import copy_network
from tf_discgan.utils.seeds import sample_rows, seed_initializers

_ENCODER_BATCH_SIZE = 256


def adapt(
    encoder: keras.Model,
    source: Source,
    target: Source,
    steps: int = 1000,
    learning_rate: float = 1e-4,
    seed: int = 0,
    value_range: ValueRange | None = None,
) -> keras.Model:
    """Adapts an encoder to a target domain, without labels.

    A classifier trained on `encoder(source)` then applies to the adapted features of `target`.

    Args:
        encoder: A Sequential or Functional model that maps examples (images in [-1, 1]) to
            vectors. It is not modified.
        source: The source domain's examples: an array, a tf.data pipeline or a source of
            `load_images`.
        target: The target domain's examples, in any of the same formats.
        steps: The number of training steps.
        learning_rate: The learning rate of the adapted encoder's Adam optimizer.
        seed: The seed for the discriminator's initial weights and for training.
        value_range: The (minimum, maximum) pixel values of images that are neither uint8 nor in
            [-1, 1].

    Returns:
        A copy of `encoder` whose features of `target` are distributed like `encoder(source)`.

    Example:
        source, target = np.random.default_rng(0).normal(size=(2, 500, 2))
        encoder = keras.Sequential([keras.Input((2,)), keras.layers.Dense(4)])
        adapted_encoder = dg.adapt(encoder, source, target + 1.0, steps=10)
    """
    if len(getattr(encoder, "inputs", None) or []) != 1 or len(encoder.outputs[0].shape) != 2:
        raise ValueError(
            "`encoder` must be a built Sequential or Functional model with one input and an output "
            f"of shape (batch_size, feature_count). Received: encoder={encoder}"
        )
    source_examples, target_examples = (
        read_examples(x, encoder.inputs[0].shape[1:], None, value_range) for x in (source, target)
    )
    source_batches = (
        arrays.convert_to_float(source_examples[start : start + _ENCODER_BATCH_SIZE])
        for start in range(0, len(source_examples), _ENCODER_BATCH_SIZE)
    )
    features = ops.concatenate([encoder(batch, training=False) for batch in source_batches])
    # One scale for all features makes the learning rates independent of the encoder's scale.
    mean = ops.mean(features, axis=0)
    scale = 1.0 / ops.maximum(ops.std(features - mean), 1e-12)
    target_tensor = ops.convert_to_tensor(target_examples)
    adapted_encoder = copy_network(encoder, encoder.weights)
    adapted_encoder.trainable = True
    latents = keras.Input((1,))
    examples = keras.layers.Lambda(
        lambda noise: arrays.convert_to_float(sample_rows(target_tensor, noise[:, 0])),
        output_shape=target_examples.shape[1:],
    )(latents)
    generator = keras.Model(latents, (adapted_encoder(examples) - mean) * scale)
    with seed_initializers(seed):
        discriminator = networks.mlp_discriminator(features.shape[1], outputs=16, width=256)
    gan = GAN(generator, discriminator, DiscrepancyLoss("nuclear"), seed=seed)
    gan.compile(keras.optimizers.Adam(learning_rate, 0.0, 0.99))
    gan.fit(ops.convert_to_numpy((features - mean) * scale), steps_per_epoch=steps, verbose=0)
    gan.prepare_to_sample()
    return copy_network(encoder, [average for _, average in gan.average.pair_weights(generator)])
