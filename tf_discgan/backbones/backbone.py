"""The frozen pretrained networks that discriminators and embeddings share."""

import dataclasses
import math
from collections.abc import Callable, Generator
from typing import Any

import keras
from keras import ops

from tf_discgan.backbones import dinov2, inception, mobilenet, resnet
from tf_discgan.backbones.weights import PretrainedWeights, load_weights
from tf_discgan.backend.keras_compat import flatten_layers
from tf_discgan.backend.types import Config, Shape, Tensor, TensorTree
from tf_discgan.utils.arguments import check_choice, check_integer
from tf_discgan.utils.resizing import resize_images
from tf_discgan.utils.serialization import serializable


def _get_strided_sides(side: int) -> list[int]:
    return [math.ceil(side / stride) for stride in (4, 8, 16, 32)]


@dataclasses.dataclass(frozen=True)
class Architecture:
    repository: str
    revision: str
    iterate_maps: Callable[[PretrainedWeights, Tensor], Generator[Tensor, None, dict[str, Tensor]]]
    # The input size at which its features are conventionally taken.
    native_side: int
    map_channels: Shape
    # The widths of the outputs after the maps.
    output_sizes: dict[str, int]
    get_map_sides: Callable[[int], list[int]] = _get_strided_sides


ARCHITECTURES = {
    "mobilenet_v2": Architecture(
        "timm/mobilenetv2_100.ra_in1k",
        "5afa12513b048c79b9147a5d210e9bdc50035481",
        mobilenet.iterate_maps,
        224,
        (24, 32, 96, 320),
        {"features": 1280, "logits": 1000},
    ),
    "resnet18": Architecture(
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        resnet.iterate_maps,
        224,
        (64, 128, 256, 512),
        {"features": 512, "logits": 1000},
    ),
    "inception_v3": Architecture(
        "timm/inception_v3.tv_in1k",
        "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
        inception.iterate_maps,
        299,
        (192, 288, 768, 2048),
        {"features": 2048, "logits": 1000},
        inception.get_map_sides,
    ),
    "dinov2": Architecture(
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        dinov2.iterate_maps,
        224,
        (dinov2.WIDTH,) * 4,
        {"features": dinov2.WIDTH},
        lambda side: [side // dinov2.PATCH_SIDE] * 4,
    ),
}


@serializable
class Backbone(keras.Model):
    """A frozen pretrained network, on greyscale or RGB images in [-1, 1].

    Its weights are constants, which the first call downloads. A saved model therefore stores
    only the backbone's name, and building or loading one requires no download.

    Args:
        architecture: "mobilenet_v2", "resnet18", "inception_v3" or "dinov2".
        map_count: The number of feature maps to compute, from 1 to 4. By default the full
            network runs.
        input_size: The (height, width) to resize images to. By default they are not resized.
        **kwargs: Passed to `keras.Model`, such as `name`.

    Returns:
        When called, a dictionary. `maps` lists the feature maps, from the shallowest. Without
        `map_count` it also has the pooled `features` and, except for DINOv2, ImageNet `logits`.

    Example:
        maps = dg.networks.Backbone("resnet18", map_count=3)(np.zeros((1, 64, 64, 3)))["maps"]
    """

    def __init__(
        self,
        architecture: str,
        map_count: int | None = None,
        input_size: Shape | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_choice("backbone", architecture, ARCHITECTURES)
        if map_count is not None:
            check_integer("map_count", map_count, maximum=4)
        self.architecture, self.map_count = architecture, map_count
        self.input_size = tuple(input_size) if input_size else None
        self.built = True

    def load_constants(self) -> PretrainedWeights:
        """Downloads the weights if they are not cached."""
        spec = ARCHITECTURES[self.architecture]
        return load_weights(spec.repository, spec.revision)

    def call(self, images: Tensor) -> dict[str, TensorTree]:
        if self.input_size:
            resized = resize_images(ops.cast(images, "float32"), self.input_size)
            images = ops.cast(resized, self.compute_dtype)
        if images.shape[-1] == 1:
            images = ops.concatenate([images] * 3, axis=-1)
        iterator = ARCHITECTURES[self.architecture].iterate_maps(self.load_constants(), images)
        maps: list[Tensor] = []
        try:
            while len(maps) != self.map_count:
                maps.append(next(iterator))
        except StopIteration as end:
            return {"maps": maps, **end.value}
        return {"maps": maps}

    def compute_output_spec(self, images: keras.KerasTensor) -> dict[str, TensorTree]:
        spec = ARCHITECTURES[self.architecture]
        batch_size, height, width, channels = images.shape
        height, width = self.input_size or (height, width)
        sides = (spec.get_map_sides(height), spec.get_map_sides(width))
        shapes = list(zip(*sides, spec.map_channels, strict=True))[: self.map_count]
        if channels not in (1, 3) or min(shapes[-1]) < 1:
            raise ValueError(
                f"The backbone {self.architecture} requires larger images, with 1 or 3 channels. "
                f"Received: image_shape={images.shape[1:]}"
            )

        def create_spec(*shape: int) -> keras.KerasTensor:
            return keras.KerasTensor((batch_size, *shape), self.compute_dtype)

        sizes = {} if self.map_count else spec.output_sizes
        outputs = {name: create_spec(size) for name, size in sizes.items()}
        return {"maps": [create_spec(*shape) for shape in shapes], **outputs}

    def get_config(self) -> Config:
        settings = {
            name: getattr(self, name) for name in ("architecture", "map_count", "input_size")
        }
        return {**keras.Layer.get_config(self), **settings}


def list_backbones(model: keras.Layer) -> list[str]:
    """Returns the architectures of the backbones inside `model`."""
    return sorted({x.architecture for x in flatten_layers(model) if isinstance(x, Backbone)})
