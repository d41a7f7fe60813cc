"""The first paper's Table 1 and Figures 2 to 5: DGAN's scores and samples."""

import tf_discgan as dg
from tf_discgan.utils.markdown import escape_markdown
from zoo.experiments.context import MOBILENET, ExperimentContext, Scale, check_embedding
from zoo.experiments.datasets import DATASETS, Dataset
from zoo.experiments.formatting import format_mean_and_deviation
from zoo.presets import PRESETS
from zoo.runs.directory import Run

_FULL_SCALE = Scale(repetitions=5, count=50_000, embedding="inception")
_QUICK_SCALE = Scale(steps=2000, width=16, embedding=MOBILENET)
# IS, train FID and test FID.
_PUBLISHED_SCORES = {
    "cifar10": ("7.02", "26.7", "30.7"),
    "cifar100": ("7.31", "28.9", "33.3"),
    "celeba": ("2.15", "59.2", "-"),
}
FIGURE_DATASETS = {
    "figure2": "mnist",
    "figure3": "cifar10",
    "figure4": "cifar100",
    "figure5": "celeba",
}


def _train_trial(context: ExperimentContext, dataset: Dataset, scale: Scale, seed: int) -> Run:
    return context.train_preset(f"dgan_{dataset.name}", dataset.train_images, scale, seed=seed)


def _describe_training(scale: Scale, name: str) -> str:
    preset = PRESETS[f"dgan_{name}"]
    return f"{scale.steps or preset.steps:,} steps at width {scale.width or preset.width}"


def _score_best_trial(
    context: ExperimentContext, dataset: Dataset, scale: Scale
) -> tuple[list[str], str]:
    """Returns the cells and image counts of the trial with the lowest train FID."""
    check_embedding(scale, dataset.train_images)
    runs = [_train_trial(context, dataset, scale, seed) for seed in range(scale.repetitions)]
    scored_runs = [
        (context.score_run(run, dataset.train_images, scale, scale.count), run) for run in runs
    ]
    # Selecting by train FID keeps the test set held out.
    train_scores, best_run = min(scored_runs, key=lambda pair: pair[0]["fid"])
    test_fid, test_count = None, 0
    if dataset.test_images is not None:
        test_scores = context.score_run(best_run, dataset.test_images, scale, scale.count)
        test_fid, test_count = test_scores["fid"], test_scores["real_count"]
    values = [(train_scores["inception_score"], 2), (train_scores["fid"], 1), (test_fid, 1)]
    counts_text = f"{train_scores['real_count']:,} training and {test_count:,} test images"
    return [
        format_mean_and_deviation([value], digit_count) for value, digit_count in values
    ], counts_text


def write_table1(context: ExperimentContext) -> str:
    scale = context.select_scale(_FULL_SCALE, _QUICK_SCALE)
    datasets = context.select_datasets(list(_PUBLISHED_SCORES))
    rows = [["Dataset", "IS", "Paper", "FID (train)", "Paper", "FID (test)", "Paper"]]
    notes = [
        f"The best of {scale.repetitions} by train FID. "
        f"Embedding: {escape_markdown(scale.embedding)}, on "
        f"{scale.count:,} samples."
    ]
    for name, published_scores in _PUBLISHED_SCORES.items():
        measured_scores, title = ["not run"] * 3, DATASETS[name].title
        if name in datasets:
            measured_scores, counts_text = _score_best_trial(context, datasets[name], scale)
            notes.append(f"{title}: {_describe_training(scale, name)}, against {counts_text}.")
        rows.append(
            [
                title,
                *(
                    cell
                    for pair in zip(measured_scores, published_scores, strict=True)
                    for cell in pair
                ),
            ]
        )
    if scale.embedding != _FULL_SCALE.embedding:
        notes.append("The paper's figures are under Inception, and cannot be compared with these.")
    return context.write_table("table1", rows, " ".join(notes))


def write_sample_figure(context: ExperimentContext, figure_name: str) -> str:
    name, scale = FIGURE_DATASETS[figure_name], context.select_scale(_FULL_SCALE, _QUICK_SCALE)
    run = _train_trial(context, context.select_datasets([name])[name], scale, seed=0)
    grid = dg.grid(dg.load_model(run.directory, compile=False).sample(60, seed=0), 15)
    note = (
        f"The first 60 samples of `dgan_{name}`'s first trial, "
        f"after {_describe_training(scale, name)}."
    )
    return context.write_figure(figure_name, grid, note)
