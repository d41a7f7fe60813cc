"""AdaGAN (Tolstikhin et al., 2017): each GAN trains on data that the mixture underrepresents."""

from collections.abc import Callable

import keras
import numpy as np

from tf_discgan.data import arrays
from tf_discgan.data.loading import Source, read_examples
from tf_discgan.data.validation import SIGNED_RANGE, ValueRange
from tf_discgan.ensemble.edgan import EDGAN
from tf_discgan.ensemble.members import Member
from tf_discgan.evaluation.registry import get_embedding
from tf_discgan.models.gan import GAN
from tf_discgan.networks import mlp_discriminator
from tf_discgan.utils.arguments import check_integer
from tf_discgan.utils.seeds import seed_initializers

_CLASSIFIER_SAMPLE_COUNT = 25_600


def compute_example_weights(density_ratios: np.ndarray, beta: float) -> np.ndarray:
    """Normalises max(0, lambda - (1 - beta) h), where lambda makes the mean of those terms beta."""
    # `density_ratios` is h: the mixture's density divided by the data's, at each real example.
    scaled_ratios = (1 - beta) * density_ratios
    sorted_ratios, count = np.sort(scaled_ratios), len(scaled_ratios)
    lambdas = (beta * count + np.cumsum(sorted_ratios)) / np.arange(1, count + 1)
    weights = np.maximum(0, lambdas[lambdas > sorted_ratios][-1] - scaled_ratios)
    return weights / weights.sum()


class _DensityRatioEstimator:
    """Trains a classifier D of real against generated features, and estimates h = (1 - D) / D."""

    def __init__(self, real_features: np.ndarray, rng: np.random.Generator) -> None:
        self._mean, self._std = real_features.mean(axis=0), real_features.std(axis=0) + 1e-12
        self._real_features, self._rng = (real_features - self._mean) / self._std, rng
        with seed_initializers(int(rng.integers(2**31))):
            self._model = mlp_discriminator(real_features.shape[1], control="none")
        loss = keras.losses.BinaryCrossentropy(from_logits=True)
        self._model.compile(keras.optimizers.Adam(1e-2), loss, steps_per_execution=50)

    def estimate_ratios(self, generated_features: np.ndarray) -> np.ndarray:
        real = self._rng.choice(self._real_features, len(generated_features))
        pairs = np.stack([real, (generated_features - self._mean) / self._std], axis=1)
        inputs, targets = pairs.reshape(-1, real.shape[1]), np.tile([1.0, 0.0], len(pairs))
        self._model.fit(inputs, targets, batch_size=256, epochs=2, verbose=0, shuffle=False)
        logits = keras.ops.convert_to_numpy(self._model(self._real_features))[:, 0]
        return np.exp(-np.clip(logits.astype(np.float64), -30, 30))


def adagan(
    make_gan: Callable[[int], GAN],
    data: Source,
    rounds: int = 10,
    steps: int = 2000,
    seed: int = 0,
    value_range: ValueRange | None = None,
) -> EDGAN:
    """Trains a mixture of GANs by boosting. Each round resamples `data` by density ratio.

    Round t is added with the weight 1 / t, so the final weights are equal.

    Args:
        make_gan: Maps a seed to a new `GAN`. It is called once per round.
        data: An array, a tf.data pipeline or a source of `load_images`.
        rounds: The number of GANs to train.
        steps: The number of training steps per round.
        seed: The seed for resampling, and for the seeds passed to `make_gan`.
        value_range: The (minimum, maximum) pixel values of images that are neither uint8 nor in
            [-1, 1].

    Returns:
        An `EDGAN` with uniform weights. Its `fit` solves for EDGAN's weights over the same members.

    Example:
        def make_gan(seed):
            return dg.GAN(dg.networks.mlp_generator(2), dg.networks.mlp_discriminator(2), seed=seed)

        data = np.random.default_rng(0).normal(size=(500, 2))
        mixture = dg.adagan(make_gan, data, rounds=2, steps=10)
    """
    rng = np.random.default_rng(seed)
    gan = make_gan(int(rng.integers(2**30)))
    examples = read_examples(data, gan.example_shape, value_range=value_range)
    is_image = arrays.is_image(gan.example_shape)
    embedding = get_embedding("random_conv" if is_image else "identity", examples)
    estimator = _DensityRatioEstimator(embedding(examples, SIGNED_RANGE), rng)
    members: list[Member] = []
    indices = np.arange(len(examples))
    for round_number in range(1, check_integer("rounds", rounds) + 1):
        if members:
            samples = EDGAN(members, objective="spectral").sample(
                _CLASSIFIER_SAMPLE_COUNT, int(rng.integers(2**30))
            )
            features = embedding(samples.clip(-1, 1) if is_image else samples, SIGNED_RANGE)
            weights = compute_example_weights(estimator.estimate_ratios(features), 1 / round_number)
            indices = rng.choice(len(examples), len(examples), p=weights)
            # Reuse the first GAN, since compiling a step takes as long as training a round.
            round_seed = int(rng.integers(2**30))
            gan.restart_from(make_gan(round_seed), round_seed)
        gan.fit(examples[indices], steps_per_epoch=steps, verbose=0, value_range=SIGNED_RANGE)
        members.append(Member(gan, label=f"round {round_number}"))
    return EDGAN(members, seed=seed, objective="spectral")
