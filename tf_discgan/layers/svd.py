"""Layers whose kernel is stored as U diag(e) V' (Jiang et al., spectrum control)."""

from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from tf_discgan.backend.types import Config, Tensor
from tf_discgan.layers.base import (
    ConstraintLike,
    ConvOperation,
    DenseOperation,
    KernelLayer,
    RegularizerLike,
    ResampledConv2D,
)
from tf_discgan.layers.regularizers import Orthonormality
from tf_discgan.utils.serialization import serializable

_DEFAULT_FACTOR_REGULARIZER = Orthonormality()
_COMMON_CONFIG_KEYS = (
    "name",
    "trainable",
    "dtype",
    "activation",
    "use_bias",
    "bias_regularizer",
    "bias_constraint",
    "activity_regularizer",
)


class FactoredKernel(KernelLayer):
    """Stores the fan_in x fan_out kernel matrix as U diag(e) V', of rank min(fan_in, fan_out)."""

    keras_class: ClassVar[type[keras.Layer]]
    shared_config_keys: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        *args: Any,
        spectrum_regularizer: RegularizerLike = None,
        spectrum_constraint: ConstraintLike = None,
        factor_regularizer: RegularizerLike = _DEFAULT_FACTOR_REGULARIZER,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.spectrum_regularizer = keras.regularizers.get(spectrum_regularizer)
        self.spectrum_constraint = keras.constraints.get(spectrum_constraint)
        self.factor_regularizer = keras.regularizers.get(factor_regularizer)

    def _add_kernel_weights(self, fan_in: int, fan_out: int) -> None:
        rank = min(fan_in, fan_out)
        self.u, self.v = (
            self.add_weight(
                name=name,
                shape=(row_count, rank),
                # A reused initializer repeats its values, and U = V would give the identity.
                initializer=type(self.kernel_initializer).from_config(
                    self.kernel_initializer.get_config()
                ),
                regularizer=self.factor_regularizer,
                autocast=False,
            )
            for name, row_count in [("u", fan_in), ("v", fan_out)]
        )
        self.e = self.add_weight(
            name="e",
            shape=(rank,),
            initializer="ones",
            regularizer=self.spectrum_regularizer,
            constraint=self.spectrum_constraint,
            autocast=False,
        )

    def _compose_kernel(self, training: bool) -> Tensor:
        # Scale the square factor, which is the smaller.
        if self.u.shape[0] < self.v.shape[0]:
            left, right = ops.multiply(self.u, self.e), self.v
        else:
            left, right = self.u, ops.multiply(self.v, self.e)
        return ops.reshape(ops.matmul(left, ops.transpose(right)), self.kernel_shape)

    @property
    def singular_values(self) -> Tensor:
        """`|e|` in descending order: the singular values, if U and V are orthonormal."""
        if not self.built:
            raise AttributeError(f"Build {self.name} before reading its `singular_values`.")
        return -ops.sort(-ops.abs(self.e))

    @classmethod
    def from_layer(cls, layer: keras.Layer, **spectrum_settings: Any) -> Self:
        """Creates an SVD layer that computes the same function as a built-in Keras layer.

        Args:
            layer: A built `Dense` for `SVDDense`, or a built channels-last `Conv2D` with one
                group for `SVDConv2D`.
            **spectrum_settings: `spectrum_regularizer`, `spectrum_constraint` and
                `factor_regularizer`.

        Returns:
            A built layer whose factors are the SVD of `layer.kernel`.

        Example:

        >>> dense = keras.layers.Dense(4)
        >>> dense.build((None, 8))
        >>> tuple(dg.SVDDense.from_layer(dense).kernel.shape)
        (8, 4)
        """
        if not isinstance(layer, cls.keras_class) or not layer.built:
            raise ValueError(
                f"`layer` must be a built {cls.keras_class.__name__}. Received: layer={layer}"
            )
        config = layer.get_config()
        if config.get("groups", 1) != 1 or config.get("data_format") == "channels_first":
            raise ValueError(
                f"Layer {layer.name} must be channels-last and have one group. Received: "
                f"data_format={config.get('data_format')!r}, groups={config.get('groups', 1)}"
            )
        settings = {name: config[name] for name in cls.shared_config_keys if name in config}
        factored_layer = cls(**settings, **spectrum_settings)
        kernel = ops.convert_to_numpy(layer.kernel)
        factored_layer.build((None,) * (kernel.ndim - 1) + (kernel.shape[-2],))
        u, e, vt = np.linalg.svd(kernel.reshape(-1, kernel.shape[-1]), full_matrices=False)
        factored_layer.set_weights([u, vt.T, e] + ([layer.bias.numpy()] if layer.use_bias else []))
        return factored_layer

    def fold(self) -> keras.layers.Layer:
        """Creates an equivalent layer with the composed kernel, for inference.

        Returns:
            A built `Dense` or `Conv2D`, or a `ResampledConv2D` if `resample` or `whiten` is set.
        """
        config = self.get_config()
        settings = {name: config[name] for name in self.shared_config_keys if name in config}
        if resampling_settings := {
            name: config[name] for name in ("resample", "whiten") if config.get(name)
        }:
            layer = ResampledConv2D(**settings, **resampling_settings)
        else:
            layer = self.keras_class(**settings)
        kernel = ops.convert_to_numpy(self.kernel)
        layer.build((None,) * (kernel.ndim - 1) + (kernel.shape[-2],))
        layer.set_weights([kernel] + ([] if self.bias is None else [self.bias.numpy()]))
        return layer

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "spectrum_regularizer": keras.regularizers.serialize(self.spectrum_regularizer),
            "spectrum_constraint": keras.constraints.serialize(self.spectrum_constraint),
            "factor_regularizer": keras.regularizers.serialize(self.factor_regularizer),
        }


