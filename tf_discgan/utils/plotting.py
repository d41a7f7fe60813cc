"""Renders Matplotlib figures as images."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from tf_discgan.utils.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def create_figure(
    row_count: int, column_count: int, panel_size: tuple[float, float] = (4.0, 3.0)
) -> "Figure":
    """Creates a headless figure, with its axes in `figure.axes`. `panel_size` is in inches."""
    from matplotlib.figure import Figure

    figure = Figure((panel_size[0] * column_count, panel_size[1] * row_count), layout="constrained")
    figure.subplots(row_count, column_count)
    return figure


def render_figure(figure: "Figure") -> Image.Image:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return Image.open(buffer)


def plot_curves(series: Mapping[str, Sequence[tuple[int, float]]]) -> Image.Image:
    """Plots one panel for each named series of `(step, value)` points."""
    figure = create_figure(1, len(series))
    for axes, (name, points) in zip(figure.axes, series.items(), strict=True):
        axes.plot(*zip(*points, strict=True), marker=".")
        axes.set(title=name, xlabel="step")
    return render_figure(figure)


def save_image(image: Image.Image, path: Path) -> None:
    with write_atomically(path) as partial_path:
        image.save(partial_path)


def save_animation(frames: Sequence[Image.Image], path: Path, frame_milliseconds: int) -> None:
    """Writes a looping GIF or WebP file."""
    with write_atomically(path) as partial_path:
        frames[0].save(partial_path, append_images=frames[1:], duration=frame_milliseconds, loop=0)
