"""The subgradients of a symmetric matrix's norms, from matrix products alone.

On a GPU an eigensolver synchronises with the host at every step, and products do not. Each
function returns W such that the norm of M is the trace of W M.
"""

from keras import ops

from tf_discgan.backend.types import Tensor

# Each scaled iteration multiplies a small eigenvalue by 2.4, so 13 resolve 1e-5 of the norm. A
# scale near sqrt(3) would converge faster, but TF32 rounding could flip the largest one's sign.
_NEWTON_SCHULZ_SCALES = (1.6,) * 13 + (1.42, 1.1, 1.0, 1.0)
_SQUARING_COUNT = 16
_EPSILON = 1e-30


def _normalize_matrix(matrix: Tensor) -> Tensor:
    return matrix * ops.rsqrt(ops.sum(ops.square(matrix)) + _EPSILON)


def _rescale_matrix(matrix: Tensor) -> Tensor:
    """Scales to a Frobenius norm of 1, without overflow or underflow in the squares."""
    return _normalize_matrix(matrix / ops.maximum(ops.max(ops.abs(matrix)), _EPSILON))


def compute_nuclear_subgradient(matrix: Tensor) -> Tensor:
    """Computes sign(M) by the Newton-Schulz iteration X <- aX (3I - (aX)^2) / 2."""
    x = _rescale_matrix(matrix)
    for scale in _NEWTON_SCHULZ_SCALES:
        x = 1.5 * scale * x - 0.5 * scale**3 * ops.matmul(x, ops.matmul(ops.transpose(x), x))
    return x


def compute_spectral_subgradient(matrix: Tensor) -> Tensor:
    """Computes sign(a) vv' for the eigenpair (a, v) of largest magnitude, averaged over ties."""
    matrix = power = _rescale_matrix(matrix)
    for _ in range(_SQUARING_COUNT):
        power = _normalize_matrix(ops.matmul(ops.transpose(power), power))
    signed = ops.matmul(matrix, power)
    return signed * ops.rsqrt(ops.sum(signed * matrix) * ops.trace(power) + _EPSILON)
