"""A callback that records each layer's singular values during training."""

import os
from pathlib import Path

import keras
import numpy as np
from PIL import Image

from tf_discgan.backend.types import Logs
from tf_discgan.layers.spectra import LayerSpectrum, layer_spectra
from tf_discgan.utils.arguments import check_integer
from tf_discgan.utils.plotting import create_figure, render_figure, save_image
from tf_discgan.utils.summary_writer import SummaryWriter

_COLUMN_COUNT = 4
_MAX_CURVE_COUNT = 8


def plot_spectra(history: dict[int, list[LayerSpectrum]]) -> Image.Image:
    """Plots a subplot per layer with a curve per step, and one for the orthogonality errors."""
    from matplotlib import colormaps

    spectra_by_layer = list(zip(*history.values(), strict=True))
    figure = create_figure(len(spectra_by_layer) // _COLUMN_COUNT + 1, _COLUMN_COUNT, (3.2, 2.4))
    curve_indices = np.unique(
        np.linspace(0, len(history) - 1, _MAX_CURVE_COUNT).round().astype(int)
    )
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(curve_indices)))[::-1]
    error_axes = figure.axes[len(spectra_by_layer)]
    for axes, spectra in zip(figure.axes, spectra_by_layer, strict=False):
        for colour, index in zip(colours, curve_indices, strict=True):
            axes.plot(spectra[index].singular_values, color=colour, marker=".", markersize=2)
        axes.set(title=spectra[0].name, xlabel="index", ylabel="singular value", ylim=(0, None))
        errors = [spectrum.orthogonality_error for spectrum in spectra]
        (line,) = error_axes.plot(list(history), errors)
        axes.title.set_color(line.get_color())
    error_axes.set(title="orthogonality error, by title colour", xlabel="step")
    for unused_axes in figure.axes[len(spectra_by_layer) + 1 :]:
        unused_axes.set_axis_off()
    figure.suptitle(f"Steps {min(history)} (light) to {max(history)} (dark)")
    return render_figure(figure)


class SpectrumMonitor(keras.callbacks.Callback):
    """Plots each layer's singular values during training.

    It measures the discriminator of a `GAN`, or all layers of any other model.

    Args:
        folder: The output directory for `spectra.png` and the TensorBoard logs.
        every: The number of epochs between measurements. One is also taken when training ends.

    Attributes:
        history: Maps each measured step to the layers' spectra.

    Example:
        gan = dg.GAN(dg.networks.mlp_generator(2), dg.networks.mlp_discriminator(2))
        data = np.random.default_rng(0).normal(size=(256, 2))
        gan.fit(data, callbacks=[dg.SpectrumMonitor("logs")])
    """

    def __init__(self, folder: str | os.PathLike[str], every: int = 1) -> None:
        super().__init__()
        self.directory = Path(folder)
        self.every = check_integer("every", every)
        self.history: dict[int, list[LayerSpectrum]] = {}

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._summary_writer = SummaryWriter(self.directory)

    def measure_spectra(self) -> None:
        """Records the current step's spectra. Call between `on_train_begin` and `on_train_end`."""
        step = int(keras.ops.convert_to_numpy(self.model.optimizer.iterations))
        if step in self.history:
            return
        self.history[step] = layer_spectra(getattr(self.model, "discriminator", self.model))
        for spectrum in self.history[step]:
            name, error = spectrum.name, spectrum.orthogonality_error
            self._summary_writer.add_histogram(
                step, f"singular_values/{name}", spectrum.singular_values
            )
            self._summary_writer.add_scalars(step, {f"orthogonality_error/{name}": error})
        image = plot_spectra(self.history)
        self._summary_writer.add_image(step, "spectra", image)
        save_image(image, self.directory / "spectra.png")

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if (epoch + 1) % self.every == 0:
            self.measure_spectra()

    def on_train_end(self, logs: Logs | None = None) -> None:
        self.measure_spectra()
        self.close()

    def close(self) -> None:
        """Closes the TensorBoard summary writer."""
        self._summary_writer.close()
