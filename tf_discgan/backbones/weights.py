"""Downloads a backbone's PyTorch weights, and converts them to channels-last constants."""

import functools

import numpy as np
from keras import ops

from tf_discgan.backend.types import Tensor

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


class PretrainedWeights:
    """A safetensors file's arrays, by their PyTorch names. They are constants, not variables."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = arrays

    def fold_batch_norm(
        self, convolution: str, norm: str, epsilon: float = 1e-5
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the channels-last kernel and the bias of a convolution followed by batch norm."""
        gamma, beta, mean, variance = (
            self.arrays[f"{norm}.{suffix}"]
            for suffix in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + epsilon)
        kernel = self.arrays[f"{convolution}.weight"].transpose(2, 3, 1, 0) * scale
        return kernel, beta - mean * scale

    def apply_convolution(
        self, x: Tensor, convolution: str, norm: str, strides: int = 1, is_depthwise: bool = False
    ) -> Tensor:
        """Applies a convolution with batch norm, padded equally on both sides as in PyTorch."""
        kernel, bias = self.fold_batch_norm(convolution, norm)
        padding = "same"
        if strides > 1:
            x, padding = pad_map(x, len(kernel) // 2), "valid"
        operation = ops.depthwise_conv if is_depthwise else ops.conv
        kernel = convert_like(kernel.swapaxes(2, 3) if is_depthwise else kernel, x)
        return ops.add(
            operation(x, kernel, strides, padding, "channels_last"), convert_like(bias, x)
        )

    def apply_dense(self, x: Tensor, name: str) -> Tensor:
        kernel, bias = (self.arrays[f"{name}.{suffix}"] for suffix in ("weight", "bias"))
        return ops.add(ops.matmul(x, convert_like(kernel.T, x)), convert_like(bias, x))

    def apply_classifier(self, feature_map: Tensor, name: str) -> dict[str, Tensor]:
        features = ops.mean(feature_map, axis=(1, 2))
        return {"features": features, "logits": self.apply_dense(features, name)}


def convert_like(array: np.ndarray, tensor: Tensor) -> Tensor:
    return ops.cast(ops.convert_to_tensor(array, "float32"), tensor.dtype)


def pad_map(x: Tensor, size: int = 1) -> Tensor:
    return ops.pad(x, [[0, 0], [size, size], [size, size], [0, 0]]) if size else x


def standardize_images(images: Tensor) -> Tensor:
    """Maps [-1, 1] to ImageNet's per-channel standardisation."""
    centred = images - convert_like(2 * _IMAGENET_MEAN - 1, images)
    return centred / convert_like(2 * _IMAGENET_STD, images)


@functools.lru_cache(maxsize=2)
def load_weights(repository: str, revision: str) -> PretrainedWeights:
    """Downloads from Hugging Face on first use, with its progress bar."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    try:
        path = hf_hub_download(repository, "model.safetensors", revision=revision)
    except Exception as error:  # Its HTTP client's errors do not derive from OSError.
        raise OSError(
            f"Could not download {repository} from Hugging Face ({type(error).__name__}). Check "
            'the connection. To train without a download, use `network="patch"` '
            '(--set=network=patch); to score without one, `embedding="random_conv"`.'
        ) from error
    return PretrainedWeights(load_file(path))
