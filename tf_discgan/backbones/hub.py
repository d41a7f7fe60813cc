"""TF-Hub modules and SavedModel directories as callables. Both run code, and must be trusted."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tf_discgan.backend.types import Tensor, TensorTree

# The root object of a loaded SavedModel. Its class and attributes are created at load time.
type LoadedModule = Any


def resolve_handle(path: str) -> str:
    """Returns the URL of `path` on TF-Hub, or on the mirror in `DISCGAN_HUB_URL`."""
    return f"{os.environ.get('DISCGAN_HUB_URL', 'https://tfhub.dev').rstrip('/')}/{path}"


def is_handle(name: str) -> bool:
    return name.startswith(("https://", "http://", "gs://"))


def is_saved_model(name: str) -> bool:
    return is_handle(name) or (Path(name).expanduser() / "saved_model.pb").is_file()


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """A module's function of one batch. `shape` is the input shape, with None for dynamic axes."""

    function: Callable[[Tensor], TensorTree]
    shape: tuple[int | None, ...] | None
    module: LoadedModule

    def __call__(self, batch: Tensor) -> TensorTree:
        import tensorflow as tf

        batch_size = self.shape[0] if self.shape else None
        if batch_size is None:
            return self.function(batch)
        # For a fixed batch size, split into full batches and pad the last with repeated rows.
        row_count = tf.shape(batch)[0]
        indices = tf.reshape(
            tf.range(-(-row_count // batch_size) * batch_size) % row_count, (-1, batch_size)
        )
        output_structure = self.function.structured_outputs  # type: ignore[attr-defined]
        batched_outputs = tf.map_fn(
            self.function,
            tf.gather(batch, indices),
            fn_output_signature=tf.nest.map_structure(tf.TensorSpec.from_tensor, output_structure),
        )
        return tf.nest.map_structure(
            lambda output: tf.reshape(output, (-1, *output.shape[2:]))[:row_count], batched_outputs
        )


def find_endpoint(module: LoadedModule, signatures: Sequence[str], handle: str) -> Endpoint:
    """Returns the first of `signatures` that `module` has, or else `module` itself."""
    available = getattr(module, "signatures", {})
    for name in [*signatures, *(available if len(available) == 1 else [])]:
        if name in available:
            inputs = [x for x in available[name].inputs if x.dtype.name != "resource"]
            input_count = len(available[name].inputs) - len(available[name].captured_inputs)
            if input_count != 1:
                raise ValueError(
                    f"Signature {name!r} of {handle} must take one input. "
                    f"Received: input_count={input_count}"
                )
            shape = inputs[0].shape
            return Endpoint(available[name], None if shape.rank is None else tuple(shape), module)
    if not callable(module):
        raise ValueError(
            f"{handle} must be callable or have one of the signatures {signatures}. "
            f"Received: signatures={list(available)}"
        )
    concrete_functions = getattr(module.__call__, "concrete_functions", [])
    shape = concrete_functions[0].inputs[0].shape if concrete_functions else None
    input_shape = (None, *shape[1:]) if shape is not None and shape.rank else None
    return Endpoint(module, input_shape, module)


def select_main_output(outputs: TensorTree, names: Sequence[str], handle: str) -> Tensor:
    if not isinstance(outputs, dict):
        return outputs
    for name in [*names, *(outputs if len(outputs) == 1 else [])]:
        if name in outputs:
            return outputs[name]
    raise ValueError(
        f"{handle} must have one of the outputs {list(names)}. "
        f"Received: outputs={list(outputs)[:10]}"
    )
