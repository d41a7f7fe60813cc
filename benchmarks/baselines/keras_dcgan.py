"""A standard DCGAN, as in the Keras guide "Customizing what happens in fit()"."""

import functools
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from benchmarks.baselines.timed_trial import TimedTrial

_LATENT_DIM = 128


class DCGAN(keras.Model):
    """The defaults are the guide's. `flatten` is the head of Keras's later DCGAN example."""

    # The parameter names are keys in best_settings.json and in cached result filenames.
    def __init__(
        self,
        shape: tuple[int, ...],
        width: int = 64,
        rate: float = 3e-4,
        beta_1: float = 0.9,
        critic_steps: int = 1,
        batch: int = 64,
        flatten: bool = False,
    ) -> None:
        super().__init__()
        self.discriminator_steps, self.batch_size = critic_steps, batch
        initial_shape = (shape[0] // 4, shape[1] // 4, 2 * width)
        x = latents = keras.Input((_LATENT_DIM,))
        x = layers.Dense(int(np.prod(initial_shape)), "leaky_relu")(x)
        x = layers.Reshape(initial_shape)(x)
        for _ in range(2):
            x = layers.Conv2DTranspose(2 * width, 4, 2, "same", activation="leaky_relu")(x)
        x = layers.Conv2D(shape[2], 7, padding="same", activation="sigmoid")(x)
        self.generator = keras.Model(latents, x)
        x = images = keras.Input(shape)
        for filters in (width, 2 * width):
            x = layers.Conv2D(filters, 3, 2, "same", activation="leaky_relu")(x)
        x = layers.Flatten()(x) if flatten else layers.GlobalMaxPooling2D()(x)
        self.discriminator = keras.Model(images, layers.Dense(1)(x))
        self.optimizers = [keras.optimizers.Adam(rate, beta_1) for _ in range(2)]
        self.built = True
        self.compile()

    def _generate_batch(self) -> tf.Tensor:
        return self.generator(tf.random.normal((self.batch_size, _LATENT_DIM)))

    def _apply_gradient_step(
        self,
        network: keras.Model,
        optimizer: keras.optimizers.Optimizer,
        get_images: Callable[[], tf.Tensor],
        targets: tf.Tensor,
    ) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = self.discriminator(get_images())
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits))
        optimizer.apply(tape.gradient(loss, network.trainable_weights), network.trainable_weights)
        return loss

    def train_step(self, pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        for real in tf.split(tf.cast(pixels, "float32") / 255, self.discriminator_steps):
            images = tf.concat([self._generate_batch(), real], 0)
            targets = tf.repeat([[1.0], [0.0]], self.batch_size, 0)
            noisy_targets = targets + tf.random.uniform(targets.shape, 0, 0.05)
            get_images = functools.partial(tf.convert_to_tensor, images)
            self._apply_gradient_step(
                self.discriminator, self.optimizers[0], get_images, noisy_targets
            )
        real_targets = tf.zeros((self.batch_size, 1))
        loss = self._apply_gradient_step(
            self.generator, self.optimizers[1], self._generate_batch, real_targets
        )
        return {"loss": loss}

    def sample(self, count: int) -> np.ndarray:
        batches = [self._generate_batch() for _ in range(0, count, self.batch_size)]
        return 2 * np.concatenate(batches)[:count] - 1


if __name__ == "__main__":
    trial = TimedTrial()
    keras.utils.set_random_seed(trial.seed)
    gan = DCGAN(trial.images.shape[1:], **trial.settings)

    def record_step(batch: int, logs: dict[str, float]) -> None:
        gan.stop_training = not trial.record_step(gan.sample)

    pipeline = tf.data.Dataset.from_tensor_slices(trial.images).shuffle(len(trial.images)).repeat()
    images_per_step = gan.batch_size * gan.discriminator_steps
    gan.fit(
        pipeline.batch(images_per_step, drop_remainder=True).prefetch(2),
        steps_per_epoch=10**7,
        shuffle=False,
        callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=record_step)],
        verbose=0,
    )
