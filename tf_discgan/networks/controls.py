"""Spectrum controls: the layer constructors from which a discriminator is built."""

import dataclasses
from collections.abc import Callable
from functools import partial

import keras

from tf_discgan.layers import constraints, regularizers
from tf_discgan.layers.base import ResampledConv2D
from tf_discgan.layers.power_iteration import SNConv2D, SNDense
from tf_discgan.layers.svd import SVDConv2D, SVDDense
from tf_discgan.utils.arguments import check_choice


@dataclasses.dataclass(frozen=True)
class Control:
    """A pair of layer constructors, to pass as the `control` of a discriminator builder.

    Args:
        dense: Constructor with the arguments of `keras.layers.Dense`.
        conv: Constructor with the arguments of `keras.layers.Conv2D`. `patch_discriminator` also
            passes `whiten`, and `resnet_discriminator` passes `resample`.

    Example:

    >>> control = dg.networks.Control(dense=dg.SVDDense, conv=dg.SNConv2D)
    >>> discriminator = dg.networks.patch_discriminator((16, 16, 3), control=control)
    """

    dense: Callable[..., keras.layers.Layer]
    conv: Callable[..., keras.layers.Layer]


def _create_plain_control(**settings: object) -> Control:
    return Control(partial(keras.layers.Dense, **settings), partial(ResampledConv2D, **settings))


def _create_svd_control(
    constraint: keras.constraints.Constraint | None = None,
    regularizer: keras.Regularizer | None = None,
) -> Control:
    settings = {
        "spectrum_constraint": constraint,
        "spectrum_regularizer": regularizer,
        "factor_regularizer": regularizers.Orthonormality(),
    }
    return Control(partial(SVDDense, **settings), partial(SVDConv2D, **settings))


CONTROLS = {
    "none": _create_plain_control(kernel_initializer="glorot_uniform"),
    "weight_clipping": _create_plain_control(
        kernel_initializer="glorot_uniform", kernel_constraint=constraints.WeightClipping()
    ),
    "power_iteration": Control(SNDense, SNConv2D),
    "orthogonal_regularizer": _create_plain_control(
        kernel_initializer="orthogonal", kernel_regularizer=regularizers.Orthonormality()
    ),
    "orthogonal": _create_svd_control(constraints.UnitSpectrum()),
    "normalize": _create_svd_control(constraints.NormalizedSpectrum()),
    "clip": _create_svd_control(constraints.ClippedSpectrum()),
    # Its hinge term couples all layers, so the `GAN` applies it as a `LipschitzPenalty`.
    "lipschitz": _create_svd_control(),
    "d_optimal": _create_svd_control(
        constraints.NormalizedSpectrum(), regularizers.DOptimalDecay()
    ),
    "divergence": _create_svd_control(
        constraints.ClippedSpectrum(), regularizers.DivergenceDecay()
    ),
}


def get_control(control: str | Control, orthonormality: float | None = None) -> Control:
    """Resolves the name of a spectrum control.

    Args:
        control: A key of `CONTROLS`, or a `Control`, which is returned unchanged.
        orthonormality: Weight of the named control's `Orthonormality` regularizer, if it has one.
            Defaults to `None`, which keeps the weight of 10.

    Returns:
        A `Control`.

    Example:

    >>> control = dg.networks.get_control("d_optimal", orthonormality=1.0)
    >>> control.dense(4).factor_regularizer.weight
    1.0
    """
    if isinstance(control, Control):
        return control
    check_choice("control", control, CONTROLS)
    base_control = CONTROLS[control]
    if orthonormality is None:
        return base_control
    overrides = {
        argument: regularizers.Orthonormality(orthonormality)
        for argument, value in getattr(base_control.dense, "keywords", {}).items()
        if isinstance(value, regularizers.Orthonormality)
    }
    return Control(
        partial(base_control.dense, **overrides), partial(base_control.conv, **overrides)
    )
