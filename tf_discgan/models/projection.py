"""Searches for the latents whose examples are closest to given ones."""

import math
from collections.abc import Callable

import numpy as np
from keras import ops
from tqdm import tqdm

from tf_discgan.backbones.backbone import Backbone
from tf_discgan.backend import backend
from tf_discgan.backend.types import Tensor
from tf_discgan.data.arrays import is_image
from tf_discgan.models.sampling import SamplingModel
from tf_discgan.networks.adapters import pack_inputs
from tf_discgan.networks.backbone_heads import get_backbone_input_size

_CANDIDATE_COUNT, _PIXELS_PER_BATCH = 256, 2**14
# The loss has local minima, so each stage keeps fewer starting points and runs for more steps.
_STAGES = ((8, 50, 0.15), (2, 100, 0.15), (1, 150, 0.05))  # (starts, steps, learning rate)
_MAX_ATTEMPTS = 3
_PERCEPTUAL_STEPS, _PERCEPTUAL_RATE, _PERCEPTUAL_WEIGHT = 100, 0.05, 0.15
# 30 dB on [-1, 1]. An image with a larger error is not a sample of the model.
_MAX_SAMPLE_ERROR = 4e-3
# Latents far outside the normal distribution reconstruct better, but interpolate badly.
_MAX_NORM_FACTOR = 1.5

# Maps [latents, targets, labels], without labels if unconditional, to rows of gradient and loss.
type _GradientFunction = Callable[[list[np.ndarray]], Tensor]


def _compute_mean_squares(differences: Tensor) -> Tensor:
    return ops.mean(ops.square(differences), axis=tuple(range(1, len(differences.shape))))


def _compile_gradient(model: SamplingModel, backbone: Backbone | None) -> _GradientFunction:
    def compute_unit_maps(backbone: Backbone, images: Tensor) -> list[Tensor]:
        maps = backbone.call(images)["maps"]
        return [x * ops.rsqrt(ops.mean(ops.square(x), -1, keepdims=True) + 1e-6) for x in maps]

    def compute_gradient(model: SamplingModel, inputs: list[Tensor]) -> Tensor:
        latents, targets, labels = [*inputs, None][:3]

        def compute_loss(latents: Tensor) -> Tensor:
            examples = model.call(pack_inputs(latents, labels))
            loss = _compute_mean_squares(examples - targets)
            if backbone is not None:
                maps = (compute_unit_maps(backbone, x) for x in (examples, targets))
                errors = [_compute_mean_squares(x - y) for x, y in zip(*maps, strict=True)]
                loss += _PERCEPTUAL_WEIGHT * sum(errors) / len(errors)
            return loss

        gradient = backend.compute_input_gradient(compute_loss, latents)
        return ops.concatenate([gradient, compute_loss(latents)[:, None]], axis=1)

    return backend.compile_method(model, compute_gradient)


