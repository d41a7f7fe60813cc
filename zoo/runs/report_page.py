"""Renders a report as one self-contained HTML page."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np
from PIL import Image

import tf_discgan as dg
from tf_discgan.data.grids import convert_to_image
from tf_discgan.utils.plotting import plot_curves
from zoo.runs.checkpoints import collect_series
from zoo.runs.report import SCORE_NAMES, Report

_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif; }
body { max-width: 62rem; margin: 0 auto; padding: 1rem 1rem 3rem; }
h1 { font-size: 1.5rem; overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; font-size: 1.2rem; border-bottom: 1px solid #8884; }
dl { padding: 0.25rem 1rem 1rem; border-radius: 8px; background: #8881; }
dt { margin-top: 0.75rem; font-weight: 600; }
dd, figure { margin: 0; }
figcaption, small { font-size: 0.85rem; opacity: 0.75; }
img { width: 100%; }
.columns, .tiles { display: grid; gap: 1rem; }
.columns { grid-template-columns: repeat(auto-fit, minmax(min(19rem, 100%), 1fr)); }
.tiles { grid-template-columns: repeat(6, 1fr); gap: 3px; }
.pairs { grid-template-columns: repeat(auto-fill, minmax(8.5rem, 1fr)); }
.pairs .tiles { grid-template-columns: 1fr 1fr; }
.tiles div { background-size: cover; }
.copy { color: #d33; font-weight: 600; opacity: 1; }
.table { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.35rem 0.5rem; border-bottom: 1px solid #8883; text-align: right; }
tr > :first-child { text-align: left; overflow-wrap: anywhere; min-width: 5.5rem; }
td small { display: block; }
@media (max-width: 30rem) {
  table { font-size: 0.75rem; }
  td small { font-size: 0.65rem; }
  th, td { padding: 0.3rem 0.2rem; }
  tr > :first-child { min-width: 4rem; }
}
"""
_QUESTIONS = {"quality": "Is it good?", "copying": "Does it copy?", "utility": "Does it help?"}
_SCORE_TITLES = {
    "kid": ("KID", "distance, unbiased; lower is better"),
    "fid": ("FID", "distance, biased by the count; lower is better"),
    "precision": ("Precision", "samples near a real image"),
    "recall": ("Recall", "real images near a sample"),
    "density": ("Density", "how typical the samples are"),
    "coverage": ("Coverage", "real images whose neighbourhood has a sample"),
}
_CONDITION_TITLES = ("Real", "Samples", "Real and samples", "Real, augmented")
_MAX_TILE_SIDE = 256


def _encode_image(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "webp", lossless=True)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"


class _TileSet:
    """Stores each distinct image once, as a CSS class."""

    def __init__(self) -> None:
        self._indices: dict[str, int] = {}

    def render_tiles(self, images: Iterable[np.ndarray], label: str) -> str:
        tiles = []
        for pixels in images:
            image = convert_to_image(pixels)
            image.thumbnail((_MAX_TILE_SIDE, _MAX_TILE_SIDE))
            rule = f"aspect-ratio:{image.width}/{image.height};"
            rule += f"background-image:url({_encode_image(image)})"
            tiles.append(
                f'<div class="i{self._indices.setdefault(rule, len(self._indices))}"></div>'
            )
        return f'<div class="tiles" role="img" aria-label="{label}">{"".join(tiles)}</div>'

    def render_style(self) -> str:
        return "".join(f".i{index}{{{rule}}}\n" for rule, index in self._indices.items())


def _format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _format_estimate(estimate: dg.Estimate) -> str:
    value, lower, upper = map(_format_number, estimate)
    return f"{value}<small>{lower} to {upper}</small>"


