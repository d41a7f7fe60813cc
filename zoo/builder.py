"""Builds a compiled GAN from a preset's settings."""

import functools
import math
from collections.abc import Callable

import tf_discgan as dg  # isort: skip  (It must load before Keras, to turn oneDNN on.)

import keras

from tf_discgan import networks
from tf_discgan.backend.precision import PRECISIONS, get_default_precision, set_precision
from tf_discgan.data.labels import validate_class_names
from tf_discgan.data.validation import SIGNED_RANGE
from tf_discgan.models.gan import MAX_DISCRIMINATOR_STEPS
from tf_discgan.utils.arguments import MAX_BATCH_SIZE, check_choice, check_integer
from tf_discgan.utils.seeds import seed_initializers
from zoo.presets import Preset

type _NetworkBuilder = Callable[..., keras.Model]

_NETWORK_BUILDERS: dict[str, tuple[_NetworkBuilder, _NetworkBuilder]] = {
    "backbone": (networks.residual_generator, networks.backbone_discriminator),
    "patch": (networks.patch_generator, networks.patch_discriminator),
    "dcgan": (networks.dcgan_generator, networks.dcgan_discriminator),
    "cnn": (networks.cnn_generator, networks.cnn_discriminator),
    "resnet": (networks.resnet_generator, networks.resnet_discriminator),
}
_BASELINE_OBJECTIVES = {
    "hinge": dg.HingeLoss,
    "non_saturating": dg.NonSaturatingLoss,
    "wasserstein": dg.WassersteinLoss,
}
_SETTING_MAXIMUMS = {
    "width": 512,
    "latent_dim": 4096,
    "embedding_dim": 4096,
    "batch_size": MAX_BATCH_SIZE,
    "discriminator_steps": MAX_DISCRIMINATOR_STEPS,
}


def apply_precision(gan: dg.GAN, precision: str | None) -> dg.GAN:
    """Sets the dtype policy (None: the device's default) and recompiles to update loss scaling."""
    if precision is not None:
        check_choice("precision", precision, PRECISIONS)
    precision = precision or get_default_precision()
    for network in (gan.generator, gan.discriminator):
        set_precision(network, precision)
    gan.compile()
    return gan


def _validate_preset(preset: Preset) -> None:
    check_choice("network", preset.network, ["auto", *_NETWORK_BUILDERS])
    check_choice("objective", preset.objective, ["discrepancy", *_BASELINE_OBJECTIVES])
    for name, maximum in _SETTING_MAXIMUMS.items():
        check_integer(name, getattr(preset, name), maximum=maximum)
    if preset.generator_width is not None:
        check_integer("generator_width", preset.generator_width, maximum=_SETTING_MAXIMUMS["width"])
    if not (callable(preset.learning_rate) or 0 < preset.learning_rate < math.inf):
        raise ValueError(
            "`learning_rate` must be positive and finite. "
            f"Received: learning_rate={preset.learning_rate}"
        )
    if not preset.gradient_penalty >= 0:
        raise ValueError(
            "`gradient_penalty` must be at least 0. "
            f"Received: gradient_penalty={preset.gradient_penalty}"
        )
    if not (0 <= preset.beta_1 < 1 and 0 <= preset.beta_2 < 1):
        raise ValueError(
            "`beta_1` and `beta_2` must be in [0, 1). "
            f"Received: beta_1={preset.beta_1}, beta_2={preset.beta_2}"
        )


def build_gan(preset: Preset) -> dg.GAN:
    _validate_preset(preset)
    image_shape = preset.image_shape
    if image_shape is None:
        raise ValueError(
            "This preset supports images of any size. Pass `image_shape`, such as "
            "`image_shape=(32, 32, 3)`. Received: image_shape=None"
        )
    objective: dg.Objective
    if preset.objective == "discrepancy":
        objective = dg.DiscrepancyLoss(
            preset.norm,
            preset.power_iterations,
            preset.bounded,
            preset.momentum,
            preset.constant,
            preset.straight_through,
        )
        output_count = preset.embedding_dim
    else:
        objective, output_count = _BASELINE_OBJECTIVES[preset.objective](), 1
    penalties: list[dg.Penalty] = []
    if preset.gradient_penalty:
        penalties.append(dg.GradientPenalty(preset.gradient_penalty))
    if preset.control == "lipschitz":
        penalties.append(dg.LipschitzPenalty())
    class_names = validate_class_names(preset.classes)
    control = networks.get_control(preset.control, preset.orthonormality)
    build_generator, build_discriminator = _NETWORK_BUILDERS[preset.network]
    if preset.network == "backbone":
        build_discriminator = functools.partial(
            build_discriminator,
            backbone=preset.backbone,
            include_features=preset.objective == "discrepancy",
        )
    with seed_initializers(preset.seed):
        generator = build_generator(
            image_shape, preset.latent_dim, preset.generator_width or preset.width, len(class_names)
        )
        discriminator = build_discriminator(
            image_shape, output_count, preset.width, control, len(class_names)
        )
    gan = dg.GAN(
        generator,
        discriminator,
        objective,
        penalties,
        discriminator_steps=preset.discriminator_steps,
        simultaneous=preset.simultaneous,
        average_decay=preset.average_decay,
        augment=preset.augment,
        class_names=class_names,
        batch_size=preset.batch_size,
        seed=preset.seed,
        output_range=SIGNED_RANGE,
    )
    learning_rate = preset.learning_rate
    adam_arguments = (
        learning_rate if callable(learning_rate) else float(learning_rate),
        preset.beta_1,
        preset.beta_2,
    )
    gan.compile(keras.optimizers.Adam(*adam_arguments), keras.optimizers.Adam(*adam_arguments))
    return apply_precision(gan, preset.precision)
