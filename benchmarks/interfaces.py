"""Times each public interface against its lower bound. `--data` is a directory of images."""

import functools
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from unittest import mock

import tf_discgan as dg  # isort: skip  (It must load before Keras, to turn oneDNN on.)

import keras
import numpy as np
import tensorflow as tf

import zoo
from benchmarks.common import compile_bare_step, parse_flags, time_alternately
from tf_discgan.training.loop import EpochRunner
from zoo.cli import discgan
from zoo.runs.directory import Run


def print_timings(title: str, round_count: int, **functions: Callable[[], object]) -> None:
    results = time_alternately(round_count, **functions)
    print(
        f"{title}: "
        + "; ".join(f"{name} {seconds:.3g} s" for name, (seconds, _) in results.items())
    )


def create_python_runner(*arguments: str) -> Callable[[], subprocess.CompletedProcess[bytes]]:
    return lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True)


def measure_loading(image_directory: str, side: int) -> None:
    def load_with_keras() -> list[tf.Tensor]:
        size = (side, side)
        return list(
            keras.utils.image_dataset_from_directory(image_directory, None, image_size=size)
        )

    print_timings(
        "Directory",
        3,
        load_images=lambda: list(dg.load_images(image_directory, side, 3)),
        keras=load_with_keras,
    )


def measure_training(gan: dg.GAN, images: np.ndarray, step_count: int) -> None:
    pipeline = dg.load_images(images, batch_size=gan.batch_size).repeat()
    for title, round_count in [("First step", 1), ("A later fit of one step", 5)]:
        print_timings(title, round_count, fit=lambda: gan.fit(images, steps_per_epoch=1, verbose=0))
    step = compile_bare_step(gan)
    functions = {
        "bare": lambda: [step() for _ in range(step_count)],
        "array": lambda: gan.fit(images, steps_per_epoch=step_count, verbose=0),
        "pipeline": lambda: gan.fit(pipeline, steps_per_epoch=step_count, verbose=0),
    }
    # The machine's speed drifts, so each round is compared with its own bare steps.
    durations = np.array(
        [[timeit.timeit(function, number=1) for function in functions.values()] for _ in range(15)]
    )
    array_overhead, pipeline_overhead = np.median(durations[:, 1:] / durations[:, :1], axis=0) - 1
    bare_seconds = np.median(durations[:, 0])
    print(
        f"{step_count} steps: bare {bare_seconds:.3g} s; "
        f"array {array_overhead:+.1%}; pipeline {pipeline_overhead:+.1%}"
    )
    print_timings("Calibration, at the first use after a fit", 1, seconds=gan.prepare_to_sample)


def measure_train_command(
    gan: dg.GAN, image_directory: str, output_directory: str, minutes: float
) -> None:
    """Times the compiled calls inside the run, because speed drift exceeds the overhead."""
    train_flags = [
        f"--data={image_directory}",
        f"--size={gan.example_shape[0]}",
        f"--minutes={minutes}",
    ]
    record_duration = EpochRunner._record_duration
    with mock.patch.object(
        EpochRunner, record_duration.__name__, autospec=True, side_effect=record_duration
    ) as spy:
        discgan(
            "train",
            *train_flags,
            "--set=network=patch",
            "--set=augment=false",
            f"--out={output_directory}/run",
        )
    first_seconds, *later_durations = (call.args[2] for call in spy.call_args_list)
    seconds = Run(f"{output_directory}/run").read_history(2**31)[-1]["seconds"]
    overhead = (seconds - first_seconds) / sum(later_durations) - 1
    print(
        f"discgan train: first step {first_seconds:.3g} s; outside the later steps {overhead:+.1%}"
    )


def measure_small_mlp(step_count: int) -> None:
    gan = dg.GAN(dg.networks.mlp_generator(2), dg.networks.mlp_discriminator(2, outputs=16))
    points = np.random.default_rng(0).standard_normal((10_000, 2), np.float32)

    @tf.function
    def run_in_graph() -> None:
        for _ in tf.range(step_count):
            gan.train_step(tf.constant(points[: gan.batch_size]))

    print_timings(
        f"{step_count} steps of the small MLP",
        3,
        one_graph=run_in_graph,
        fit=lambda: gan.fit(points, steps_per_epoch=step_count, verbose=0),
    )


def measure_scoring(gan: dg.GAN, images: np.ndarray, count: int) -> None:
    embedding, members = dg.get_embedding("random_conv", images), [gan, gan.snapshot()]
    print_timings(
        f"Scoring {count} samples",
        3,
        features=lambda: embedding(gan.sample(count, 0)),
        evaluate=lambda: dg.evaluate(gan, images, embedding, count),
        ensemble_of_two=lambda: dg.EDGAN(members, embedding, count=count).fit(images, verbose=0),
    )


def measure_sampling(gan: dg.GAN, output_directory: str, max_count: int) -> None:
    print_timings(
        "Writing",
        3,
        save=lambda: gan.save(f"{output_directory}/m.keras"),
        export=lambda: gan.export(output_directory + "/s"),
    )
    exported_gan = tf.saved_model.load(f"{output_directory}/s")
    for count in (1, 64, max_count):
        print_timings(
            f"{count} samples",
            15,
            sample=functools.partial(gan.sample, count, 0),
            exported=functools.partial(exported_gan.sample, count, 0),
        )
    for model in (gan.snapshot(), dg.EDGAN([gan, gan])):
        model.export(f"{output_directory}/other", overwrite=True)
        exported_model = tf.saved_model.load(f"{output_directory}/other")
        print_timings(
            f"{max_count} samples of a {type(model).__name__}",
            15,
            sample=functools.partial(model.sample, max_count, 0),
            exported=functools.partial(exported_model.sample, max_count, 0),
        )
    command = [
        "-m",
        "zoo",
        "sample",
        f"--model={output_directory}/m.keras",
        f"--out={output_directory}/grid.png",
    ]
    print_timings(
        "New process",
        1,
        import_keras=create_python_runner("-c", "import keras"),
        sample=create_python_runner(*command),
    )


if __name__ == "__main__":
    flags = parse_flags(
        __doc__, data=None, side=32, steps=500, samples=10_000, minutes=2.0, quick=False
    )
    if flags.quick:
        flags.steps, flags.samples, flags.minutes = 20, 500, 0.1
    model = zoo.dgan((flags.side, flags.side, 3), network="patch", augment=False)
    measure_loading(flags.data, flags.side)
    images = dg.read_images(flags.data, flags.side, 3)
    measure_training(model, images, flags.steps)
    measure_small_mlp(6 * flags.steps)
    measure_scoring(model, images, flags.samples)
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_sampling(model, temporary_directory, flags.samples)
        if flags.minutes:
            measure_train_command(model, flags.data, temporary_directory, flags.minutes)
