"""`discgan interpolate`."""

import argparse
import math

import numpy as np
from tqdm import trange

import tf_discgan as dg
from tf_discgan.data.arrays import convert_to_uint8
from tf_discgan.data.grids import READABLE_CELL_SIZE
from tf_discgan.utils.arguments import check_integer
from tf_discgan.utils.plotting import save_animation
from zoo.cli.model_flags import claim_output_file, load_image_model

_FRAME_MILLISECONDS = 50
_MAX_ANIMATION_PIXELS = 2**28


def run_command(flags: argparse.Namespace) -> None:
    count = check_integer("--count", flags.count)
    keyframe_count = check_integer("--keyframes", flags.keyframes, minimum=2)
    frame_count = check_integer("--frames", flags.frames) * keyframe_count
    with claim_output_file(flags, [".gif", ".webp"]) as output_path:
        model = load_image_model(flags)
        cell_pixels = max(math.prod(model.example_shape[:2]), READABLE_CELL_SIZE**2)
        if frame_count * count * cell_pixels > _MAX_ANIMATION_PIXELS:
            raise ValueError(
                f"The animation would exceed {_MAX_ANIMATION_PIXELS:,} pixels. Reduce --count, "
                f"--keyframes or --frames. Received: {frame_count} frames of {count} images"
            )
        model.check_continuous_latents("interpolate")
        latents = model.sample_latents(count * keyframe_count, flags.seed, flags.truncation)
        labels = flags.label or list(model.class_names)
        loops = []
        for cell in trange(count, disable=None, delay=1):
            segments = []
            for keyframe in range(keyframe_count):
                ends = [keyframe, (keyframe + 1) % keyframe_count]
                end_labels = [labels[(cell + x) % len(labels)] for x in ends] if labels else None
                start, end = (latents[x * count + cell] for x in ends)
                segments.append(model.interpolate(start, end, flags.frames + 1, end_labels)[:-1])
            loops.append(convert_to_uint8(np.concatenate(segments)))
        frames = [dg.grid(x, min_cell_size=READABLE_CELL_SIZE) for x in np.stack(loops, axis=1)]
        save_animation(frames, output_path, _FRAME_MILLISECONDS)
    print(f"Wrote {frame_count} frames to {output_path}")
