"""DINOv2 ViT-S/14 (Oquab et al., 2023), on the weights of Hugging Face's `transformers`."""

import math
from collections.abc import Generator

import numpy as np
from keras import ops

from tf_discgan.backbones.weights import PretrainedWeights, convert_like, standardize_images
from tf_discgan.backend.types import Tensor

PATCH_SIDE, WIDTH = 14, 384
_BLOCK_COUNT, _BLOCKS_PER_MAP, _HEAD_COUNT = 12, 3, 6


def _compute_bicubic_matrix(input_size: int, output_size: int) -> np.ndarray:
    """Matches PyTorch's bicubic resize: the Keys kernel with a = -0.75, and clamped indices."""
    centres = (np.arange(output_size) + 0.5) * input_size / output_size - 0.5
    indices = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    distances = np.abs(indices - centres[:, None])
    taps = np.where(
        distances <= 1,
        np.polyval([1.25, -2.25, 0, 1], distances),
        -0.75 * np.polyval([1, -5, 8, -4], distances),
    )
    return np.einsum("nt,nto->no", taps, np.eye(input_size)[indices.clip(0, input_size - 1)])


def _embed_patches(weights: PretrainedWeights, images: Tensor) -> Tensor:
    """Returns the class token and one token per patch, with position embeddings added."""
    kernel, bias, class_token, positions = (
        weights.arrays[f"embeddings.{name}"]
        for name in (
            "patch_embeddings.projection.weight",
            "patch_embeddings.projection.bias",
            "cls_token",
            "position_embeddings",
        )
    )
    kernel = convert_like(kernel.transpose(2, 3, 1, 0), images)
    patches = ops.conv(standardize_images(images), kernel, PATCH_SIDE, "valid", "channels_last")
    side = math.isqrt(positions.shape[1])
    rows, columns = (_compute_bicubic_matrix(side, size) for size in patches.shape[1:3])
    grid = positions[0, 1:].reshape(side, side, WIDTH)
    resized = np.einsum("ih,jw,hwc->ijc", rows, columns, grid, optimize=True).reshape(-1, WIDTH)
    offsets = np.concatenate([class_token[0] + positions[0, :1], resized + bias])
    tokens = ops.pad(ops.reshape(patches, (-1, len(resized), WIDTH)), [[0, 0], [1, 0], [0, 0]])
    return tokens + convert_like(offsets, tokens)


def _normalize_tokens(weights: PretrainedWeights, x: Tensor, name: str) -> Tensor:
    gamma, beta = (
        convert_like(weights.arrays[f"{name}.{suffix}"], x) for suffix in ("weight", "bias")
    )
    return ops.cast(ops.layer_normalization(x, gamma, beta, epsilon=1e-6), x.dtype)


def _apply_attention(weights: PretrainedWeights, x: Tensor, name: str) -> Tensor:
    shape = (-1, x.shape[1], _HEAD_COUNT, WIDTH // _HEAD_COUNT)
    query, key, value = (
        ops.reshape(weights.apply_dense(x, f"{name}.attention.{suffix}"), shape)
        for suffix in ("query", "key", "value")
    )
    attended = ops.dot_product_attention(query, key, value, flash_attention=False)
    return weights.apply_dense(ops.reshape(attended, (-1, *x.shape[1:])), f"{name}.output.dense")


def _apply_block(weights: PretrainedWeights, x: Tensor, name: str) -> Tensor:
    y = _apply_attention(
        weights, _normalize_tokens(weights, x, f"{name}.norm1"), f"{name}.attention"
    )
    x += y * convert_like(weights.arrays[f"{name}.layer_scale1.lambda1"], y)
    y = weights.apply_dense(_normalize_tokens(weights, x, f"{name}.norm2"), f"{name}.mlp.fc1")
    y = weights.apply_dense(ops.gelu(y, approximate=False), f"{name}.mlp.fc2")
    return x + y * convert_like(weights.arrays[f"{name}.layer_scale2.lambda1"], y)


def iterate_maps(
    weights: PretrainedWeights, x: Tensor
) -> Generator[Tensor, None, dict[str, Tensor]]:
    """Yields the normalised patch tokens of blocks 3, 6, 9 and 12, and returns the class token."""
    map_shape = (-1, x.shape[1] // PATCH_SIDE, x.shape[2] // PATCH_SIDE, WIDTH)
    x = _embed_patches(weights, x)
    for index in range(_BLOCK_COUNT):
        x = _apply_block(weights, x, f"encoder.layer.{index}")
        if (index + 1) % _BLOCKS_PER_MAP == 0:
            tokens = _normalize_tokens(weights, x, "layernorm")
            yield ops.reshape(tokens[:, 1:], map_shape)
    return {"features": tokens[:, 0]}
