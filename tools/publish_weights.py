"""Publishes a completed run as a pretrained preset, with its scores, sample grid and model card.

`--data` is the run's training .npz file. For a fine-tuned run, it and `--run` list the ancestors
first, with commas, and `--name` is the preset. Without `--run`, it refits the bundled mixture.
"""

from pathlib import Path

import numpy as np

import tf_discgan as dg
import zoo
from benchmarks.common import parse_flags, read_split
from tf_discgan.evaluation.provenance import HASHES_FILENAME
from tf_discgan.metrics.accuracy import predict_classes, train_classifier
from tf_discgan.models.base import GenerativeModel
from tf_discgan.models.previews import create_sample_grid
from tf_discgan.utils.plotting import save_image
from tools.packing import load_in_float32, round_to_float16, save_compressed
from zoo import pretrained
from zoo.experiments.context import INCEPTION
from zoo.presets import get_preset
from zoo.runs.directory import Run

_DATA_CREDITS = {
    "mnist.npz": "MNIST (LeCun, Cortes and Burges)",
    "fashion.npz": "Fashion-MNIST (Zalando)",
    "cifar.npz": "CIFAR-10 (Krizhevsky, Nair and Hinton)",
    "flowers128.npz": "Oxford 102 Flowers (Nilsback and Zisserman)",
}
_MIXTURE_NAME, _FIT_SAMPLE_COUNT = "edgan_cifar10_small", 4000


def _format_train_command(runs: list[Run], index: int, data_path: str) -> str:
    settings, gan = runs[index].read_settings(), dg.load_model(runs[index].model_path)
    arguments = [f"--fine-tune=RUN{index}" if index else f"--preset={settings['preset']}"]
    arguments += [f"--data={Path(data_path).name}", f"--size={gan.example_shape[0]}"]
    arguments += ["--labels"] * bool(gan.class_names)
    names = [x for x in settings.get("overridden", ()) if x != "seed" or settings[x]]
    names += ["rate_decay"] * ("rate_decay" not in names)  # Its default depends on the budget.
    arguments += [f"--set={name}={settings[name]}" for name in names]
    minutes = runs[index].read_history(gan.steps_taken)[-1]["seconds"] / 60
    image_count = len(np.load(runs[index].directory / HASHES_FILENAME))
    return (
        f"`discgan train {' '.join(arguments)} --steps={gan.steps_taken} --out=RUN{index + 1}`: "
        f"{minutes:.0f} minutes, on {image_count:,} images"
    )


def prepare_gan(name: str, runs: list[Run], data_paths: list[str]) -> tuple[dg.GAN, dict[str, str]]:
    preset = get_preset(name)
    gan = load_in_float32(runs[-1]).fine_tune(
        preset.learning_rate, batch_size=preset.batch_size, augment=preset.augment
    )
    round_to_float16(gan.trainable_variables)
    round_to_float16(
        average for weight, average in gan.average.pair_weights(gan.generator) if weight.trainable
    )
    card_fields = {
        f"Run {index + 1}": _format_train_command(runs, index, data_path)
        for index, data_path in enumerate(data_paths)
    }
    parameter_counts = [network.count_params() for network in (gan.generator, gan.discriminator)]
    card_fields["Parameters"] = "{:,} in the generator, {:,} in the discriminator".format(
        *parameter_counts
    )
    return gan, card_fields


def refit_mixture(data_path: str) -> tuple[dg.EDGAN, dict[str, str]]:
    members = list(zoo.edgan_cifar10_small().members)
    mixture = dg.EDGAN(members, count=_FIT_SAMPLE_COUNT)
    mixture.fit(data_path)
    card_fields = {
        "Command": f"`dg.EDGAN(members, count={_FIT_SAMPLE_COUNT}).fit(training_images)`"
    }
    for index, (member, weight) in enumerate(zip(members, mixture.mixture_weights, strict=True)):
        card_fields[f"Member {index + 1}"] = f"{member.label}, from 0.1.0; weight {weight:.3f}"
    return mixture, card_fields


def compute_card_scores(model: GenerativeModel, data_path: str, count: int) -> dict[str, str]:
    test_images = dg.read_images(data_path, split="test")
    metrics = ["fid", "inception_score", "kid", "precision_recall"]
    scores = dg.evaluate(model, test_images, INCEPTION, count, metrics=metrics)
    card_fields = {
        "Protocol": f"{scores.sample_count:,} samples of seed 0 against {scores.real_count:,} test "
        f"images, under `{scores.embedding}`, {scores.resize}",
        "FID": f"{scores.fid:.1f}; real images would have about {scores.fid_floor:.1f}",
        "KID": "{:.4f} (95% interval {:.4f} to {:.4f})".format(*scores.intervals["kid"]),
        "IS": f"{scores.inception_score:.2f}; "
        f"the test images have {scores.real_inception_score:.2f}",
        "Precision, recall": f"{scores.precision:.2f}, {scores.recall:.2f}",
    }
    if Path(data_path).name == "mnist.npz":
        test_data = read_split(data_path, "test")
        classifier = train_classifier(read_split(data_path, "train"))
        accuracy = np.mean(predict_classes(classifier, test_data.images) == test_data.labels)
        predicted_labels = predict_classes(classifier, model.sample(count, seed=0))
        digit_frequencies = ", ".join(
            f"{digit_count / count:.1%}"
            for digit_count in np.bincount(predicted_labels, minlength=10)
        )
        card_fields["Digits 0 to 9"] = (
            f"{digit_frequencies}; model-labelled, at {accuracy:.1%} test accuracy"
        )
        if model.class_names:
            requested_labels = np.asarray(model.sample_class_indices(count, 0))
            card_fields["Digits drawn as asked"] = (
                f"{np.mean(predicted_labels == requested_labels):.1%}"
            )
    return card_fields


def main() -> None:
    flags = parse_flags(__doc__, data=None, hardware=None, run="", name="", count=10_000)
    data_paths = flags.data.split(",")
    data_filename, name = Path(data_paths[-1]).name, _MIXTURE_NAME
    if flags.run:
        runs = [Run(directory) for directory in flags.run.split(",")]
        name = flags.name or runs[0].read_settings()["preset"]
        model, card_fields = prepare_gan(name, runs, data_paths)
    else:
        model, card_fields = refit_mixture(flags.data)
    output_directory = pretrained.WEIGHTS_DIRECTORY / name
    save_compressed(model, output_directory / "model.keras")
    published_model = dg.load_model(output_directory / "model.keras")
    save_image(create_sample_grid(published_model), output_directory / "samples.png")
    card_fields |= {
        "Data": f"The training images of {_DATA_CREDITS[data_filename]}",
        "Hardware": flags.hardware,
    }
    card_fields |= compute_card_scores(published_model, data_paths[-1], flags.count)
    rows = "".join(f"| {field} | {text} |\n" for field, text in card_fields.items())
    grid_section = "![Samples](samples.png)\n\nThe grid is the first hundred samples of seed 0."
    card = f"# {name}\n\n{grid_section}\n\n| | |\n|---|---|\n{rows}"
    (output_directory / "README.md").write_text(card, encoding="utf-8")
    print(card)


if __name__ == "__main__":
    main()
