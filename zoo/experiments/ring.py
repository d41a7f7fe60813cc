"""The first paper's Table 2 and Figure 6: mixtures of ten small GANs on a ring of Gaussians."""

from typing import TypedDict

import tf_discgan as dg  # isort: skip  (It must load before Keras, to turn oneDNN on.)

import keras
import numpy as np
from tqdm import tqdm

from tf_discgan.utils.arguments import check_integer
from tf_discgan.utils.plotting import create_figure, render_figure
from tf_discgan.utils.seeds import seed_initializers
from zoo.experiments.context import ExperimentContext, Scale
from zoo.experiments.formatting import format_mean_and_deviation
from zoo.experiments.likelihood import compute_kde_likelihood

# AdaGAN's settings. The first paper does not state whether it uses the same values.
_MODE_COUNT, _RADIUS, _STANDARD_DEVIATION, _TRAINING_POINT_COUNT = 9, 15.0, 0.1, 64_000
_LATENT_DIM, _WIDTH, _ROUND_COUNT = 5, 16, 10
_SCORED_POINT_COUNT, _PLOTTED_POINT_COUNT = 4000, 1000
_SCALES = (Scale(steps=2000, repetitions=10), Scale(steps=2000, repetitions=3), Scale(steps=100))
_PUBLISHED_SCORES = {
    "GAN1": ("-12.39 ± 2.12", "-796.05 ± 12.48"),
    "Ada10": ("-4.33 ± 0.30", "-266.60 ± 24.91"),
    "EDGAN10, linear": ("-3.99 ± 0.20", "-148.97 ± 14.13"),
}


class _ModelResult(TypedDict):
    likelihoods: list[float]
    points: list[list[float]]


def sample_ring(count: int, rng: np.random.Generator) -> np.ndarray:
    angles = 2 * np.pi * rng.integers(_MODE_COUNT, size=count) / _MODE_COUNT
    centres = _RADIUS * np.column_stack([np.cos(angles), np.sin(angles)])
    return (centres + _STANDARD_DEVIATION * rng.normal(size=(count, 2))).astype(np.float32)


def _build_small_gan(seed: int) -> dg.GAN:
    """Builds the baseline GAN of both papers, rescaled so that activations are near unit scale."""
    with seed_initializers(seed):
        generator = dg.networks.mlp_generator(2, _LATENT_DIM, _WIDTH)
        discriminator = dg.networks.mlp_discriminator(2, width=50, control="none")
    gan = dg.GAN(
        keras.Sequential([keras.Input((_LATENT_DIM,)), generator, keras.layers.Rescaling(5.0)]),
        keras.Sequential([keras.Input((2,)), keras.layers.Rescaling(0.2), discriminator]),
        dg.NonSaturatingLoss(),
        average_decay=0.99,  # The generators oscillate between modes; a higher decay blurs them.
        seed=seed,
    )
    optimizers = [keras.optimizers.Adam(2e-3, 0.5) for _ in range(2)]
    gan.compile(*optimizers, steps_per_execution=100, jit_compile=True)
    return gan


def _run_repetition(seed: int, steps: int) -> dict[str, _ModelResult]:
    rng = np.random.default_rng(seed)
    data, held_out = sample_ring(_TRAINING_POINT_COUNT, rng), sample_ring(_SCORED_POINT_COUNT, rng)
    members = list(dg.adagan(_build_small_gan, data, _ROUND_COUNT, steps, seed).members)
    models = {"GAN1": dg.EDGAN(members[:1])}
    for member_count in (5, 10):
        models[f"Ada{member_count}"] = dg.EDGAN(members[:member_count])
        for name, embedding in [("linear", "identity"), ("default", None)]:
            models[f"EDGAN{member_count}, {name}"] = mixture = dg.EDGAN(
                members[:member_count], embedding
            )
            mixture.fit(data)
    rows: dict[str, _ModelResult] = {}
    for name, model in models.items():
        samples = model.sample(_SCORED_POINT_COUNT, seed=0)
        rows[name] = {
            "likelihoods": [
                compute_kde_likelihood(samples, held_out),
                compute_kde_likelihood(held_out, samples),
            ],
            "points": samples[:_PLOTTED_POINT_COUNT].astype(float).round(2).tolist(),
        }
    return rows


def _get_cached_repetition(context: ExperimentContext, seed: int) -> dict[str, _ModelResult]:
    steps = check_integer("steps", context.select_scale(*_SCALES).steps)
    return context.get_cached_result(["ring", seed, steps], lambda: _run_repetition(seed, steps))


def _describe_training(context: ExperimentContext) -> str:
    steps = context.select_scale(*_SCALES).steps
    return f"{steps:,} steps a GAN. Embeddings: linear is identity, and default is fourier."


def write_table2(context: ExperimentContext) -> str:
    repetition_count = context.select_scale(*_SCALES).repetitions
    results = [
        _get_cached_repetition(context, seed)
        for seed in tqdm(range(repetition_count), disable=None)
    ]
    rows = [["Model", "Data under the samples", "Paper", "Samples under the data", "Paper"]]
    for name in results[0]:
        columns = zip(*(result[name]["likelihoods"] for result in results), strict=True)
        measured_scores = [format_mean_and_deviation(column, 2) for column in columns]
        published_scores = _PUBLISHED_SCORES.get(name, ("", ""))
        rows.append(
            [name, measured_scores[0], published_scores[0], measured_scores[1], published_scores[1]]
        )
    note = (
        f"Log-likelihoods, as mean ± deviation. Repetitions: {repetition_count}, "
        f"of {_describe_training(context)}"
    )
    return context.write_table("table2", rows, note)


def write_figure6(context: ExperimentContext) -> str:
    rows = _get_cached_repetition(context, seed=0)
    real_points = sample_ring(_PLOTTED_POINT_COUNT, np.random.default_rng(0))
    figure = create_figure(1, 4, (3.0, 3.1))
    for axes, name in zip(figure.axes, [*_PUBLISHED_SCORES, "EDGAN10, default"], strict=True):
        for points, colour in [
            (np.array(rows[name]["points"]), "tab:blue"),
            (real_points, "tab:red"),
        ]:
            axes.scatter(points[:, 0], points[:, 1], s=3, color=colour, alpha=0.4)
        axes.set(title=name, xlim=(-22, 22), ylim=(-22, 22), aspect="equal")
    note = f"Real points are red, and samples blue. {_describe_training(context)}"
    return context.write_figure("figure6", render_figure(figure), note)
