"""A 3x3 convolution and a resampling by two, computed as one 4x4 stride-2 convolution.

The folded form takes 16 multiplications instead of 36.
"""

import numpy as np
from keras import ops

from tf_discgan.backend.types import Tensor

_SHIFTS = np.eye(4, 3) + np.eye(4, 3, -1)


def _sum_shifted_kernels(kernel: Tensor, shifts: np.ndarray) -> Tensor:
    """Returns the 4x4 sum of four shifted copies of a 3x3 `kernel`."""
    # One matrix product, because the gradients of slices cost more than the convolution itself.
    shift_matrix = ops.convert_to_tensor(np.kron(shifts, shifts), kernel.dtype)
    folded = ops.matmul(shift_matrix, ops.reshape(kernel, (9, -1)))
    return ops.reshape(folded, (4, 4, *kernel.shape[2:]))


def convolve_then_pool(inputs: Tensor, kernel: Tensor) -> Tensor:
    """Equals a 'same' convolution followed by 'valid' 2x2 mean pooling."""
    folded = _sum_shifted_kernels(kernel, _SHIFTS / 2)
    if all(size is not None and size % 2 == 0 for size in inputs.shape[1:3]):
        return ops.conv(inputs, folded, 2, "same", "channels_last")
    padded = ops.pad(inputs, [[0, 0], [1, 1], [1, 1], [0, 0]])
    return ops.conv(padded, folded, 2, "valid", "channels_last")


def fold_upsampling(kernel: Tensor) -> Tensor:
    """Returns the kernel of the equivalent 4x4 transposed convolution with stride 2."""
    return _sum_shifted_kernels(ops.transpose(kernel, (0, 1, 3, 2)), _SHIFTS[::-1])


def upsample_then_convolve(inputs: Tensor, kernel: Tensor) -> Tensor:
    """Equals nearest-neighbour upsampling followed by a 'same' convolution."""
    return ops.conv_transpose(
        inputs, fold_upsampling(kernel), 2, "same", data_format="channels_last"
    )
