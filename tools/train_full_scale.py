"""Trains the full-size CIFAR-10 presets sequentially, on every visible GPU, with either back end.

Repeating the command resumes the runs. `--minutes` limits each run; by default each trains for its
preset's step count. Each writes NAME.keras, its generator rounded to float16, and NAME.png.
"""

from pathlib import Path

from benchmarks.common import parse_flags
from tf_discgan.models.previews import create_sample_grid
from tf_discgan.utils.plotting import save_image
from tools.packing import load_in_float32, round_to_float16, save_compressed
from zoo.cli import discgan
from zoo.runs.directory import Run

DEFAULT_PRESETS = (
    "dgan_cifar10,svdgan_cifar10,sngan_cifar10,svdgan_cifar10_resnet,sngan_cifar10_resnet"
)


def main() -> None:
    flags = parse_flags(
        __doc__,
        data=None,
        out=None,
        presets=DEFAULT_PRESETS,
        minutes=0.0,
        precision="",
        quick=False,
    )
    output_directory, train_flags = Path(flags.out), [f"--data={flags.data}"]
    if flags.precision:
        train_flags += [f"--set=precision={flags.precision}"]
    if flags.quick:
        train_flags += ["--set=width=2", "--set=batch_size=8", "--steps=2"]
    elif flags.minutes:
        train_flags += [f"--minutes={flags.minutes}"]
    for name in flags.presets.split(","):
        discgan("train", f"--preset={name}", f"--out={output_directory / name}", *train_flags)
        generator = load_in_float32(Run(output_directory / name)).snapshot()
        round_to_float16(generator.trainable_variables)
        save_compressed(generator, output_directory / f"{name}.keras")
        save_image(create_sample_grid(generator), output_directory / f"{name}.png")


if __name__ == "__main__":
    main()
