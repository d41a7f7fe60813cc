"""Dense and convolution operations whose kernel is composed from other weights."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
from keras import ops

from tf_discgan.backend.types import Config, Shape, Tensor
from tf_discgan.layers import resampling
from tf_discgan.layers.whitening import compute_patch_whitening
from tf_discgan.utils.arguments import check_choice, check_integer
from tf_discgan.utils.serialization import serializable

# The identifiers that `keras.activations.get` and its siblings resolve.
type ActivationLike = str | Config | Callable[[Tensor], Tensor] | None
type InitializerLike = str | Config | keras.Initializer
type RegularizerLike = str | Config | keras.Regularizer | None
type ConstraintLike = str | Config | keras.constraints.Constraint | None

_kernel_cache: contextvars.ContextVar[dict[int, Tensor] | None] = contextvars.ContextVar(
    "kernels", default=None
)


@contextlib.contextmanager
def cache_kernels() -> Iterator[None]:
    """Makes all calls of a layer within the block share one composed kernel."""
    token = _kernel_cache.set({})
    try:
        yield
    finally:
        _kernel_cache.reset(token)


# One subclass implements the operation, and another the parameterisation of the kernel.
class KernelLayer(keras.layers.Layer):
    """Computes `activation(operation(inputs, kernel) + bias)`."""

    def __init__(
        self,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "orthogonal",
        bias_initializer: InitializerLike = "zeros",
        bias_regularizer: RegularizerLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.activation = keras.activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.bias_constraint = keras.constraints.get(bias_constraint)

    def _compute_kernel_shape(self, channel_count: int) -> Shape:
        raise NotImplementedError

    def _apply_kernel(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        raise NotImplementedError

    def _add_kernel_weights(self, fan_in: int, fan_out: int) -> None:
        raise NotImplementedError

    def _compose_kernel(self, training: bool) -> Tensor:
        """Returns the effective kernel, in the variable dtype."""
        raise NotImplementedError

    def build(self, input_shape: Shape) -> None:
        if input_shape[-1] is None:
            raise ValueError(
                f"The last input dimension of layer {self.name} must be defined. "
                f"Received: input_shape={input_shape}"
            )
        self.kernel_shape = self._compute_kernel_shape(input_shape[-1])
        self._add_kernel_weights(math.prod(self.kernel_shape[:-1]), self.kernel_shape[-1])
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=self.kernel_shape[-1:],
                initializer=self.bias_initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
            )

    @property
    def kernel(self) -> Tensor:
        """The effective kernel, with the shape of the corresponding Keras layer's kernel."""
        if not self.built:
            raise AttributeError(f"Build {self.name} before reading its `kernel`.")
        return self._compose_kernel(training=False)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        kernels = _kernel_cache.get()
        if kernels is None:
            kernels = {}
        if id(self) not in kernels:
            kernel = self._compose_kernel(bool(training) and self.trainable)
            kernels[id(self)] = ops.cast(kernel, self.compute_dtype)
        outputs = self._apply_kernel(inputs, kernels[id(self)])
        if self.bias is not None:
            outputs = ops.add(outputs, self.bias)
        return self.activation(outputs)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "activation": keras.activations.serialize(self.activation),
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "bias_regularizer": keras.regularizers.serialize(self.bias_regularizer),
            "bias_constraint": keras.constraints.serialize(self.bias_constraint),
        }


