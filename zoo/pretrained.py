"""The trained models bundled with the package. Listing them loads no deep-learning library."""

from pathlib import Path
from typing import TYPE_CHECKING

from zoo.presets import ENSEMBLES, PRESETS, validate_fine_tuning_settings

if TYPE_CHECKING:
    from tf_discgan.models.base import GenerativeModel

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")


def list_names() -> list[str]:
    return [
        name
        for name in (*PRESETS, *ENSEMBLES)
        if (WEIGHTS_DIRECTORY / name / "model.keras").is_file()
    ]


def get_model_path(name: str) -> Path:
    if name not in list_names():
        raise ValueError(
            f"The preset {name} has no trained weights. Train it, or use a pretrained preset: "
            f"{', '.join(list_names())}."
        )
    return WEIGHTS_DIRECTORY / name / "model.keras"


def resolve_source(source: str) -> str:
    """Resolves a preset name to its model path. An existing path `source` takes precedence."""
    from tf_discgan.utils.arguments import suggest_name

    if Path(source).exists() or not source.isidentifier():
        return source
    if source in (*PRESETS, *ENSEMBLES):
        return str(get_model_path(source))
    if hint := suggest_name(source, list_names(), cutoff=0.8):
        raise FileNotFoundError(f"{source} does not exist.{hint}")
    return source


def load_preset(name: str, **overrides: object) -> "GenerativeModel":
    """Loads a bundled model. A GAN has both networks and reset optimizers, for fine-tuning."""
    from tf_discgan import load_model
    from zoo.builder import apply_precision

    model_path, settings = get_model_path(name), validate_fine_tuning_settings(overrides)
    model = load_model(model_path)
    if name not in PRESETS:
        return model
    precision = settings.pop("precision", None)
    return apply_precision(model.fine_tune(**settings) if settings else model, precision)
