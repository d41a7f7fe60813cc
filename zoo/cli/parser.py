"""The flags of the `discgan` command."""

import argparse

from absl.flags import FLAGS, argparse_flags

_SOURCE_HELP = "a directory of images, a .npy or .npz file, or a TFDS name"
_MODEL_HELP = "a run, a .keras file, a SavedModel, a hub handle or a pretrained preset's name"
_MEMBERS_HELP = (
    "comma-separated runs, .keras files, pretrained presets, SavedModels, Hub handles or samples; "
    "a single run expands to its snapshots"
)
EXPERIMENTS = [
    *(f"table{number}" for number in (1, 2, 3, 5)),
    *(f"figure{number}" for number in range(1, 7)),
    "controls",
    "spectra",
]
_EMBEDDING_HELP = (
    "inception (from TF-Hub), timm/inception_v3.tv_in1k, dinov2 or resnet18_96 (from Hugging "
    "Face), random_conv (no download), a Hub handle or a model's path; docs/scores.md has the "
    "other names and each command's default"
)


def _parse_size(text: str) -> tuple[int, int]:
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise argparse.ArgumentTypeError(
            f"expected 64 or 48x64 (height x width), but received {text!r}"
        )
    return int(sides[0]), int(sides[-1])


def _parse_range(text: str) -> tuple[float, float]:
    try:
        minimum, maximum = map(float, text.strip("()[]").split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected BLACK,WHITE, such as 0,1, but received {text!r}"
        ) from None
    return minimum, maximum


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse_flags.ArgumentParser(
        prog="discgan", description="Train, score, mix and export GANs.", inherited_absl_flags=None
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return subparsers.add_parser(
            name, help=summary, description=summary, inherited_absl_flags=None
        )

    def add_range_flag(subparser: argparse.ArgumentParser, name: str, description: str) -> None:
        help_text = f"value range of {description}, such as 0,1 (default: -1,1 for float arrays)"
        subparser.add_argument(name, type=_parse_range, metavar="BLACK,WHITE", help=help_text)

    def add_data_flags(subparser: argparse.ArgumentParser, default_help: str = "") -> None:
        subparser.add_argument(
            "--data", required=not default_help, help=_SOURCE_HELP + default_help
        )
        subparser.add_argument(
            "--split", help="a TFDS split, an array in a .npz file or a subdirectory"
        )
        add_range_flag(subparser, "--value-range", "stored pixels that are not 8-bit")

    def add_loading_flags(subparser: argparse.ArgumentParser) -> None:
        subparser.add_argument(
            "--trust", action="store_true", help="load a file that contains executable code"
        )
        add_range_flag(subparser, "--output-range", "a third-party generator or its samples")

    def add_checkpoint_flag(subparser: argparse.ArgumentParser) -> None:
        subparser.add_argument(
            "--checkpoint",
            choices=["last", "best"],
            default="last",
            help="which checkpoint of a run directory to load (default: last)",
        )

    def add_model_flags(subparser: argparse.ArgumentParser, help_suffix: str = "") -> None:
        subparser.add_argument("--model", required=True, help=_MODEL_HELP + help_suffix)
        add_checkpoint_flag(subparser)
        add_loading_flags(subparser)

    def add_scoring_flags(subparser: argparse.ArgumentParser, metrics_help: str) -> None:
        add_data_flags(subparser)
        subparser.add_argument("--metrics", type=lambda text: text.split(","), help=metrics_help)
        subparser.add_argument("--embedding", help=_EMBEDDING_HELP)
        subparser.add_argument(
            "--count", type=int, default=10_000, help="sample count (default: 10,000)"
        )
        subparser.add_argument("--seed", type=int, default=0)
        subparser.add_argument("--json", action="store_true", help="print JSON instead of a table")

    def add_held_out_flags(subparser: argparse.ArgumentParser, default_help: str) -> None:
        subparser.add_argument("--held-out", help=f"data to score on (default: {default_help})")
        subparser.add_argument("--held-out-split", help="the split of --held-out")

    def add_output_flags(subparser: argparse.ArgumentParser, output_help: str) -> None:
        subparser.add_argument("--out", required=True, help=output_help)
        subparser.add_argument(
            "--overwrite", action="store_true", help="replace an existing output"
        )

    def add_sampling_flags(subparser: argparse.ArgumentParser) -> None:
        subparser.add_argument(
            "--label", action="append", help="a class to sample; may be repeated"
        )
        subparser.add_argument("--seed", type=int, default=0)
        subparser.add_argument(
            "--truncation", type=float, default=1.0, help="below 1, trades variety for typicality"
        )

    train_parser = add_command("train", "Train a GAN, or resume the run in --out.")
    add_data_flags(train_parser, " (default: 6,000 bundled Fashion-MNIST images)")
    train_parser.add_argument("--out", required=True, help="the run directory")
    train_parser.add_argument("--preset", help="see `discgan presets` (default: dgan)")
    train_parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="override a setting of the preset; may be repeated",
    )
    train_parser.add_argument(
        "--size", type=_parse_size, help="64 or 48x64 (default: from the preset or data)"
    )
    train_parser.add_argument("--channels", type=int, choices=[1, 3])
    train_parser.add_argument("--labels", action="store_true", help="train a class-conditional GAN")
    train_parser.add_argument(
        "--fine-tune", metavar="MODEL", help="start a new run from this model"
    )
    add_checkpoint_flag(train_parser)
    train_parser.add_argument(
        "--spectra", action="store_true", help="plot the layers' singular values"
    )
    budget_group = train_parser.add_mutually_exclusive_group()
    budget_group.add_argument(
        "--minutes", type=float, help="total training time (default: 3, or the preset's steps)"
    )
    budget_group.add_argument("--steps", type=int, help="total step count")
    train_parser.add_argument("--seed", type=int, default=0)

    sample_parser = add_command("sample", "Generate samples from a model.")
    add_model_flags(sample_parser)
    sample_parser.add_argument("--count", type=int, default=64)
    add_output_flags(sample_parser, "grid.png, samples.npy (uint8) or a directory")
    add_sampling_flags(sample_parser)

    evaluate_parser = add_command("evaluate", "Score a model, or samples, against real data.")
    add_model_flags(evaluate_parser, ", or a directory or .npy file of samples")
    add_scoring_flags(evaluate_parser, "comma-separated, such as fid,kid (default: all)")
    evaluate_parser.add_argument(
        "--size", type=_parse_size, help="image size for comparing stored samples with --data"
    )
    evaluate_parser.add_argument(
        "--real-count", type=int, help="maximum real image count (default: --count)"
    )
    evaluate_parser.add_argument(
        "--radius", type=float, default=1.0, help="radius of the transfer bound"
    )
    evaluate_parser.add_argument(
        "--labels",
        action=argparse.BooleanOptionalAction,
        help="also compute class-conditional scores (default: for a conditional model)",
    )
    evaluate_parser.add_argument(
        "--baseline", metavar="MODEL", help="also print paired differences from this model"
    )
    evaluate_parser.add_argument(
        "--nearest", metavar="PNG", help="plot samples with their nearest neighbours in --data"
    )

    ensemble_parser = add_command("ensemble", "Fit the optimal mixture of generators.")
    ensemble_parser.add_argument("--members", required=True, help=_MEMBERS_HELP)
    ensemble_parser.add_argument("--out", required=True, help="a new directory")
    add_scoring_flags(ensemble_parser, "a subset of discrepancy,fid,kid (default: discrepancy,fid)")
    add_loading_flags(ensemble_parser)
    ensemble_parser.add_argument(
        "--objective", choices=["frechet", "spectral"], help="default for images: frechet"
    )
    ensemble_parser.add_argument(
        "--cell-count", type=int, help="cells per member (default for images: 30 with frechet)"
    )
    add_held_out_flags(ensemble_parser, "a third of --data")

    report_parser = add_command("report", "Write a page on a model's quality, copying and utility.")
    add_model_flags(report_parser)
    add_data_flags(report_parser)
    add_held_out_flags(report_parser, "the images of --data that the run did not train on")
    add_output_flags(report_parser, "an .html file")
    report_parser.add_argument("--embedding", help=_EMBEDDING_HELP)
    report_parser.add_argument("--count", type=int, default=1000, help="default: 1,000 samples")
    report_parser.add_argument("--json", action="store_true", help="also print the figures")

    interpolate_parser = add_command("interpolate", "Write a looping animation of samples.")
    add_model_flags(interpolate_parser)
    add_output_flags(interpolate_parser, "a .gif or .webp file")
    interpolate_parser.add_argument("--count", type=int, default=9, help="images per frame")
    interpolate_parser.add_argument("--keyframes", type=int, default=5, help="samples per loop")
    interpolate_parser.add_argument("--frames", type=int, default=20, help="frames per keyframe")
    add_sampling_flags(interpolate_parser)

    project_parser = add_command("project", "Find the latents that reconstruct given images.")
    add_model_flags(project_parser)
    add_data_flags(project_parser)
    project_parser.add_argument("--out", required=True, help="a new directory")
    project_parser.add_argument("--count", type=int, default=16, help="maximum image count")
    project_parser.add_argument("--label", help="the images' class (default: from --data)")
    project_parser.add_argument(
        "--perceptual",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="match real photos with a pretrained network, which is downloaded (default: yes)",
    )

    publish_parser = add_command("publish", "Upload a model and its card to Hugging Face.")
    add_model_flags(publish_parser)
    publish_parser.add_argument("--repository", required=True, metavar="OWNER/NAME")
    publish_parser.add_argument("--public", action="store_true", help="create a public repository")
    publish_parser.add_argument("--description", default="", help="the data, for the card")
    publish_parser.add_argument(
        "--include-stored-samples", action="store_true", help="upload a mixture's stored images"
    )

    reproduce_parser = add_command("reproduce", "Run one of the papers' experiments.")
    reproduce_parser.add_argument("name", choices=EXPERIMENTS)
    reproduce_parser.add_argument("--out", default="runs/reproduce", help="default: runs/reproduce")
    reproduce_parser.add_argument(
        "--scale",
        choices=["full", "quick", "tiny"],
        default="quick",
        help="full: the paper's, for a GPU; quick (default): minutes on a CPU; tiny: a smoke test",
    )
    reproduce_parser.add_argument(
        "--data",
        action="append",
        default=[],
        metavar="NAME[=SOURCE]",
        help="mnist, cifar10, cifar100, celeba, stl10 or imagenet, from TFDS unless a directory "
        "or .npz file is given; may be repeated (default: the experiment's first, from TFDS)",
    )
    add_range_flag(reproduce_parser, "--value-range", "stored pixels that are not 8-bit")
    add_loading_flags(reproduce_parser)
    reproduce_parser.add_argument("--embedding", help="override the value set by --scale")
    reproduce_parser.add_argument("--members", help=f"for table3 and table5: {_MEMBERS_HELP}")
    reproduce_parser.add_argument(
        "--network", choices=["cnn", "resnet"], default="cnn", help="for controls and spectra"
    )
    reproduce_parser.add_argument("--controls", help="comma-separated (default: all eight)")
    for field_name in ("steps", "width", "repetitions", "count"):
        reproduce_parser.add_argument(
            f"--{field_name}", type=int, help="override the value set by --scale"
        )

    export_parser = add_command("export", "Write a generator in a portable format.")
    add_model_flags(export_parser)
    add_output_flags(export_parser, "a directory, or an .onnx, .tflite or .keras file")
    export_parser.add_argument(
        "--format",
        choices=["tf_saved_model", "onnx", "litert", "keras"],
        help="default: from the suffix of --out",
    )

    add_command("doctor", "Print versions and devices, and test a small model on each device.")

    presets_parser = add_command("presets", "List the presets, or one preset's settings.")
    presets_parser.add_argument("name", nargs="?")
    FLAGS.mark_as_parsed()  # absl's own flags are not exposed.
    return parser.parse_args(argv[1:])
