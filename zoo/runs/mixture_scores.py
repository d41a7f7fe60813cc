"""Scores a fitted mixture and its members on held-out examples, and formats the result."""

import numpy as np
from PIL import Image

import tf_discgan as dg
from tf_discgan.backend.types import Config
from tf_discgan.evaluation import sources
from tf_discgan.evaluation.registry import get_network_name, select_independent_embedding
from tf_discgan.evaluation.scoring import add_uncertainty, compare_statistics
from tf_discgan.evaluation.statistics import MAX_FEATURE_ROWS, Selection, get_cached_statistics
from tf_discgan.evaluation.uncertainty import MIN_INTERVAL_COUNT
from tf_discgan.utils.plotting import create_figure, render_figure

METRIC_TITLES = {"discrepancy": "discrepancy", "fid": "FID", "kid": "KID"}
_MIN_SCORED_COUNT = 2000


def _list_scored_sources(mixture: dg.EDGAN) -> list[sources.SampleSource]:
    """Returns each member, the uniform mixture and `mixture`, at the shape of `mixture`."""

    def create_mixture(members: list[dg.Member]) -> dg.EDGAN:
        unfitted = dg.EDGAN(members, objective="spectral")
        unfitted.example_shape = mixture.example_shape
        return unfitted

    member_sources = [
        (member.stored_samples or member)
        if member.example_shape == mixture.example_shape
        else create_mixture([member])
        for member in mixture.members
    ]
    return [*member_sources, create_mixture(list(mixture.members)), mixture]


def score_on_held_out(
    mixture: dg.EDGAN, held_out: Selection, embedding: dg.Embedding, seed: int, metrics: list[str]
) -> tuple[list[Config], dg.Scores, list[Config]]:
    """Returns the table's rows, the mixture's scores, and its gains over the best member."""
    sample_sources = _list_scored_sources(mixture)
    # Discrepancy and FID decrease with the sample count, so all rows use the same `count`.
    counts = [len(source) for source in sample_sources if isinstance(source, Selection)]
    count = min(mixture.count, max(len(held_out), _MIN_SCORED_COUNT), *counts)

    def score_source(source: sources.SampleSource, embedding: dg.Embedding) -> dg.Scores:
        statistics = (
            get_cached_statistics(held_out, embedding),
            sources.compute_sample_statistics(source, embedding, count, seed, MAX_FEATURE_ROWS),
        )
        return add_uncertainty(compare_statistics(*statistics, metrics), *statistics, metrics)

    all_scores = [score_source(source, embedding) for source in sample_sources]
    gain_metric = "fid" if "fid" in metrics else metrics[0]
    best_index = int(np.argmin([getattr(scores, gain_metric) for scores in all_scores[:-2]]))
    pairs = [(all_scores[best_index], all_scores[-1])]
    # The fitted network overrates the mixture. An embedding without a download gets no second one.
    if get_network_name(embedding.name):
        name = select_independent_embedding(["dinov2_84", "resnet18_96"], mixture.training_networks)
        best, mixed = (
            score_source(sample_sources[x], dg.get_embedding(name)) for x in (best_index, -1)
        )
        pairs.append((best, mixed))
    gains = [
        {"embedding": best.embedding, "metric": gain_metric, "member": best_index}
        | {"best_member": getattr(best, gain_metric), "mixture": getattr(mixed, gain_metric)}
        | {"interval": best.compare(mixed)[gain_metric][1:] if best.block_values else None}
        for best, mixed in pairs
    ]
    all_scores.insert(-2, all_scores[best_index])
    names = [*(member.label for member in mixture.members), "best member", "uniform", "EDGAN"]
    weights = [*mixture.mixture_weights.tolist(), None, None, None]
    rows = [
        {"name": name, "weight": weight} | {metric: getattr(scores, metric) for metric in metrics}
        for name, weight, scores in zip(names, weights, all_scores, strict=True)
    ]
    return rows, all_scores[-1], gains


def format_gain(gain: Config, is_fitted: bool) -> str:
    scale = 100 / (abs(gain["best_member"]) or 1.0)
    interval = f"an interval requires {MIN_INTERVAL_COUNT} held-out examples"
    if gain["interval"]:
        interval = "95% interval {:.1f}% to {:.1f}%".format(*(scale * x for x in gain["interval"]))
    return (
        f"Gain over the best member in {METRIC_TITLES[gain['metric']]}, under "
        f"{gain['embedding']} ({'fitted' if is_fitted else 'independent'}): "
        f"{scale * (gain['best_member'] - gain['mixture']):.1f}% ({interval})"
    )


def format_table(rows: list[Config], mixture_scores: dg.Scores, metrics: list[str]) -> str:
    name_width = max(len(row["name"]) for row in rows)
    lines = [
        f"{'':<{name_width}}  weight"
        + "".join(f"  {METRIC_TITLES[metric]:>11}" for metric in metrics)
    ]
    for row in rows:
        weight = "" if row["weight"] is None else f"{row['weight']:.3f}"
        cells = "  ".join(f"{row[metric]:>11.4g}" for metric in metrics)
        lines.append(f"{row['name']:<{name_width}}  {weight:>6}  {cells}")
    lines.append(
        f"{mixture_scores.embedding}, resize {mixture_scores.resize}: "
        f"{mixture_scores.real_count:,} held-out examples against "
        f"{mixture_scores.sample_count:,} samples."
    )
    return "\n".join([*lines, *(f"{name}: {note}" for name, note in mixture_scores.notes.items())])


def plot_scores(rows: list[Config], metrics: list[str]) -> Image.Image:
    figure = create_figure(1, 1 + len(metrics), (4.5, 1.0 + 0.3 * len(rows)))
    colours = ["C0"] * (len(rows) - 3) + ["C7", "C7", "C3"]
    for axes, key in zip(figure.axes, ["weight", *metrics], strict=True):
        axes.barh(range(len(rows)), [row[key] or 0 for row in rows], color=colours)
        names = [row["name"] if key == "weight" else "" for row in rows]
        axes.set_yticks(range(len(rows)), names, parse_math=False)
        axes.set(title=key if key == "weight" else f"held-out {key}", ylim=(len(rows), -1))
    return render_figure(figure)
