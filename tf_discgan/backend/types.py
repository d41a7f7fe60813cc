"""Types shared by the library and by both backends."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import numpy as np

if TYPE_CHECKING:
    import tensorflow as tf

# A tensor of the active Keras backend, and a tensor or nested structure of tensors.
type Tensor = Any
type TensorTree = Any
type Dataset = tf.data.Dataset | keras.utils.PyDataset
type Strategy = tf.distribute.Strategy
type Config = dict[str, Any]
type Shape = tuple[int, ...]
type Logs = dict[str, Tensor]
type Variables = Sequence[keras.Variable]
type TensorFunction = Callable[..., TensorTree]
# Returns one loss for each group of variables, and a tree of auxiliary tensors.
type LossFunction = Callable[[], tuple[list[Tensor], TensorTree]]

MAX_STEPS_PER_CALL = 1024


class Device(NamedTuple):
    """`name` is an argument of `keras.device`. Only NVIDIA GPUs have a `compute_capability`."""

    name: str
    product_name: str = ""
    compute_capability: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.name} ({self.product_name})" if self.product_name else self.name


class IndexedBatches(NamedTuple):
    """The batches of consecutive steps. Step `i` reads the rows `indices[i]` of each column."""

    columns: tuple[Tensor, ...]
    indices: np.ndarray
    # An upper bound on the columns' row count that is constant over calls.
    row_capacity: int


# Runs one step for each batch, and returns the last step's logs after it completes.
type StepLoop = Callable[[IndexedBatches], Logs]


def assign_variables(variables: Variables, values: Sequence[Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
