"""The defaults of `discgan train` that depend on the data, the device and the budget."""

import math
from typing import Any

from tf_discgan.backend import backend
from tf_discgan.backend.types import Shape
from zoo.runs.trainer import Budget

# Approximate speeds of the narrowest `backbone` networks, up to the backbone's input size.
_CPU_STEPS_PER_SECOND, _GPU_STEPS_PER_SECOND = 5, 100
_REFERENCE_PIXELS = 96 * 96
# Wider networks learn less per second at first, and need about this many steps to overtake.
_LONG_RUN_STEPS = 15_000
# With fewer passes over the data, the discriminator cannot memorise it.
_MIN_AUGMENTED_EPOCHS = 3
# A decaying rate helped a run of 3 epochs, but the score of a run of 60 worsened under it.
_MAX_DECAYED_EPOCHS = 20
_MAX_GPU_BATCH_PIXELS = 2**21


def select_backbone_settings(shape: Shape, image_count: int, budget: Budget) -> dict[str, Any]:
    """Returns the settings that replace those of a preset with `backbone` networks."""
    pixel_count, has_gpu = math.prod(shape[:2]), backend.has_accelerator()
    speed = _GPU_STEPS_PER_SECOND if has_gpu else _CPU_STEPS_PER_SECOND
    speed_factor = min(1, _REFERENCE_PIXELS / pixel_count)
    step_count = min(budget.steps, budget.seconds * speed * speed_factor)
    batch_size = max(8, min(64, _MAX_GPU_BATCH_PIXELS // pixel_count)) if has_gpu else 16
    is_long = step_count >= _LONG_RUN_STEPS
    epoch_count = step_count * batch_size / image_count
    return {
        "width": 32 if has_gpu or is_long else 16,
        "batch_size": batch_size,
        "augment": epoch_count >= _MIN_AUGMENTED_EPOCHS,
        "average_decay": 0.9997 if is_long else 0.999,
        "rate_decay": 0.4 if epoch_count <= _MAX_DECAYED_EPOCHS else 1.0,
    }
