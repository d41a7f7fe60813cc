"""A SavedModel or TF-Hub module, as a model that maps latents to examples."""

import functools
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from tf_discgan.backbones import hub
from tf_discgan.backbones.hub_download import load_module
from tf_discgan.backend.keras_compat import is_safe_mode_disabled
from tf_discgan.backend.types import Config, Shape, Tensor, TensorTree
from tf_discgan.models.base import GenerativeModel
from tf_discgan.utils.serialization import serializable

_DOWNLOAD_HINT = "Check the connection, or pass the module's directory or a directory of samples."


def _serve_one_hot(module: hub.LoadedModule, latents: Tensor, weights: Tensor) -> Tensor:
    """The exports of release 0.1.0 take only class indices."""
    return module.serve(latents, ops.argmax(weights, axis=1))


@serializable
class ModuleGenerator(GenerativeModel):
    """A generator in a SavedModel or Hub module. A .keras file contains a full copy of it."""

    def __init__(
        self, latent_dim: int, example_shape: Shape, class_names: Sequence[str] = (), **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.class_names = list(class_names)
        # Uniform until the module is loaded.
        self.class_probabilities = np.ones(len(class_names), np.float32) / len(class_names)
        self.latent_dim, self.example_shape = latent_dim, tuple(example_shape)
        self.built = True

    @classmethod
    def from_handle(cls, handle: str) -> Self:
        generator = cls(0, ())
        generator._load_module(load_module(handle, _DOWNLOAD_HINT)[1], handle)
        generator.source_path = Path(handle).expanduser().absolute()
        shape = generator._endpoint.shape
        if not shape or len(shape) != 2 or shape[1] is None:
            raise ValueError(
                f"The module's input must have shape (batch, latent_dim). Received: shape={shape}"
            )
        generator.latent_dim = shape[1]
        generator.example_shape = tuple(generator.call(generator.draw_inputs(2, 0)).shape[1:])
        return generator

    def _load_module(self, directory: str, handle: str) -> None:
        # The original may be modified or deleted before the mixture is saved.
        self._temporary_directory = tempfile.TemporaryDirectory()
        self._module_directory = Path(
            shutil.copytree(directory, Path(self._temporary_directory.name) / "module")
        )
        module, _ = load_module(str(self._module_directory), _DOWNLOAD_HINT)
        if hasattr(module, "format_version") and hasattr(module, "class_names"):
            self.class_names = [name.decode() for name in module.class_names.numpy()]
            (probabilities,) = (x for x in module.state if "class_shares" in getattr(x, "name", ""))
            self.class_probabilities = probabilities.numpy()
            shape = tuple(module.serve.input_signature[0].shape)
            serve = getattr(module, "serve_weights", functools.partial(_serve_one_hot, module))
            self._endpoint = hub.Endpoint(lambda inputs: serve(*inputs), shape, module)
        else:
            signatures = ["generator", "serving_default", "default"]
            self._endpoint = hub.find_endpoint(module, signatures, handle)
        if hasattr(module, "training_networks"):  # Release 0.1.0 stored neither attribute.
            self.training_networks = [name.decode() for name in module.training_networks.numpy()]
            self.has_continuous_latents = bool(module.has_continuous_latents.numpy())

    @property
    def is_library_export(self) -> bool:
        return hasattr(self._endpoint.module, "format_version")

    @property
    def is_compare_gan_module(self) -> bool:
        return "generator" in self._endpoint.module.signatures

    def call(self, inputs: TensorTree) -> Tensor:
        outputs = self._endpoint(inputs)
        return ops.cast(
            hub.select_main_output(outputs, ["default", "generated"], "The module"), "float32"
        )

    def resolve_class_weights(
        self, labels: ArrayLike | None, count: int, seed: int
    ) -> np.ndarray | None:
        weights = super().resolve_class_weights(labels, count, seed)
        can_blend = hasattr(self._endpoint.module, "serve_weights")
        if not (weights is None or can_blend or np.isin(weights, (0, 1)).all()):
            raise ValueError("This export cannot blend classes. Export its model again.")
        return weights

    def get_exported_state(self) -> list[object]:
        return [self._endpoint.module]

    def save_assets(self, directory: str) -> None:
        shutil.copytree(self._module_directory, Path(directory) / "module")

    def load_assets(self, directory: str) -> None:
        self._load_module(str(Path(directory) / "module"), "The stored module")

    def get_config(self) -> Config:
        shapes = {"latent_dim": self.latent_dim, "example_shape": self.example_shape}
        return {**super().get_config(), **shapes, "class_names": self.class_names}

    @classmethod
    def from_config(cls, config: Config, custom_objects: dict[str, object] | None = None) -> Self:
        if not is_safe_mode_disabled():
            raise ValueError(
                "This mixture contains a SavedModel, which is a program. If you trust the file, "
                "load it with `safe_mode=False`, or pass --trust."
            )
        return super().from_config(config, custom_objects)
