"""MobileNetV2 (Sandler et al., 2018), on timm's weights."""

from collections.abc import Generator

from keras import ops

from tf_discgan.backbones.weights import PretrainedWeights, standardize_images
from tf_discgan.backend.types import Tensor

# Each stage's block count, its first block's stride, and whether it ends a resolution.
_STAGES = [(2, 2, True), (3, 2, True), (4, 2, False), (3, 1, True), (3, 2, False), (1, 1, True)]


def iterate_maps(
    weights: PretrainedWeights, x: Tensor
) -> Generator[Tensor, None, dict[str, Tensor]]:
    """Yields the maps at strides 4, 8, 16 and 32, and returns the features and logits."""
    convolve = weights.apply_convolution
    x = ops.relu6(convolve(standardize_images(x), "conv_stem", "bn1", 2))
    x = ops.relu6(convolve(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1", is_depthwise=True))
    x = convolve(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    for stage, (block_count, first_stride, is_output) in enumerate(_STAGES, 1):
        for index in range(block_count):
            block, strides = f"blocks.{stage}.{index}", 1 if index else first_stride
            y = ops.relu6(convolve(x, f"{block}.conv_pw", f"{block}.bn1"))
            y = ops.relu6(
                convolve(y, f"{block}.conv_dw", f"{block}.bn2", strides, is_depthwise=True)
            )
            y = convolve(y, f"{block}.conv_pwl", f"{block}.bn3")
            x = x + y if index else y
        if is_output:
            yield x
    return weights.apply_classifier(ops.relu6(convolve(x, "conv_head", "bn2")), "classifier")
