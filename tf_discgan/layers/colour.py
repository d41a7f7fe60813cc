"""A generator's output convolution, whose colour has a lower learning rate than its brightness.

Adam's step size is equal for all weights, so independent red, green and blue kernels gain colour
noise at each step. On greyscale, sepia or other narrow palettes, the discriminator then relies
only on that noise, and the generator learns no shapes.
"""

import numpy as np
from keras import ops

from tf_discgan.backend.types import Tensor
from tf_discgan.layers.base import ResampledConv2D
from tf_discgan.utils.serialization import serializable

_BRIGHTNESS_GAIN, _COLOUR_GAIN = 0.25, 0.06


@serializable
class ColourConv2D(ResampledConv2D):
    """Scales the mean of its filters by one gain, and their differences by a smaller one."""

    def _compute_gain_matrix(self) -> np.ndarray:
        mean = np.full((self.filters, self.filters), 1 / self.filters)
        return _BRIGHTNESS_GAIN * mean + _COLOUR_GAIN * (np.eye(self.filters) - mean)

    def _compose_kernel(self, training: bool) -> Tensor:
        rows = ops.reshape(super()._compose_kernel(training), (-1, self.filters))
        scaled = ops.matmul(rows, ops.convert_to_tensor(self._compute_gain_matrix(), rows.dtype))
        return ops.reshape(scaled, self.kernel_shape)
