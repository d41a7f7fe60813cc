"""The second paper's comparison of spectrum controls, and their singular values."""

from typing import TYPE_CHECKING

import numpy as np

import tf_discgan as dg
from tf_discgan.layers.svd import FactoredKernel
from tf_discgan.utils.arguments import check_choice
from tf_discgan.utils.markdown import escape_markdown
from tf_discgan.utils.plotting import create_figure, render_figure
from zoo.experiments.context import MOBILENET, ExperimentContext, Scale, check_embedding
from zoo.experiments.datasets import DATASETS, Dataset
from zoo.experiments.formatting import format_mean_and_deviation
from zoo.runs.directory import Run

if TYPE_CHECKING:
    import keras

CONTROLS = [name for name in dg.networks.CONTROLS if name not in ("none", "weight_clipping")]
_FULL_SCALE = Scale(repetitions=10, count=5000, embedding="inception")
_QUICK_SCALE = Scale(steps=2000, width=8, embedding=MOBILENET)
_FULL_REAL_COUNT = 10_000
_PRESETS = {
    "cnn": {"cifar10": "svdgan_cifar10", "stl10": "svdgan_stl10"},
    "resnet": {
        "cifar10": "svdgan_cifar10_resnet",
        "stl10": "svdgan_stl10_resnet",
        "imagenet": "svdgan_imagenet",
    },
}
# Power iteration's IS and FID under the hinge loss (Miyato et al., 2018).
_PUBLISHED_SCORES = {
    "svdgan_cifar10": "7.58; 25.5",
    "svdgan_stl10": "8.79; 43.2",
    "svdgan_cifar10_resnet": "8.22; 21.7",
    "svdgan_stl10_resnet": "9.10; 40.1",
}


class ControlComparison:
    def __init__(self, context: ExperimentContext, network: str, controls: str | None) -> None:
        self._context, self._network = context, network
        self._controls = [name.strip() for name in controls.split(",")] if controls else CONTROLS
        for control in self._controls:
            check_choice("control", control, CONTROLS)
        self._scale = context.select_scale(_FULL_SCALE, _QUICK_SCALE)
        self._datasets = context.select_datasets(list(_PRESETS[network]))
        self._is_full_scale = context.scale_name == "full"

    def _train_control(self, dataset: Dataset, control: str, seed: int) -> Run:
        # The paper's learning rate is too low to show differences in a few thousand steps.
        name = _PRESETS[self._network][dataset.name] if self._is_full_scale else "svdgan"
        settings = {"network": self._network, "control": control, "seed": seed}
        return self._context.train_preset(name, dataset.train_images, self._scale, **settings)

    def _describe_training(self) -> str:
        base_description = "The paper's recipe" if self._is_full_scale else "`svdgan`'s recipe"
        sizes = {"width": self._scale.width, "steps": self._scale.steps}
        overrides_text = "".join(f", {name} {size:,}" for name, size in sizes.items() if size)
        return f"{base_description} on the `{self._network}` networks{overrides_text}."

    def _compute_row(self, dataset: Dataset, control: str) -> tuple[list[str], int]:
        """Returns the table cells and the real image count."""
        scale, real_images = (
            self._scale,
            dataset.train_images if dataset.test_images is None else dataset.test_images,
        )
        real_count = _FULL_REAL_COUNT if self._is_full_scale else scale.count
        runs = [self._train_control(dataset, control, seed) for seed in range(scale.repetitions)]
        scores = [self._context.score_run(run, real_images, scale, real_count) for run in runs]
        discriminator = dg.load_model(runs[0].model_path).discriminator
        spectra = _compute_convolution_spectra(discriminator)
        return [
            format_mean_and_deviation([run_scores["inception_score"] for run_scores in scores], 2),
            format_mean_and_deviation([run_scores["fid"] for run_scores in scores], 1),
            f"{np.median([values[-1] / values[0] for values in spectra]):.2f}",
            _format_max_drift(discriminator),
            f"{dg.lipschitz_bound(discriminator):.3g}",
        ], scores[0]["real_count"]

    def write_table(self) -> str:
        rows = [["Dataset", "Control", "IS", "FID", "Decay", "Drift", "Lipschitz bound", "SN-GAN"]]
        notes = [
            f"{self._describe_training()} Runs of each: {self._scale.repetitions}. Embedding: "
            f"{escape_markdown(self._scale.embedding)}, on {self._scale.count:,} samples."
        ]
        for name, preset in _PRESETS[self._network].items():
            title, published_scores = DATASETS[name].title, _PUBLISHED_SCORES.get(preset, "")
            if name not in self._datasets:
                rows.append([title, "", "not run", "not run", "", "", "", published_scores])
                continue
            dataset = self._datasets[name]
            check_embedding(self._scale, dataset.train_images)
            for control in self._controls:
                cells, real_count = self._compute_row(dataset, control)
                reference_cell = published_scores if control == "power_iteration" else ""
                rows.append([title, f"`{control}`", *cells, reference_cell])
            split = "training" if dataset.test_images is None else "test"
            notes.append(f"{title}: against {real_count:,} {split} images.")
        notes.append(
            "Decay (the convolutions' median least / largest singular value), drift and the bound "
            "are of the first run. SN-GAN is Miyato et al.'s IS and FID under Inception, with the "
            "hinge loss. We do not have the second paper's own figures."
        )
        return self._context.write_table("controls", rows, " ".join(notes))

    def write_spectra_figure(self) -> str:
        column_count = len(self._controls)
        figure = create_figure(2 * len(self._datasets), column_count, (2.1, 2.4))
        panels = np.array(figure.axes).reshape(-1, 2, column_count)
        for dataset, (spectrum_row, sample_row) in zip(
            self._datasets.values(), panels, strict=True
        ):
            for control, spectrum_axes, sample_axes in zip(
                self._controls, spectrum_row, sample_row, strict=True
            ):
                gan = dg.load_model(self._train_control(dataset, control, seed=0).model_path)
                spectra = _compute_convolution_spectra(gan.discriminator)
                for values in spectra:
                    spectrum_axes.plot(np.linspace(0, 1, len(values)), values)
                y_limit = 1.05 * max(1.2, *map(max, spectra))
                spectrum_axes.set(title=control, xlabel="index / rank", ylim=(0, y_limit))
                sample_axes.imshow(dg.grid(gan.sample(25, seed=0)))
                sample_axes.set_axis_off()
            spectrum_row[0].set_ylabel(DATASETS[dataset.name].title)
        note = (
            f"{self._describe_training()} "
            "Each line is a convolution's true singular values, on one run."
        )
        return self._context.write_figure("spectra", render_figure(figure), note)


def _compute_convolution_spectra(discriminator: "keras.Model") -> list[np.ndarray]:
    """Excludes the last layer, whose single singular value cannot decay."""
    return [layer.singular_values for layer in dg.layer_spectra(discriminator)[:-1]]


def _format_max_drift(discriminator: "keras.Model") -> str:
    """Formats the maximum relative error between the true and the stored singular values."""
    true_values = {layer.name: layer.singular_values for layer in dg.layer_spectra(discriminator)}
    layers = [layer for layer in discriminator.layers if isinstance(layer, FactoredKernel)]
    relative_errors = [
        np.abs(true_values[layer.name] / np.asarray(layer.singular_values) - 1).max()
        for layer in layers
    ]
    return f"{max(relative_errors):.1%}" if relative_errors else ""
