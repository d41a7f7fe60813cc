"""Resolves an embedding from a name, a TF-Hub handle, a path or a Keras model."""

import dataclasses
import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from tf_discgan.backbones import hub
from tf_discgan.backbones.backbone import ARCHITECTURES, Backbone
from tf_discgan.backbones.hub_download import load_module
from tf_discgan.backend.types import Shape, Tensor, TensorTree
from tf_discgan.data import arrays
from tf_discgan.evaluation import offline
from tf_discgan.evaluation.embedding import Embedding
from tf_discgan.saving.loading import load_keras_model
from tf_discgan.utils.arguments import check_choice

type EmbeddingIdentifier = str | os.PathLike[str] | keras.Model | Embedding


@dataclasses.dataclass(frozen=True)
class _HubModuleSpec:
    path: str
    resolution: int
    feature_count: int
    has_logit_features: bool = False


_HUB_MODULES = {
    "inception": _HubModuleSpec("tensorflow/tfgan/eval/inception/1", 299, 2048),
    "inception_logits": _HubModuleSpec(
        "google/imagenet/inception_v3/classification/5", 299, 1001, has_logit_features=True
    ),
    "inception_pool": _HubModuleSpec("google/imagenet/inception_v3/feature_vector/5", 299, 2048),
    "mobilenet": _HubModuleSpec("google/imagenet/mobilenet_v2_100_224/feature_vector/5", 224, 1280),
    "pnasnet": _HubModuleSpec("google/imagenet/pnasnet_large/feature_vector/5", 331, 4320),
    "nasnet": _HubModuleSpec("google/imagenet/nasnet_large/feature_vector/5", 331, 4032),
    "amoebanet": _HubModuleSpec("google/imagenet/amoebanet_a_n18_f448/feature_vector/1", 331, 7168),
}
# For a module that matches no entry of `_HUB_MODULES`: the most common resolution on TF-Hub.
_DEFAULT_MODULE_SPEC = _HubModuleSpec("", 224, 0)
_FEATURE_OUTPUT_NAMES = ["pool_3", "features", "default"]
_BACKBONE_NAMES = {
    "dinov2": "dinov2",
    "timm/inception_v3.tv_in1k": "inception_v3",
    "timm/mobilenetv2_100.ra_in1k": "mobilenet_v2",
    "timm/resnet18.a1_in1k": "resnet18",
    "dinov2_84": "dinov2",
    "resnet18_96": "resnet18",
}
# These have a fifth of the cost or less, for scoring small images on a CPU.
_REDUCED_RESOLUTIONS = {"dinov2_84": 84, "resnet18_96": 96}
EMBEDDING_NAMES = [*_HUB_MODULES, *_BACKBONE_NAMES, "random_conv", "fourier", "identity"]
_DOWNLOAD_ERROR_HINT = (
    "Check the connection, or set `embedding` to timm/inception_v3.tv_in1k (from Hugging Face), "
    "random_conv (no download), or the directory of a downloaded module."
)


def get_network_name(embedding_name: str) -> str | None:
    """Returns the pretrained architecture behind an embedding's name, if it is a known one."""
    if embedding_name in _HUB_MODULES:
        families = {"inception": "inception_v3", "mobilenet": "mobilenet_v2"}
        return families.get(embedding_name.split("_")[0], embedding_name)
    return _BACKBONE_NAMES.get(embedding_name)


def select_independent_embedding(candidates: Sequence[str], excluded: Sequence[str]) -> str:
    """Returns the first of `candidates` whose network is not in `excluded`, or else the last."""
    return next((x for x in candidates if get_network_name(x) not in excluded), candidates[-1])


def _create_module_embedding(name: str, handle: str, is_image: bool) -> Embedding:
    """Identifies the module by its inputs and outputs, since one module has many handles."""
    module, _ = load_module(handle, _DOWNLOAD_ERROR_HINT)
    signature_names = ["image_feature_vector", "default", "serving_default"]
    endpoint = hub.find_endpoint(module, signature_names, handle)
    spec, is_tfgan = _DEFAULT_MODULE_SPEC, False
    size: Shape | None = None
    channels: int | None = None
    if is_image:
        _, height, width, channels = (
            endpoint.shape if endpoint.shape and len(endpoint.shape) == 4 else [None] * 4
        )
        channels, probe_resolution = channels or 3, _HUB_MODULES["inception"].resolution
        probe_shape = (1, height or probe_resolution, width or probe_resolution, channels)
        probe_outputs = endpoint(keras.ops.zeros(probe_shape))
        probe_features = hub.select_main_output(probe_outputs, _FEATURE_OUTPUT_NAMES, handle)
        feature_count = math.prod(probe_features.shape)
        spec = next((x for x in _HUB_MODULES.values() if x.feature_count == feature_count), spec)
        is_tfgan = isinstance(probe_outputs, dict) and "pool_3" in probe_outputs
        resolution = probe_resolution if is_tfgan else spec.resolution
        size = (height or resolution, width or resolution)

    def compute_outputs(x: Tensor) -> dict[str, Tensor]:
        # TF-GAN's module expects [-1, 1]. TF-Hub's convention for all others is [0, 1].
        outputs = endpoint(x if is_tfgan or not is_image else (x + 1.0) / 2.0)
        features = hub.select_main_output(outputs, _FEATURE_OUTPUT_NAMES, handle)
        logits = outputs.get("logits") if isinstance(outputs, dict) else None
        logits = features if spec.has_logit_features else logits
        return {"features": features} | ({} if logits is None else {"logits": logits})

    return Embedding(name, compute_outputs, size, channels, legacy_resize=is_tfgan)


