"""Presets, as frozen records of settings. Importing them loads no deep-learning library."""

import dataclasses
import typing
from dataclasses import replace
from typing import Any


@dataclasses.dataclass(frozen=True)
class Preset:
    """The settings of a GAN, with defaults for `patch`. docs/presets.md explains each setting.

    A run that was stored before a setting existed resumes with the field's
    `metadata["former_value"]`, or with its default if that key is absent.
    """

    summary: str
    image_shape: tuple | None = None
    classes: int | tuple = 0
    network: str = "patch"
    backbone: str = "mobilenet_v2"
    width: int = 16
    generator_width: int | None = None
    latent_dim: int = 64
    objective: str = "discrepancy"
    norm: str = "nuclear"
    embedding_dim: int = 16
    bounded: bool | None = None
    momentum: float | int | None = None
    constant: float = 1.0
    straight_through: bool = False
    power_iterations: int | None = None
    control: str = "power_iteration"
    orthonormality: float = 1.5
    gradient_penalty: float = 0.0
    learning_rate: float = 3e-3
    beta_1: float = 0.0
    beta_2: float = 0.99
    batch_size: int = 32
    discriminator_steps: int = 1
    simultaneous: bool = False
    average_decay: float = 0.999
    augment: bool | str = "auto"
    precision: str | None = None
    rate_decay: float = 1.0
    held_out_fraction: float = 0.0
    steps: int | None = None
    seed: int = 0


_MNIST_SHAPE = (28, 28, 1)
_CIFAR_SHAPE = (32, 32, 3)
_STL_SHAPE = (48, 48, 3)
_LARGE_SHAPE = (128, 128, 3)

# The paper's appendices were unavailable, so the sizes, learning rate and penalty weight are
# assumptions.
_PAPER_DGAN = Preset(
    "",
    network="dcgan",
    width=64,
    latent_dim=128,
    norm="spectral",
    embedding_dim=32,
    control="weight_clipping",
    gradient_penalty=1.0,
    learning_rate=1e-3,
    batch_size=64,
    augment=False,
    steps=100_000,
)
_CNN = Preset(
    "",
    network="cnn",
    width=64,
    latent_dim=128,
    objective="non_saturating",
    orthonormality=10.0,
    learning_rate=2e-4,
    beta_1=0.5,
    beta_2=0.999,
    batch_size=64,
    augment=False,
    steps=100_000,
)
_RESNET = replace(
    _CNN, network="resnet", objective="hinge", beta_1=0.0, beta_2=0.9, discriminator_steps=5
)
_SPECTRUM_BASE_PRESETS = {
    "cifar10": replace(_CNN, summary="standard CNN, CIFAR-10", image_shape=_CIFAR_SHAPE),
    "stl10": replace(_CNN, summary="standard CNN, STL-10", image_shape=_STL_SHAPE, steps=200_000),
    "cifar10_resnet": replace(_RESNET, summary="ResNet, CIFAR-10", image_shape=_CIFAR_SHAPE),
    "stl10_resnet": replace(_RESNET, summary="ResNet, STL-10", image_shape=_STL_SHAPE),
    "imagenet": replace(
        _RESNET, summary="ResNet, ImageNet", image_shape=_LARGE_SHAPE, steps=450_000
    ),
}
_SPECTRUM_METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "svdgan": ("SVD layers", {"control": "d_optimal"}),
    "sngan": ("Power iteration", {"control": "power_iteration"}),
    "wgan_gp": (
        "Gradient penalty",
        {
            "objective": "wasserstein",
            "control": "none",
            "gradient_penalty": 10.0,
            "beta_2": 0.9,
            "discriminator_steps": 5,
        },
    ),
}

_SVDGAN = Preset(
    "Hinge loss with SVD layers; any image shape",
    objective="hinge",
    control="d_optimal",
    orthonormality=3.0,
    learning_rate=1e-3,
)

# The defaults that each preset changes when its network is "backbone".
_SHARED_BACKBONE_SETTINGS = {"batch_size": 16, "augment": True}
_BACKBONE_SETTINGS: dict[str, dict[str, Any]] = {
    "dgan": _SHARED_BACKBONE_SETTINGS
    | {
        "learning_rate": 2e-3,
        "embedding_dim": 32,
        "momentum": 0.8,
        "constant": 0.4,
        "straight_through": True,
    },
    "svdgan": _SHARED_BACKBONE_SETTINGS,
    "sngan": _SHARED_BACKBONE_SETTINGS | {"learning_rate": 2e-3},
}
_BACKBONE_DGAN = Preset("", network="backbone", **_BACKBONE_SETTINGS["dgan"])
_CIFAR_BACKBONE = replace(
    _BACKBONE_DGAN,
    summary="Discrepancy, CIFAR-10",
    image_shape=_CIFAR_SHAPE,
    generator_width=32,
    augment=False,
    rate_decay=0.4,
    steps=10_408,
)
_GENERAL_SETTINGS: dict[str, Any] = {"network": "auto", "held_out_fraction": 0.1}