def _render_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML."""
    head = "".join(f"<th>{title}</th>" for title in titles)
    body = "".join("<tr>" + "".join(f"<td>{x}</td>" for x in row) + "</tr>" for row in rows)
    return f'<div class="table"><table><tr>{head}</tr>{body}</table></div>'


def _render_scores(scores: dg.Scores, floors: dg.Scores | None) -> str:
    rows = [
        (
            "{}<small>{}</small>".format(*_SCORE_TITLES[name]),
            _format_estimate(scores.intervals[name]),
            _format_estimate(floors.intervals[name]) if floors else "-",
        )
        for name in SCORE_NAMES
    ]
    protocol = (
        f"{scores.sample_count:,} samples against {scores.real_count:,} real images, under "
        f"{scores.embedding}, with 95% intervals. The last column replaces the samples with as "
        "many other real images, so no model can be expected to do better. Networks that the "
        f"model was trained or fitted against: {', '.join(scores.training_networks) or 'none'}."
    )
    protocol += f" Embedding: {scores.notes['embedding']}." if "embedding" in scores.notes else ""
    html = f"<h2>Scores</h2><p>{escape(protocol)}</p>"
    html += _render_table(("Score", "Samples", "Real images"), rows)
    if scores.class_scores:
        keys = ("real_count", "kid", "density", "coverage")
        class_rows = [
            (escape(name), *(_format_number(values.get(key)) for key in keys))
            for name, values in scores.class_scores.items()
        ]
        html += "<h2>Scores by class</h2><p>A class needs 6 real images and 6 samples.</p>"
        html += _render_table(("Class", "Images", "KID", "Density", "Coverage"), class_rows)
    return html


def _render_pairs(copies: dg.Memorization, tiles: _TileSet) -> str:
    # Without an excess over the held-out images, the detections are false positives.
    is_copying = copies.interval.lower > 0
    figures = "".join(
        f"<figure>{tiles.render_tiles(pair[2:4], 'A sample and its closest training image')}"
        f'<figcaption class="{"copy" * (is_copying and pair.is_copy)}">{pair.distance_ratio:.2f}'
        f"{', likely copy' * (is_copying and pair.is_copy)}</figcaption></figure>"
        for pair in copies.pairs
    )
    return (
        f"<h2>Closest pairs</h2><p>The closest of {copies.sample_count:,} samples, each left of "
        "its training image. The number is their distance relative to that of other training "
        f"images. Below {copies.threshold:.2f} it may be a copy, though "
        f"{copies.held_out_fraction:.1%} of the held-out images are as close.</p>"
        f'<div class="columns pairs">{figures}</div>'
    )


def _render_utility(utility: dg.Utility) -> str:
    rows = [("Accuracy", *map(_format_estimate, utility.accuracy.values()))]
    rows += [
        (f"Recall of {escape(name)}", *(_format_estimate(x[name]) for x in utility.recall.values()))
        for name in utility.recall["real"]
    ]
    return (
        "<h2>Training a classifier</h2><p>A small classifier on held-out images, by its training "
        f"data, with 95% intervals over seeds.</p>{_render_table(('', *_CONDITION_TITLES), rows)}"
    )


def render_page(report: Report) -> str:
    tiles, title = _TileSet(), escape(report.title)
    verdict = "".join(
        f"<dt>{_QUESTIONS[name]}</dt><dd>{escape(text)}</dd>"
        for name, text in report.verdict.items()
    )
    grids = "".join(
        f"<figure><figcaption>{label}</figcaption>{tiles.render_tiles(images, label)}</figure>"
        for label, images in [("Samples of seed 0", report.samples), ("Real", report.real_images)]
    )
    sections = [f'<dl>{verdict}</dl><h2>Images</h2><div class="columns">{grids}</div>']
    sections += [_render_scores(report.scores, report.floors)] if report.scores else []
    sections += [_render_pairs(report.copies, tiles)] if report.copies else []
    sections += [_render_utility(report.utility)] if report.utility else []
    if series := collect_series(report.history):
        plots = "".join(
            f'<img alt="{name} by step" src="{_encode_image(plot_curves({name: points}))}">'
            for name, points in series.items()
        )
        sections.append(f'<h2>Training curves</h2><div class="columns">{plots}</div>')
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Report on {title}</title><style>{_STYLE}{tiles.render_style()}</style>"
        f"<h1>Report on {title}</h1>{''.join(sections)}</html>\n"
    )
