"""ResNet-18 (He et al., 2016), on timm's weights."""

from collections.abc import Generator

from keras import ops

from tf_discgan.backbones.weights import PretrainedWeights, pad_map, standardize_images
from tf_discgan.backend.types import Tensor


def iterate_maps(
    weights: PretrainedWeights, x: Tensor
) -> Generator[Tensor, None, dict[str, Tensor]]:
    """Yields the maps at strides 4, 8, 16 and 32, and returns the features and logits."""
    convolve = weights.apply_convolution
    x = ops.relu(convolve(standardize_images(x), "conv1", "bn1", 2))
    # After a ReLU, zero padding gives the same maximum as PyTorch's padding with -inf.
    x = ops.max_pool(pad_map(x), 3, 2, data_format="channels_last")
    for stage in range(1, 5):
        for index in range(2):
            block, strides = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            y = ops.relu(convolve(x, f"{block}.conv1", f"{block}.bn1", strides))
            y = convolve(y, f"{block}.conv2", f"{block}.bn2")
            if strides > 1:
                x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", strides)
            x = ops.relu(x + y)
        yield x
    return weights.apply_classifier(x, "fc")