PRESETS: dict[str, Preset] = {
    "dgan": Preset("Discrepancy, tuned to learn quickly; any image shape", **_GENERAL_SETTINGS),
    "svdgan": replace(_SVDGAN, **_GENERAL_SETTINGS),
    "sngan": Preset(
        "Hinge loss with power iteration; any image shape",
        objective="hinge",
        learning_rate=6e-3,
        **_GENERAL_SETTINGS,
    ),
    "dgan_mnist_small": Preset("Discrepancy, MNIST", _MNIST_SHAPE, width=32, steps=42_000),
    "dgan_mnist_conditional_small": Preset(
        "Discrepancy, MNIST with its ten classes", _MNIST_SHAPE, 10, steps=12_000
    ),
    "dgan_fashion_mnist_small": Preset(
        "Discrepancy, Fashion-MNIST", _MNIST_SHAPE, width=32, steps=25_000
    ),
    "dgan_cifar10_small": _CIFAR_BACKBONE,
    "dgan_cifar10_conditional_small": replace(
        _CIFAR_BACKBONE, summary="Discrepancy, CIFAR-10 with its ten classes", classes=10
    ),
    "dgan_flowers_small": replace(
        _BACKBONE_DGAN, summary="Discrepancy, flower photos", image_shape=_LARGE_SHAPE, steps=9000
    ),
    "svdgan_cifar10_small": replace(
        _SVDGAN, summary="SVD layers, CIFAR-10", image_shape=_CIFAR_SHAPE, width=32, steps=14_000
    ),
    **{
        f"dgan_{name}": replace(
            _PAPER_DGAN, summary=f"The paper's DGAN, {dataset_title}", image_shape=shape
        )
        for name, dataset_title, shape in [
            ("mnist", "MNIST", _MNIST_SHAPE),
            ("cifar10", "CIFAR-10", _CIFAR_SHAPE),
            ("cifar100", "CIFAR-100", _CIFAR_SHAPE),
            ("celeba", "CelebA", _LARGE_SHAPE),
        ]
    },
    **{
        f"{method}_{name}": replace(
            base_preset, summary=f"{title}, {base_preset.summary}", **overrides
        )
        for method, (title, overrides) in _SPECTRUM_METHODS.items()
        for name, base_preset in _SPECTRUM_BASE_PRESETS.items()
    },
    "svdgan_imagenet_conditional": replace(
        _SPECTRUM_BASE_PRESETS["imagenet"],
        summary="SVD layers, ResNet, ImageNet with its 1,000 classes",
        control="d_optimal",
        classes=1000,
    ),
}

_MIN_BACKBONE_SIDE = 32

ENSEMBLES = {
    "edgan_cifar10": "A mixture of five CIFAR-10 generators from TF-Hub; Python only",
    "edgan_cifar10_small": "A mixture of five of our CIFAR-10 generators",
}
# The members of edgan_cifar10, as paths on TF-Hub.
HUB_GENERATORS = [
    f"google/compare_gan/model_{number}_cifar10_resnet_cifar/1" for number in range(11, 16)
]
# The settings of `discgan train` that are not part of the model.
RUN_SETTINGS = ("rate_decay", "held_out_fraction")
FINE_TUNING_SETTINGS = (
    "learning_rate",
    "batch_size",
    "augment",
    "average_decay",
    "precision",
    "seed",
)


def get_preset(name: str, /, **overrides: Any) -> Preset:
    if name in PRESETS and not overrides:
        return PRESETS[name]
    from tf_discgan.utils.arguments import check_choice

    if name in ENSEMBLES:
        raise ValueError(
            f"The preset {name} is a mixture, and has no training settings. "
            "Use `discgan ensemble` to fit one."
        )
    check_choice("preset", name, PRESETS)
    setting_types = typing.get_type_hints(Preset)
    del setting_types["summary"]
    for setting, value in overrides.items():
        check_choice("setting", setting, setting_types)
        overrides[setting] = value = _convert_to_builtin(value)
        expected_type = setting_types[setting]
        is_schedule = (
            setting == "learning_rate" and hasattr(value, "get_config") and callable(value)
        )
        if not (
            is_schedule
            or isinstance(value, int | float if expected_type is float else expected_type)
        ):
            type_name = getattr(expected_type, "__name__", expected_type)
            raise ValueError(
                f"The setting `{setting}` must be {type_name}; its default "
                f"in {name} is {getattr(PRESETS[name], setting)!r}. Received: {setting}={value!r}"
            )
    return _resolve_network(name, overrides)


def _resolve_network(name: str, overrides: dict[str, Any]) -> Preset:
    """Applies `overrides`, and resolves `network="auto"` if the image shape is known."""
    preset = replace(PRESETS[name], **overrides)
    network, shape = preset.network, preset.image_shape
    if network == "auto" and shape:
        is_supported = (
            shape[2:] == (3,) and min(side or 0 for side in shape[:2]) >= _MIN_BACKBONE_SIDE
        )
        network = "backbone" if is_supported else "patch"
    defaults = _BACKBONE_SETTINGS.get(name, {}) if network == "backbone" else {}
    settings: dict[str, Any] = {**defaults, **overrides, "network": network}
    return replace(preset, **settings)


def get_former_values() -> dict[str, object]:
    """Maps each setting to the value that reproduces the behaviour from before it existed."""
    return {
        field.name: field.metadata.get("former_value", field.default)
        for field in dataclasses.fields(Preset)
        if field.name not in ("summary", "steps")
    }


def validate_fine_tuning_settings(overrides: dict[str, Any]) -> dict[str, Any]:
    """Validates `overrides`, and rejects the settings that are fixed by the trained networks."""
    from tf_discgan.utils.arguments import check_choice

    for name in overrides:
        check_choice("setting for a trained model", name, FINE_TUNING_SETTINGS)
    validated_preset = get_preset("dgan", **overrides)
    return {name: getattr(validated_preset, name) for name in overrides}


def _convert_to_builtin(value: Any) -> object:
    """Converts a NumPy value, list or TensorShape to a Python scalar or tuple."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(value) if isinstance(value, list) or hasattr(value, "as_list") else value
