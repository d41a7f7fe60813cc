"""A GAN's `fit` and `evaluate`, which convert Keras's arguments to batches and run the loop."""

import functools
import reprlib
from collections.abc import Collection, Sequence

import keras
from numpy.typing import ArrayLike

from tf_discgan.backend import hardware
from tf_discgan.backend.keras_compat import PrebuiltModel
from tf_discgan.backend.types import Config
from tf_discgan.data import arrays
from tf_discgan.data.batching import Batches
from tf_discgan.data.validation import ValueRange
from tf_discgan.models import fit_inputs
from tf_discgan.models.base import GenerativeModel
from tf_discgan.training import loop, optimizers
from tf_discgan.utils.arguments import check_integer


class TrainableModel(GenerativeModel, PrebuiltModel):
    """The base class of `GAN`, which supplies the steps and the attributes declared here."""

    batch_size: int
    seed: int
    is_augmenting: bool
    _execution_config: Config
    _should_calibrate_after_fit: bool
    # One compiled loop for each mode, with and without augmentation.
    _runners: dict[tuple[loop.Mode, bool], loop.EpochRunner]

    def _adapt_to_data(self, batches: Batches) -> None:
        """Resolves the settings that depend on the training data."""
        raise NotImplementedError

    def _get_runner(self, mode: loop.Mode) -> loop.EpochRunner:
        key = (mode, self.is_augmenting)
        if key not in self._runners:
            self._runners[key] = loop.EpochRunner(
                self, mode, self._execution_config["steps_per_execution"]
            )
        return self._runners[key]

    def fit(
        self,
        x: fit_inputs.FitData | None = None,
        y: ArrayLike | None = None,
        batch_size: int | None = None,
        epochs: int = 1,
        *,
        verbose: int | str = "auto",
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        shuffle: bool = True,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_data: fit_inputs.FitData | None = None,
        validation_split: float = 0.0,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Collection[int] = 1,
        value_range: ValueRange | None = None,
        class_weight: None = None,
        sample_weight: None = None,
    ) -> keras.callbacks.History:
        """Trains both networks.

        A partial batch is padded with other examples, and an array repeats as often as
        `steps_per_epoch` requires.

        Args:
            x: The real examples: an array, (examples, labels), a `Labelled`, a `tf.data.Dataset`
                or a `keras.utils.PyDataset`.
            y: The labels of an array, as indices, names or one-hot rows. Only a conditional GAN
                reads labels.
            batch_size: The number of examples per discriminator update. Defaults to a batched
                pipeline's batch size, and otherwise to the GAN's `batch_size`.
            epochs: The index of the epoch at which training stops.
            verbose: 0 disables the progress bar.
            callbacks: Keras callbacks.
            shuffle: Whether to shuffle each pass. Unlike in Keras, it applies to pipelines too.
            initial_epoch: The index of the first epoch.
            steps_per_epoch: The number of generator updates per epoch. Defaults to one pass.
            validation_data: Data for the validation losses, in any form that `x` accepts.
            validation_split: The fraction at the end of an array to use for validation. Ignored
                if `validation_data` is given.
            validation_steps: The number of validation batches. Defaults to one pass.
            validation_batch_size: Defaults to `batch_size`.
            validation_freq: The interval between validations in epochs, or a collection of epoch
                numbers, counted from 1.
            value_range: The values of black and white for images that are not uint8. Defaults
                to (-1, 1).
            class_weight: Not supported; must be `None`.
            sample_weight: Not supported; must be `None`.

        Returns:
            A `keras.callbacks.History` with `loss` and `discriminator_loss` for each epoch, and
            their `val_` counterparts for each validation.

        Example:
            gan = dg.GAN(dg.networks.mlp_generator(2), dg.networks.mlp_discriminator(2, 8))
            history = gan.fit(np.random.default_rng(0).normal(size=(256, 2)), epochs=2)
        """
        _check_no_weights(class_weight=class_weight, sample_weight=sample_weight)
        optimizers.check_ema_disabled(self.optimizer)
        if steps_per_epoch is not None:
            check_integer("steps_per_epoch", steps_per_epoch)
        if validation_split and validation_data is None:
            x, validation_data = fit_inputs.split_validation_data(x, y, validation_split)
        batches = fit_inputs.create_batches(
            self,
            x,
            y,
            value_range,
            batch_size,
            self.batch_size,
            self.batches_per_step,
            self.seed if shuffle else None,
            lambda: self.steps_taken,
        )
        run_validation = None
        if validation_data is not None:
            test_batch_size = validation_batch_size or batch_size
            validation_batches = self._create_test_batches(
                validation_data, None, value_range, test_batch_size
            )
            run_validation = functools.partial(self._evaluate, validation_batches, validation_steps)
        hardware.warn_if_hardware_unused()
        self._adapt_to_data(batches)
        history = loop.run_training(
            self,
            self._get_runner("train"),
            batches,
            steps_per_epoch,
            epochs,
            initial_epoch,
            callbacks,
            verbose,
            run_validation,
            validation_freq,
        )
        if self._should_calibrate_after_fit:
            self.prepare_to_sample()
        return history

    def _create_test_batches(
        self,
        x: fit_inputs.FitData,
        y: ArrayLike | None,
        value_range: ValueRange | None,
        batch_size: int | None,
    ) -> Batches:
        seed = None if arrays.is_pipeline(x) else self.seed
        return fit_inputs.create_batches(
            self, x, y, value_range, batch_size, self.batch_size, seed=seed
        )

    def _evaluate(
        self, batches: Batches, steps: int | None, callbacks: loop.Callbacks, verbose: int | str = 0
    ) -> dict[str, float]:
        self.prepare_to_sample()
        runner = self._get_runner("test")
        return loop.run_evaluation(self, runner, batches, steps, callbacks, verbose)

    def evaluate(
        self,
        x: fit_inputs.FitData | None = None,
        y: ArrayLike | None = None,
        batch_size: int | None = None,
        *,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        return_dict: bool = False,
        value_range: ValueRange | None = None,
        sample_weight: None = None,
    ) -> list[float] | dict[str, float]:
        """Computes the mean losses on `x` with the averaged generator.

        To measure sample quality, use `dg.evaluate`.

        Args:
            x: The real examples, in any form that `fit` accepts.
            y: The labels of an array, for a conditional GAN.
            batch_size: Defaults to a batched pipeline's batch size, and otherwise to the GAN's.
            verbose: 0 disables the progress bar.
            steps: The number of batches. Defaults to one pass.
            callbacks: Keras callbacks.
            return_dict: Whether to return a dictionary keyed by metric name.
            value_range: The values of black and white for images that are not uint8. Defaults
                to (-1, 1).
            sample_weight: Not supported; must be `None`.

        Returns:
            [loss, discriminator_loss], or a dictionary with those keys if `return_dict=True`.
        """
        _check_no_weights(sample_weight=sample_weight)
        batches = self._create_test_batches(x, y, value_range, batch_size)
        logs = self._evaluate(batches, steps, callbacks, verbose)
        return logs if return_dict else [logs[metric.name] for metric in self.metrics]


def _check_no_weights(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(
                f"A GAN does not support `{name}`. Resample the data instead. "
                f"Received: {name}={reprlib.repr(value)}"
            )
