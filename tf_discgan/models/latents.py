"""Operations on a model's latent space."""

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from tf_discgan.data import arrays
from tf_discgan.data.loading import Source, read_examples
from tf_discgan.data.validation import ValueRange
from tf_discgan.models.projection import project_examples
from tf_discgan.models.sampling import SamplingModel
from tf_discgan.utils.arguments import check_integer

MAX_PROJECTED_COUNT = 10_000


def interpolate_spherically(
    start: np.ndarray, end: np.ndarray, fractions: np.ndarray
) -> np.ndarray:
    """Unlike a straight line, the path keeps the norm that normal latents have."""
    norms = np.linalg.norm([start, end], axis=1).astype(np.float64)
    cosine = start.astype(np.float64) @ end / max(norms.prod(), 1e-30)
    angle, weights = np.arccos(np.clip(cosine, -1, 1)), np.stack([1 - fractions, fractions], axis=1)
    if norms.min() > 0 and np.sin(angle) > 1e-3:  # Otherwise the two define no unique arc.
        weights = np.sin(weights * angle) / np.sin(angle) / norms * (weights @ norms)[:, None]
    return (weights @ np.stack([start, end])).astype(np.float32)


class LatentModel(SamplingModel):
    """Adds `generate`, `interpolate`, `sample_variations` and `project`."""

    def _validate_latents(self, latents: ArrayLike, name: str, rank: int) -> np.ndarray:
        values = np.asarray(latents, np.float32)
        if values.ndim != rank or values.shape[-1] != self.latent_dim or not values.size:
            expected = f"(count, {self.latent_dim})" if rank == 2 else f"({self.latent_dim},)"
            raise ValueError(
                f"`{name}` must have the shape {expected}. Received: {name}.shape={values.shape}"
            )
        if not np.isfinite(values).all():
            raise ValueError(f"`{name}` contains NaN or infinite values.")
        return values

    def _require_class_weights(self, labels: ArrayLike | None, count: int) -> np.ndarray | None:
        if self.class_names and labels is None:
            raise ValueError(
                "This model is conditional, so it requires `labels`, such as "
                f"{self.class_names[0]!r}. Received: labels=None"
            )
        return self.resolve_class_weights(labels, count, 0)

    def generate(self, latents: ArrayLike, labels: ArrayLike | None = None) -> np.ndarray:
        """Generates the examples of given latents.

        Args:
            latents: An array of shape (count, latent_dim), such as from `sample_latents`.
            labels: Required for a conditional model: one class or `count` classes, by name or
                index, or `count` rows of class weights.

        Returns:
            A float32 array of shape (count, *example_shape). Images are in [-1, 1].

        Example:
            model = dg.Sampler(dg.networks.mlp_generator(2))
            examples = model.generate(model.sample_latents(8, seed=0))
        """
        latents = self._validate_latents(latents, "latents", rank=2)
        return self.collect_examples(latents, self._require_class_weights(labels, len(latents)))

    def interpolate(
        self,
        start: ArrayLike,
        end: ArrayLike,
        frame_count: int = 60,
        labels: ArrayLike | None = None,
    ) -> np.ndarray:
        """Generates examples along the spherical path between two latent vectors.

        Args:
            start: The first latent vector, of shape (latent_dim,).
            end: The last latent vector.
            frame_count: The number of examples, including both end points.
            labels: Required for a conditional model: one class, or the first and the last.

        Returns:
            A float32 array of shape (frame_count, *example_shape).

        Example:
            model = dg.Sampler(dg.networks.mlp_generator(2, classes=2), ["cat", "dog"])
            frames = model.interpolate(*model.sample_latents(2, seed=0), labels=["cat", "dog"])
        """
        self.check_continuous_latents("interpolate")
        start, end = (
            self._validate_latents(start, "start", 1),
            self._validate_latents(end, "end", 1),
        )
        check_integer("frame_count", frame_count, minimum=2)
        fractions = np.linspace(0, 1, self.check_stored_count(frame_count))
        if (weights := self._require_class_weights(labels, 2)) is not None:
            weights = weights[0] + fractions[:, None].astype(np.float32) * (weights[1] - weights[0])
        return self.generate(interpolate_spherically(start, end, fractions), weights)

    def sample_variations(
        self,
        latent: ArrayLike,
        count: int = 16,
        strength: float = 0.3,
        seed: int | None = None,
        labels: ArrayLike | None = None,
    ) -> np.ndarray:
        """Generates examples near that of one latent vector.

        Args:
            latent: A vector of shape (latent_dim,).
            count: The number of examples.
            strength: From 0, which repeats the example, to 1, which gives unrelated samples.
            seed: A non-negative integer. `None` selects a random seed.
            labels: Required for a conditional model: one class or `count` classes.

        Returns:
            A float32 array of shape (count, *example_shape).

        Example:
            model = dg.Sampler(dg.networks.mlp_generator(2))
            examples = model.sample_variations(model.sample_latents(1, seed=0)[0], seed=1)
        """
        self.check_continuous_latents("sample_variations")
        latent = self._validate_latents(latent, "latent", rank=1)
        if not 0 <= strength <= 1:
            raise ValueError(f"`strength` must be in [0, 1]. Received: strength={strength}")
        # The latents of `sample_latents` with the same seed may include `latent` itself.
        rng = np.random.default_rng(
            seed if seed is None else check_integer("seed", seed, minimum=0)
        )
        noise = rng.standard_normal((self.check_stored_count(count), self.latent_dim), np.float32)
        return self.generate((1 - strength**2) ** 0.5 * latent + strength * noise, labels)

    def project(
        self,
        images: Source,
        labels: ArrayLike | None = None,
        perceptual: bool = True,
        value_range: ValueRange | None = None,
    ) -> np.ndarray:
        """Finds the latents whose examples are closest to `images`.

        Args:
            images: Up to 10,000 images, as an array or a source of `load_images`. They are
                converted to the model's shape.
            labels: Required for a conditional model: one class, or one for each image.
            perceptual: Whether an image that cannot be reconstructed to 30 dB is then matched
                under a pretrained network too, which is downloaded on first use.
            value_range: The values of black and white for images that are neither uint8 nor in
                [-1, 1].

        Returns:
            A float32 array of shape (count, latent_dim), for `generate`.

        Example:
            model = dg.Sampler(dg.networks.mlp_generator(2))
            latents = model.project(model.sample(4, seed=0))
        """
        self.check_continuous_latents("project")
        targets = read_examples(images, self.example_shape, value_range=value_range)
        if len(targets) > MAX_PROJECTED_COUNT:
            raise ValueError(
                f"`images` must contain at most {MAX_PROJECTED_COUNT:,} images. "
                f"Received: len(images)={len(targets)}"
            )
        weights = self._require_class_weights(labels, len(targets))
        self.prepare_to_sample()
        targets = ops.convert_to_numpy(arrays.convert_to_float(np.asarray(targets)))
        return project_examples(self, targets, weights, perceptual)
