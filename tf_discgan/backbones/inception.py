"""InceptionV3 (Szegedy et al., 2016), on torchvision's weights as timm publishes them."""

from collections.abc import Generator, Sequence

from keras import ops

from tf_discgan.backbones.weights import PretrainedWeights, convert_like, pad_map
from tf_discgan.backend.types import Tensor

_BATCH_NORM_EPSILON = 1e-3


def get_map_sides(side: int) -> list[int]:
    """Returns the side of each of the four maps. Each unpadded 3x3 window removes two cells."""
    first = (((side - 1) // 2 - 2) - 1) // 2 - 2
    second = (first - 1) // 2
    third = (second - 1) // 2
    return [first, second, third, (third - 1) // 2]


def _apply_max_pool(x: Tensor) -> Tensor:
    return ops.max_pool(x, 3, 2, data_format="channels_last")


def iterate_maps(
    weights: PretrainedWeights, x: Tensor
) -> Generator[Tensor, None, dict[str, Tensor]]:
    """Yields the maps at strides 4, 8, 16 and 32, and returns the features and logits."""

    def get_parameters(name: str) -> list[Tensor]:
        folded = weights.fold_batch_norm(f"{name}.conv", f"{name}.bn", _BATCH_NORM_EPSILON)
        return [convert_like(array, x) for array in folded]

    def convolve(x: Tensor, name: str, strides: int = 1, padding: str = "same") -> Tensor:
        kernel, bias = get_parameters(name)
        return ops.relu(ops.add(ops.conv(x, kernel, strides, padding, "channels_last"), bias))

    def apply_branch(
        x: Tensor, name: str, conv_count: int, is_downsampling: bool = False
    ) -> Tensor:
        for index in range(1, conv_count + 1 - is_downsampling):
            x = convolve(x, f"{name}_{index}")
        return convolve(x, f"{name}_{conv_count}", 2, "valid") if is_downsampling else x

    def apply_parallel_convs(x: Tensor, name: str) -> list[Tensor]:
        return [convolve(x, f"{name}a"), convolve(x, f"{name}b")]

    def apply_mixed_block(x: Tensor, block: str, branches: Sequence[Tensor]) -> Tensor:
        # A 1x1 convolution commutes with mean pooling, and leaves fewer channels to pool.
        kernel, bias = get_parameters(f"{block}.branch_pool")
        pooled = pad_map(ops.conv(x, kernel, 1, "same", "channels_last"))
        pooled = ops.relu(ops.average_pool(pooled, 3, 1, data_format="channels_last") + bias)
        return ops.concatenate([convolve(x, f"{block}.branch1x1"), *branches, pooled], axis=-1)

    x = convolve(convolve(x, "Conv2d_1a_3x3", 2, "valid"), "Conv2d_2a_3x3", 1, "valid")
    x = _apply_max_pool(convolve(x, "Conv2d_2b_3x3"))
    x = convolve(convolve(x, "Conv2d_3b_1x1"), "Conv2d_4a_3x3", 1, "valid")
    yield x
    x = _apply_max_pool(x)
    for block in ("Mixed_5b", "Mixed_5c", "Mixed_5d"):
        short_branch = apply_branch(x, f"{block}.branch5x5", 2)
        x = apply_mixed_block(x, block, [short_branch, apply_branch(x, f"{block}.branch3x3dbl", 3)])
    yield x
    short_branch = convolve(x, "Mixed_6a.branch3x3", 2, "valid")
    long_branch = apply_branch(x, "Mixed_6a.branch3x3dbl", 3, is_downsampling=True)
    x = ops.concatenate([short_branch, long_branch, _apply_max_pool(x)], axis=-1)
    for block in ("Mixed_6b", "Mixed_6c", "Mixed_6d", "Mixed_6e"):
        short_branch = apply_branch(x, f"{block}.branch7x7", 3)
        x = apply_mixed_block(x, block, [short_branch, apply_branch(x, f"{block}.branch7x7dbl", 5)])
    yield x
    short_branch = apply_branch(x, "Mixed_7a.branch3x3", 2, is_downsampling=True)
    long_branch = apply_branch(x, "Mixed_7a.branch7x7x3", 4, is_downsampling=True)
    x = ops.concatenate([short_branch, long_branch, _apply_max_pool(x)], axis=-1)
    for block in ("Mixed_7b", "Mixed_7c"):
        short_branch = apply_parallel_convs(
            apply_branch(x, f"{block}.branch3x3", 1), f"{block}.branch3x3_2"
        )
        long_branch = apply_parallel_convs(
            apply_branch(x, f"{block}.branch3x3dbl", 2), f"{block}.branch3x3dbl_3"
        )
        x = apply_mixed_block(x, block, short_branch + long_branch)
    yield x
    return weights.apply_classifier(x, "fc")