def _create_keras_embedding(model: keras.Model, name: str, shape: Shape) -> Embedding:
    inputs = getattr(model, "inputs", None)
    input_shape: Shape = inputs[0].shape[1:] if inputs and arrays.is_image(shape) else ()
    size = input_shape[:2] if len(input_shape) == 3 and None not in input_shape[:2] else None
    is_channel_axis_omitted = len(input_shape) == 2  # Greyscale inputs of shape (height, width).

    def compute_outputs(x: Tensor) -> TensorTree:
        return model(x[..., 0] if is_channel_axis_omitted else x, training=False)

    return Embedding(name, compute_outputs, size, input_shape[2] if len(input_shape) == 3 else None)


@functools.lru_cache(maxsize=2)
def _load_pretrained_embedding(name: str, hub_url: str) -> Embedding:
    """Cached, so that repeated calls neither reload nor retrace the network."""
    if name in _BACKBONE_NAMES:
        return create_backbone_embedding(name)
    return _create_module_embedding(name, hub_url + _HUB_MODULES[name].path, is_image=True)


def get_embedding(
    embedding: EmbeddingIdentifier | None = None, real: np.ndarray | None = None
) -> Embedding:
    """Resolves an identifier to an `Embedding`, and downloads its weights if necessary.

    Args:
        embedding: A name, a TF-Hub handle, a SavedModel directory, a .keras file, a Keras model or
            an `Embedding`. Defaults to "inception" for images and "fourier" for vectors. The names
            are:
            - from TF-Hub, "inception", "inception_logits", "inception_pool", "mobilenet",
              "pnasnet", "nasnet" and "amoebanet";
            - from Hugging Face, "dinov2", "timm/inception_v3.tv_in1k",
              "timm/mobilenetv2_100.ra_in1k" and "timm/resnet18.a1_in1k", and the quicker
              "dinov2_84" and "resnet18_96";
            - without a download, "random_conv", "fourier" and "identity".
        real: An array of real examples. Required for "random_conv" and "fourier".

    Returns:
        An `Embedding`, which maps an array of examples to a feature matrix.

    Example:
        images = np.random.default_rng(0).integers(256, size=(16, 32, 32, 3), dtype="uint8")
        features = dg.get_embedding("random_conv", images)(images)  # Shape (16, 480).
    """
    if isinstance(embedding, Embedding):
        return embedding
    shape = (0, 0, 3) if real is None else real.shape[1:]
    if isinstance(embedding, keras.Model):
        return _create_keras_embedding(embedding, f"Keras model {embedding.name}", shape)
    if embedding is None:
        embedding = "inception" if arrays.is_image(shape) else "fourier"
    name = os.fspath(embedding) if isinstance(embedding, os.PathLike) else str(embedding)
    name = next(
        (key for key, spec in _HUB_MODULES.items() if name == hub.resolve_handle(spec.path)), name
    )
    if name in _HUB_MODULES or name in _BACKBONE_NAMES:
        if not arrays.is_image(shape):
            raise ValueError(
                f"The embedding {name} requires images. For vectors, use 'fourier'. "
                f"Received: example_shape={shape}"
            )
        return _load_pretrained_embedding(name, hub.resolve_handle(""))
    if name not in EMBEDDING_NAMES and hub.is_saved_model(name):
        return _create_module_embedding(name, name, arrays.is_image(shape))
    if name.endswith(".keras"):
        return _create_keras_embedding(load_keras_model(name), Path(name).name, shape)
    check_choice("embedding", name, EMBEDDING_NAMES)
    if name == "identity":
        return offline.create_identity_embedding()
    if real is None:
        raise ValueError(
            f"The embedding {name} depends on the data, so `real` must be an array of real "
            "examples. Received: real=None"
        )
    return (
        offline.fit_fourier_embedding(real)
        if name == "fourier"
        else offline.create_random_conv_embedding(shape)
    )


def create_backbone_embedding(name: str, resolution: int | None = None) -> Embedding:
    """Images are resized to `resolution`, which defaults to the network's training resolution."""
    backbone = Backbone(_BACKBONE_NAMES[name], dtype="float32")
    backbone.load_constants()
    native_side = ARCHITECTURES[backbone.architecture].native_side
    side = resolution or _REDUCED_RESOLUTIONS.get(name, native_side)

    def compute_outputs(images: Tensor) -> dict[str, Tensor]:
        outputs = backbone.call(images)
        patches = outputs.pop("maps")[-1]
        if name == "dinov2_84":  # The mean of all tokens, the class token included.
            token_sum = outputs["features"] + keras.ops.sum(patches, axis=(1, 2))
            return {"features": token_sum / (math.prod(patches.shape[1:3]) + 1)}
        return outputs

    return Embedding(name, compute_outputs, (side, side), 3)
