"""Selects the dtype policy for a device, and changes the policy of built networks."""

import contextlib
from collections.abc import Iterator

import keras

from tf_discgan.backend import backend
from tf_discgan.backend.keras_compat import flatten_layers

PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
# The first NVIDIA compute capability whose tensor cores support each dtype, in order of preference.
_MINIMUM_CAPABILITIES = {"mixed_bfloat16": (8, 0), "mixed_float16": (7, 0)}


def get_default_precision() -> str:
    """Returns Keras's global policy or, if that is float32, the best that every GPU supports."""
    policy = keras.config.dtype_policy().name
    capability = min((gpu.compute_capability for gpu in backend.list_accelerators()), default=())
    supported = (name for name, minimum in _MINIMUM_CAPABILITIES.items() if capability >= minimum)
    return next(supported, policy) if policy == "float32" else policy


def get_precision(network: keras.Layer) -> str:
    names = {layer.dtype_policy.name for layer in flatten_layers(network)}
    return ", ".join(sorted(names - {"float32"})) or "float32"


def set_precision(network: keras.Layer, precision: str) -> None:
    """Sets every layer's policy. Variables are float32 under all of `PRECISIONS`."""
    for layer in flatten_layers(network):
        layer.dtype_policy = precision


@contextlib.contextmanager
def disable_mixed_precision(network: keras.Layer) -> Iterator[None]:
    """Runs mixed-precision layers in float32."""
    # bfloat16 has fewer levels than an 8-bit image, and many CPUs emulate half precision slowly.
    policies = [
        (layer, layer.dtype_policy)
        for layer in flatten_layers(network)
        if layer.dtype_policy.name.startswith("mixed_")
    ]
    for layer, _ in policies:
        layer.dtype_policy = "float32"
    try:
        yield
    finally:
        for layer, policy in policies:
            layer.dtype_policy = policy