@serializable
class SVDDense(FactoredKernel, DenseOperation):
    """A `Dense` layer whose kernel is stored as `U diag(e) V'`.

    The singular values are the weight `e`, so they can be regularized or constrained. The
    factorisation has full rank, `min(input_dim, units)`.

    Args:
        units: Size of the output's last dimension.
        spectrum_regularizer: Regularizer of `e`, such as `DOptimalDecay()`.
        spectrum_constraint: Constraint on `e`, such as `NormalizedSpectrum()`.
        factor_regularizer: Regularizer that keeps `U` and `V` orthonormal, so that `|e|` are the
            singular values. Defaults to `Orthonormality()`.
        kernel_initializer: Initializer of `U` and `V`, which should be orthogonal, as the default
            is. `e` is initialised to 1.
        **kwargs: `activation`, `use_bias`, `bias_initializer`, `bias_regularizer` and
            `bias_constraint`, as in `keras.layers.Dense`; base layer arguments.

    Returns:
        When called, a tensor of shape `(batch_size, ..., units)`.

    Example:

    >>> layer = dg.SVDDense(4, spectrum_constraint=dg.NormalizedSpectrum())
    >>> tuple(layer(keras.ops.ones((2, 8))).shape)
    (2, 4)
    >>> keras.ops.convert_to_numpy(layer.singular_values).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """

    keras_class = keras.layers.Dense
    shared_config_keys = (*_COMMON_CONFIG_KEYS, "units")


@serializable
class SVDConv2D(FactoredKernel, ConvOperation):
    """A channels-last `Conv2D` layer whose kernel is stored as `U diag(e) V'`.

    The factorisation is that of the kernel reshaped to a matrix with `filters` columns.

    Args:
        filters: Number of output channels.
        kernel_size: Integer or pair of integers, the height and width of the window.
        spectrum_regularizer: Regularizer of `e`, such as `DOptimalDecay()`.
        spectrum_constraint: Constraint on `e`, such as `NormalizedSpectrum()`.
        factor_regularizer: Regularizer that keeps `U` and `V` orthonormal, so that `|e|` are the
            singular values. Defaults to `Orthonormality()`.
        kernel_initializer: Initializer of `U` and `V`, which should be orthogonal, as the default
            is. `e` is initialised to 1.
        **kwargs: The other arguments of `ResampledConv2D`, except `kernel_regularizer` and
            `kernel_constraint`.

    Returns:
        When called, a tensor of shape `(batch_size, new_height, new_width, filters)`.

    Example:

    >>> layer = dg.SVDConv2D(4, 3, padding="same", spectrum_regularizer=dg.DOptimalDecay())
    >>> tuple(layer(keras.ops.ones((1, 8, 8, 3))).shape)
    (1, 8, 8, 4)
    >>> type(layer.fold()).__name__
    'Conv2D'
    """

    keras_class = keras.layers.Conv2D
    shared_config_keys = (
        *_COMMON_CONFIG_KEYS,
        "filters",
        "kernel_size",
        "strides",
        "padding",
        "dilation_rate",
    )
