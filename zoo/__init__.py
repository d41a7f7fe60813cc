"""The model zoo. Each preset is a function: `zoo.dgan_cifar10(width=32)` is a compiled GAN."""

import importlib.util
from typing import TYPE_CHECKING, Any, Protocol

from zoo import pretrained as _pretrained
from zoo.presets import ENSEMBLES, FINE_TUNING_SETTINGS, HUB_GENERATORS, PRESETS, get_preset

if TYPE_CHECKING:
    from tf_discgan import EDGAN, GAN

_PRESET_DOCSTRING = """{summary}.

Args:
    image_shape: `(height, width, channels)`. {shape_default}
    pretrained: Whether to load trained weights; see `zoo.names(pretrained=True)`. Only these
        settings can then be overridden:
        {fine_tuning_settings}.
    **overrides: Settings that replace the defaults below. See docs/presets.md.

Returns:
    A compiled `GAN`.

Example:
    gan = zoo.{name}({shape_argument}width=8)
    images = gan.sample(4, seed=0)

Defaults:
    {defaults}
"""


class _PresetFunction(Protocol):
    def __call__(
        self,
        image_shape: tuple[int, ...] | None = None,
        *,
        pretrained: bool = False,
        **overrides: object,
    ) -> "GAN": ...


def names(pretrained: bool = False) -> list[str]:
    """Lists the preset names.

    Args:
        pretrained: Whether to list only the presets whose trained weights are bundled.

    Returns:
        The names, each of which is a function in `zoo`.

    Example:
        name = zoo.names(pretrained=True)[0]
        gan = getattr(zoo, name)(pretrained=True)
    """
    return _pretrained.list_names() if pretrained else [*PRESETS, *ENSEMBLES]


def edgan_cifar10(pretrained: bool = False, **settings: Any) -> "EDGAN":
    """Builds a mixture of the five CIFAR-10 generators of Lucic et al. (2018), from TF-Hub.

    Args:
        pretrained: Must be False, because no fitted mixture weights are bundled.
        **settings: Keyword arguments of `EDGAN`. `objective` defaults to the paper's, "spectral".

    Returns:
        An `EDGAN` whose mixture weights are uniform until `fit`.

    Example:
        mixture = zoo.edgan_cifar10()  # Downloads the generators.
        images = mixture.sample(4, seed=0)
    """
    from tf_discgan import EDGAN
    from tf_discgan.backbones.hub import resolve_handle

    if pretrained:
        return _pretrained.load_preset("edgan_cifar10")
    settings.setdefault("objective", "spectral")
    return EDGAN([resolve_handle(path) for path in HUB_GENERATORS], **settings)


def edgan_cifar10_small(pretrained: bool = False, **settings: Any) -> "EDGAN":
    """Builds a mixture of five bundled CIFAR-10 generators.

    Args:
        pretrained: Whether to load the fitted weights and cells. Otherwise it is uniform until
            `fit`. The generators are trained in both cases.
        **settings: Keyword arguments of `EDGAN`, which apply to the next `fit`.

    Returns:
        An `EDGAN`.

    Example:
        mixture = zoo.edgan_cifar10_small(pretrained=True)
        images = mixture.sample(4, seed=0)
    """
    from tf_discgan import EDGAN

    pretrained_mixture = _pretrained.load_preset("edgan_cifar10_small")
    config = pretrained_mixture.get_config()
    stored_settings = {name: config[name] for name in ("embedding", "count")}
    mixture = EDGAN(list(pretrained_mixture.members), **(stored_settings | settings))
    if pretrained:
        mixture.mixture_weights = pretrained_mixture.mixture_weights
        mixture.training_networks = list(pretrained_mixture.training_networks)
        if mixture.cell_classifier is not None:
            arrays = pretrained_mixture.cell_classifier.get_arrays()
            mixture.cell_classifier.load_own_variables(arrays)
    return mixture


def _format_preset_docstring(name: str) -> str:
    defaults = dict(vars(PRESETS[name]))
    summary, image_shape = defaults.pop("summary"), defaults.pop("image_shape")
    return _PRESET_DOCSTRING.format(
        name=name,
        summary=summary,
        shape_default=f"Defaults to `{image_shape}`." if image_shape else "Required.",
        shape_argument="" if image_shape else "image_shape=(32, 32, 3), ",
        fine_tuning_settings=", ".join(FINE_TUNING_SETTINGS),
        defaults="\n    ".join(f"{setting}={value!r}" for setting, value in defaults.items()),
    )


def __dir__() -> list[str]:
    return [*globals(), *PRESETS]


def __getattr__(name: str) -> _PresetFunction:
    if name not in PRESETS:
        hint = ""
        # Python also calls this for dunder names, and before it imports a submodule.
        if name.isidentifier() and name[0] != "_" and not importlib.util.find_spec(f"zoo.{name}"):
            from tf_discgan.utils.arguments import suggest_name

            hint = suggest_name(name, names())
        raise AttributeError(f"zoo has no preset {name!r}.{hint} `zoo.names()` lists the presets.")

    def build_preset(
        image_shape: tuple[int, ...] | None = None, *, pretrained: bool = False, **overrides: object
    ) -> "GAN":
        from zoo.builder import build_gan

        if image_shape is not None:
            overrides["image_shape"] = image_shape
        if pretrained:
            return _pretrained.load_preset(name, **overrides)
        return build_gan(get_preset(name, **overrides))

    build_preset.__name__ = build_preset.__qualname__ = name
    build_preset.__doc__ = _format_preset_docstring(name)
    return build_preset
