"""The standard grid of a model's samples."""

import numpy as np
from PIL import Image

from tf_discgan.data.grids import READABLE_CELL_SIZE, grid
from tf_discgan.models.sampling import SamplingModel

_MAX_GRID_SIDE = 2048


def create_sample_grid(model: SamplingModel, max_column_count: int = 10) -> Image.Image:
    """Renders the samples of seed 0, with one row per leading class if `model` is conditional."""
    column_count = min(max_column_count, max(2, _MAX_GRID_SIDE // max(model.example_shape[:2])))
    class_names = list(model.class_names)[: 2 * column_count]
    labels = np.repeat(class_names, column_count) if class_names else None
    samples = model.sample((len(class_names) or column_count) * column_count, 0, labels)
    return grid(samples.clip(-1, 1), column_count, labels=labels, min_cell_size=READABLE_CELL_SIZE)
