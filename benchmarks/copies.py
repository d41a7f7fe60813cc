"""The accuracy and the speed of `measure_memorization`, on planted copies of real images.

`--data` is split into training images, held-out images and stand-ins for original samples.
"""

import io
import time
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

import tf_discgan as dg
from benchmarks.common import get_peak_megabytes, parse_flags
from tf_discgan.data.grids import convert_to_image
from tf_discgan.evaluation.memorization import CopyDetector


def _shift(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    margin = min(image.shape[:2]) // 8
    padded = np.pad(image, [(margin, margin), (margin, margin), (0, 0)], "reflect")
    top, left = rng.integers(2 * margin + 1, size=2)
    return padded[top : top + image.shape[0], left : left + image.shape[1]]


def _recompress(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    buffer = io.BytesIO()
    convert_to_image(image).save(buffer, "jpeg", quality=int(rng.integers(30, 80)))
    return np.asarray(Image.open(buffer)).reshape(image.shape)


ALTERATIONS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "mirrored": lambda image, _: image[:, ::-1],
    "shifted": _shift,
    "brightened": lambda image, rng: image * rng.uniform(1, 1.2) + rng.uniform(10, 30),
    "noisy": lambda image, rng: image + rng.normal(0, 10, image.shape),
    "recompressed": _recompress,
}


def plant_copies(
    images: np.ndarray, training: np.ndarray, fraction: float, alterations: Sequence[str], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Replaces the first images, and returns the result with the copied training indices."""
    rng, samples = np.random.default_rng(seed), np.array(images)
    sources = rng.choice(len(training), round(fraction * len(images)))
    for index, source in enumerate(sources):
        alter = ALTERATIONS[alterations[index % len(alterations)]]
        samples[index] = np.rint(alter(training[source], rng)).clip(0, 255)
    return samples, sources


def main() -> None:
    flags = parse_flags(__doc__, data=None, side=0, count=1000, timing=False)
    images = np.random.default_rng(0).permutation(dg.read_images(flags.data, flags.side or None))
    held_out, originals, training = np.split(images, [flags.count, 2 * flags.count])
    if flags.timing:
        start_time = time.perf_counter()
        result = dg.measure_memorization(images[:, :, ::-1], images[flags.count :], held_out)
        print(f"{result}: {time.perf_counter() - start_time:.0f} s, {get_peak_megabytes():.0f} MB")
        return
    print(f"{len(training):,} training images")
    cases = [(fraction, list(ALTERATIONS), originals) for fraction in (0, 0.05, 0.2)]
    cases += [(1, [name], originals[:200]) for name in ALTERATIONS]
    detector = CopyDetector(training, held_out)
    for fraction, alterations, others in cases:
        result = detector.measure(plant_copies(others, training, fraction, alterations, 0)[0])
        print(f"{fraction:.0%} {'/'.join(alterations)}: {result.copy_fraction:.1%}", flush=True)
    print(f"Threshold {result.threshold:.2f}, held-out rate {result.held_out_fraction:.1%}")


if __name__ == "__main__":
    main()
