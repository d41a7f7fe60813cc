"""The base class of every model, which adds saving, export and publishing."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import keras

from tf_discgan.backend.types import Config
from tf_discgan.data.validation import SIGNED_RANGE
from tf_discgan.models.latents import LatentModel
from tf_discgan.utils.arguments import check_choice
from tf_discgan.utils.files import write_atomically
from tf_discgan.utils.serialization import FORMAT_VERSION, check_format_version

# For each format of `export`, a function of (model, path, overwrite) that returns the names of the
# signatures. `saving` registers the entries, since importing it here would be circular.
EXPORTERS: dict[str, Callable[["GenerativeModel", Path, bool], list[str]]] = {}
# Likewise, the function behind `push_to_hub`.
UPLOADERS: dict[str, Callable[..., str]] = {}


class GenerativeModel(LatentModel):
    """A model with sampling, latent operations, `save`, `export` and `push_to_hub`."""

    def _write_atomically(
        self,
        write: Callable[..., object],
        filepath: str | os.PathLike[str],
        overwrite: bool,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """Keras writes in place, so a failure would corrupt the previous file."""
        self.prepare_to_sample()
        is_single_file = str(filepath).endswith((".keras", ".weights.h5")) and not (args or kwargs)
        if overwrite and is_single_file and "://" not in str(filepath):
            with write_atomically(Path(filepath)) as temporary_path:
                write(temporary_path)
        else:
            write(filepath, overwrite, *args, **kwargs)

    def save(
        self, filepath: str | os.PathLike[str], overwrite: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        """Saves the model, with its optimizers if it has any, for `dg.load_model`.

        With the default arguments a local file is replaced atomically.

        Args:
            filepath: A path that ends in ".keras".
            overwrite: Whether to replace an existing file without prompting.
            *args: Passed to `keras.Model.save`.
            **kwargs: Passed to `keras.Model.save`.

        Example:
            dg.Sampler(dg.networks.mlp_generator(2)).save("model.keras")
        """
        self._write_atomically(super().save, filepath, overwrite, *args, **kwargs)

    def save_weights(
        self, filepath: str | os.PathLike[str], overwrite: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        self._write_atomically(super().save_weights, filepath, overwrite, *args, **kwargs)

    def get_exported_state(self) -> list[object]:
        """Returns the TensorFlow objects that `call` reads."""
        return [variable.value for variable in self.variables]

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        overwrite: bool = False,
    ) -> None:
        """Writes the generator in a format that runs without this package.

        Args:
            filepath: For a SavedModel, a new or empty directory, or a previous export of this
                model. Otherwise a new file that ends with .onnx, .tflite or .keras.
            format: "tf_saved_model", "onnx", "litert" or "keras". "onnx" and "litert" require the
                extras of those names. A mixture supports only "tf_saved_model".
            verbose: Whether to print the path and the signatures.
            overwrite: Whether to replace an existing file or SavedModel. A directory with other
                files is never replaced.

        Example:
            dg.Sampler(dg.networks.mlp_generator(2)).export("exported")
            module = tf.saved_model.load("exported")
            examples = module.sample(8, 0)
        """
        check_choice("format", format, EXPORTERS)
        signatures = EXPORTERS[format](self, Path(filepath).expanduser().resolve(), overwrite)
        if verbose:
            print(f"Wrote {filepath}, with the signatures {', '.join(signatures)}.")

    def push_to_hub(
        self,
        repository: str,
        private: bool = True,
        description: str = "",
        scores: Mapping[str, object] | None = None,
        include_stored_samples: bool = False,
    ) -> str:
        """Uploads the model, a sample grid and a card to Hugging Face, in one commit.

        It uses the token of `hf auth login` or `HF_TOKEN`. For a model that was loaded from a run,
        the card has the run's settings and scores.

        Args:
            repository: "owner/name". `dg.load_model("hf://owner/name")` then loads the model.
            private: Whether a new repository is private. An existing one is left as it is.
            description: Plain text for the card, such as the source and licence of the data.
            scores: Scores for the card by name, such as `dg.evaluate(model, data).intervals`.
            include_stored_samples: Whether to allow a mixture that contains stored images.

        Returns:
            The repository's URL.
        """
        upload = UPLOADERS["hugging_face"]
        return upload(self, repository, private, description, scores, include_stored_samples)

    def get_config(self) -> Config:
        config = {"name": self.name, "format_version": FORMAT_VERSION}
        return config | {"training_networks": list(self.training_networks)}

    @classmethod
    def from_config(cls, config: Config, custom_objects: dict[str, object] | None = None) -> Self:
        config = dict(config)
        check_format_version(config.pop("format_version"), "This model")
        training_networks = config.pop("training_networks", [])
        arguments = keras.saving.deserialize_keras_object(config, custom_objects)
        # Keras would build the networks last, but the constructor needs their shapes and weights.
        for name, component in arguments.items():
            if isinstance(component, keras.Layer) and not component.built:
                component.build_from_config(config[name].get("build_config"))
        if (
            "generator" in arguments
        ):  # A stored generator was rescaled or checked before it was saved.
            arguments["output_range"] = SIGNED_RANGE
        model = cls(**arguments)
        model.training_networks = sorted({*model.training_networks, *map(str, training_networks)})
        return model