class DenseOperation(KernelLayer):
    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = check_integer("units", units)

    def _compute_kernel_shape(self, channel_count: int) -> Shape:
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: channel_count})
        return (channel_count, self.units)

    def _apply_kernel(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return ops.matmul(inputs, kernel)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> Config:
        return {**super().get_config(), "units": self.units}


def _standardize_pair(name: str, value: int | Sequence[int]) -> Shape:
    values = tuple(value) if isinstance(value, (tuple, list)) else (value, value)
    if len(values) != 2:
        raise ValueError(
            f"`{name}` must be an integer or a pair of integers. Received: {name}={value!r}"
        )
    return tuple(check_integer(name, item) for item in values)


class ConvOperation(KernelLayer):
    """A channels-last convolution that folds `resample` and `whiten` into its kernel."""

    def __init__(
        self,
        filters: int,
        kernel_size: int | Shape,
        strides: int | Shape = 1,
        padding: str = "valid",
        dilation_rate: int | Shape = 1,
        resample: str | None = None,
        whiten: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = check_integer("filters", filters)
        self.kernel_size = _standardize_pair("kernel_size", kernel_size)
        self.strides = _standardize_pair("strides", strides)
        self.dilation_rate = _standardize_pair("dilation_rate", dilation_rate)
        self.padding = padding.lower()
        self.resample = resample
        self.whiten = whiten
        check_choice("padding", self.padding, ["valid", "same"])
        if resample is not None:
            check_choice("resample", resample, ["up", "down"])
            geometry = (self.kernel_size, self.strides, self.dilation_rate, self.padding)
            if geometry != ((3, 3), (1, 1), (1, 1), "same"):
                raise ValueError(
                    "`resample` requires kernel_size=3, strides=1, dilation_rate=1 and "
                    f"padding='same'. Received: kernel_size={kernel_size}, strides={strides}, "
                    f"dilation_rate={dilation_rate}, padding={padding!r}"
                )

    def _compute_kernel_shape(self, channel_count: int) -> Shape:
        self.input_spec = keras.InputSpec(ndim=4, axes={-1: channel_count})
        return (*self.kernel_size, channel_count, self.filters)

    def _apply_kernel(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if self.whiten:
            whitening = ops.convert_to_tensor(
                compute_patch_whitening(self.kernel_shape[:3]), kernel.dtype
            )
            matrix = ops.matmul(whitening, ops.reshape(kernel, (-1, self.filters)))
            kernel = ops.reshape(matrix, self.kernel_shape)
        if self.resample == "up":
            return resampling.upsample_then_convolve(inputs, kernel)
        if self.resample == "down":
            return resampling.convolve_then_pool(inputs, kernel)
        return ops.conv(
            inputs, kernel, self.strides, self.padding, "channels_last", self.dilation_rate
        )

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        def compute_output_size(
            size: int | None, kernel_size: int, stride: int, dilation: int
        ) -> int | None:
            if size is None:
                return None
            if self.resample is not None:
                return size * 2 if self.resample == "up" else size // 2
            border_size = (kernel_size - 1) * dilation if self.padding == "valid" else 0
            if size <= border_size:
                raise ValueError(
                    f"The kernel of layer {self.name} is larger than its input. "
                    f"Received: input_shape={input_shape}"
                )
            return math.ceil((size - border_size) / stride)

        output_sizes = map(
            compute_output_size,
            input_shape[1:3],
            self.kernel_size,
            self.strides,
            self.dilation_rate,
        )
        return (input_shape[0], *output_sizes, self.filters)

    def get_config(self) -> Config:
        names = [
            "filters",
            "kernel_size",
            "strides",
            "padding",
            "dilation_rate",
            "resample",
            "whiten",
        ]
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


class StoredKernel(KernelLayer):
    """Stores the kernel as a single weight."""

    def __init__(
        self,
        *args: Any,
        kernel_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)

    def _add_kernel_weights(self, fan_in: int, fan_out: int) -> None:
        self.stored_kernel = self.add_weight(
            name="kernel",
            shape=self.kernel_shape,
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            autocast=False,
        )

    def _compose_kernel(self, training: bool) -> Tensor:
        return ops.convert_to_tensor(self.stored_kernel)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "kernel_constraint": keras.constraints.serialize(self.kernel_constraint),
        }


@serializable
class ResampledConv2D(StoredKernel, ConvOperation):
    """A channels-last 2D convolution with optional resampling and patch whitening.

    Both are folded into the kernel, so the layer runs a single convolution.

    Args:
        filters: Number of output channels.
        kernel_size: Integer or pair of integers, the height and width of the window.
        strides: Integer or pair of integers.
        padding: `"valid"` or `"same"`.
        dilation_rate: Integer or pair of integers.
        resample: `"down"` applies 2x2 mean pooling after the convolution, and `"up"` applies
            nearest-neighbour upsampling before it. Both require `kernel_size=3`, `strides=1`,
            `dilation_rate=1` and `padding="same"`. Defaults to `None`.
        whiten: Whether to sharpen each input patch with a fixed whitening matrix before applying
            the kernel. Intended for a first layer on images.
        kernel_initializer: Initializer of the kernel. Defaults to `"orthogonal"`.
        **kwargs: `activation`, `use_bias`, `bias_initializer`, and the kernel and bias
            regularizers and constraints, as in `keras.layers.Conv2D`; base layer arguments.

    Returns:
        When called, a tensor of shape `(batch_size, new_height, new_width, filters)`.

    Example:

    >>> layer = dg.ResampledConv2D(4, 3, padding="same", resample="up")
    >>> tuple(layer(keras.ops.ones((1, 8, 8, 3))).shape)
    (1, 16, 16, 4)
    """