def _run_adam(
    compute_gradient: _GradientFunction,
    latents: np.ndarray,
    constants: list[np.ndarray],
    step_count: int,
    learning_rate: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's best latents and loss."""
    best_latents, best_losses = latents.copy(), np.full(len(latents), np.inf)
    momentum, variance = np.zeros_like(latents), np.zeros_like(latents[:, :1])
    max_norm = _MAX_NORM_FACTOR * latents.shape[1] ** 0.5 + 2
    for step in range(1, step_count + 1):
        outputs = np.asarray(compute_gradient([latents, *constants]))
        gradient, losses = outputs[:, :-1], outputs[:, -1]
        is_better = losses < best_losses
        best_latents[is_better], best_losses[is_better] = latents[is_better], losses[is_better]
        momentum += 0.1 * (gradient - momentum)
        variance += 0.1 * (np.square(gradient).mean(axis=1, keepdims=True) - variance)
        rate = learning_rate * min(1, 2 * (1 - step / step_count)) / math.sqrt(1 - 0.9**step)
        latents = latents - rate * momentum / np.sqrt(variance + 1e-30)
        latents *= max_norm / np.linalg.norm(latents, axis=1, keepdims=True).clip(max_norm)
    return best_latents, best_losses


def _run_stages(
    compute_gradient: _GradientFunction, starts: np.ndarray, constants: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """`starts` has several latent vectors per target. Returns the best of each, with its loss."""
    for start_count, step_count, learning_rate in _STAGES:
        repeated = [np.repeat(x, start_count, axis=0) for x in constants]
        rows = starts[:, :start_count].reshape(-1, starts.shape[2])
        rows, losses = _run_adam(compute_gradient, rows, repeated, step_count, learning_rate)
        order = np.argsort(losses.reshape(-1, start_count))[:, :, None]
        starts = np.take_along_axis(rows.reshape(len(order), start_count, -1), order, axis=1)
    return starts[:, 0], losses


def _select_starts(
    model: SamplingModel, targets: np.ndarray, labels: np.ndarray | None
) -> np.ndarray:
    """Returns, for each target, the random latents with the closest examples."""
    candidates = np.asarray(model.draw_latents(_CANDIDATE_COUNT, 2**31 - 3))
    starts = np.empty((len(targets), _MAX_ATTEMPTS * _STAGES[0][0], model.latent_dim), np.float32)
    groups = np.zeros((len(targets), 1)) if labels is None else labels
    for group in np.unique(groups, axis=0):
        group_labels = None if labels is None else np.tile(group, (len(candidates), 1))
        indices = np.flatnonzero((groups == group).all(axis=1))
        flat_targets, distances = targets[indices].reshape(len(indices), -1), []
        for examples in model.iterate_examples(candidates, group_labels):
            rows = examples.reshape(len(examples), -1)
            distances.append(np.square(rows).sum(axis=1) - 2 * flat_targets @ rows.T)
        starts[indices] = candidates[np.argsort(np.hstack(distances))[:, : starts.shape[1]]]
    return starts


def project_examples(
    model: SamplingModel, targets: np.ndarray, labels: np.ndarray | None, perceptual: bool
) -> np.ndarray:
    """`targets` are float32 at the model's shape, and `labels` are rows of class weights."""
    shape = model.example_shape
    perceptual = perceptual and is_image(shape) and shape[2] in (1, 3)
    pixel_gradient, perceptual_gradient = _compile_gradient(model, None), None
    batch_size = max(1, _PIXELS_PER_BATCH // math.prod(shape[:2]))
    results = []
    progress = tqdm(total=len(targets), desc="projecting", unit="image", disable=None)
    for start in range(0, len(targets), batch_size):
        constants = [x[start : start + batch_size] for x in (targets, labels) if x is not None]
        starts = _select_starts(model, constants[0], None if labels is None else constants[1])
        latents, losses = starts[:, 0].copy(), np.full(len(starts), np.inf)
        for attempt, attempt_starts in enumerate(np.split(starts, _MAX_ATTEMPTS, axis=1)):
            rows = np.flatnonzero(losses > _MAX_SAMPLE_ERROR)
            # If most of a batch fails, it consists of photos, which other starts would not help.
            if not len(rows) or (attempt and len(rows) > max(2, len(starts) // 2)):
                break
            found, found_losses = _run_stages(
                pixel_gradient, attempt_starts[rows], [x[rows] for x in constants]
            )
            is_better = found_losses < losses[rows]
            latents[rows[is_better]], losses[rows[is_better]] = (
                found[is_better],
                found_losses[is_better],
            )
        is_photo = losses > _MAX_SAMPLE_ERROR
        if perceptual and is_photo.any():
            backbone = Backbone("mobilenet_v2", 3, get_backbone_input_size(shape), dtype="float32")
            perceptual_gradient = perceptual_gradient or _compile_gradient(model, backbone)
            latents[is_photo], _ = _run_adam(
                perceptual_gradient,
                latents[is_photo],
                [x[is_photo] for x in constants],
                _PERCEPTUAL_STEPS,
                _PERCEPTUAL_RATE,
            )
        results.append(latents)
        progress.update(len(latents))
    progress.close()
    return np.concatenate(results)
