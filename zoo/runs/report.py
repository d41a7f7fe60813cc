"""Computes the figures and the verdict of `discgan report`."""

import dataclasses

import numpy as np
from tqdm import tqdm

import tf_discgan as dg
from tf_discgan.backend.types import Config
from tf_discgan.evaluation import memorization
from tf_discgan.evaluation.registry import select_independent_embedding
from tf_discgan.evaluation.statistics import Selection
from tf_discgan.evaluation.uncertainty import MIN_INTERVAL_COUNT
from tf_discgan.models.base import GenerativeModel
from zoo.runs.directory import HistoryRow
from zoo.runs.held_out import select_held_out, select_rows

SCORE_NAMES = ("kid", "fid", "precision", "recall", "density", "coverage")
_METRICS = ("kid", "fid", "precision_recall", "density_coverage", "class_scores")
_EMBEDDINGS = ("dinov2_84", "resnet18_96")
_MAX_REAL_COUNT, _SHOWN_COUNT = 1000, 24
_MIN_IMAGES_PER_CLASS, _UTILITY_STEPS, _MAX_UTILITY_COUNT = 5, 200, 2000
# Fractions of the scores of real images. Coverage alone saturates when samples outnumber them.
_VERDICT_SCORES, _MIN_CLOSE_RATIO, _MEAN_FAIR_RATIO = ("precision", "recall", "coverage"), 0.8, 0.5


@dataclasses.dataclass(frozen=True)
class ReportData:
    """Either set may be empty. Labels are indices of the model's classes, or empty."""

    training: dg.Labelled
    held_out: dg.Labelled


@dataclasses.dataclass
class Report:
    title: str
    samples: np.ndarray
    real_images: np.ndarray
    history: list[HistoryRow]
    # One sentence for each question, whether or not its figures could be computed.
    verdict: dict[str, str] = dataclasses.field(default_factory=dict)
    scores: dg.Scores | None = None
    # The scores of real images in place of the samples.
    floors: dg.Scores | None = None
    copies: dg.Memorization | None = None
    utility: dg.Utility | None = None

    def to_dict(self) -> Config:
        figures: Config = {"model": self.title, "verdict": self.verdict}
        figures |= {"scores": self.scores and self.scores.to_dict()}
        figures |= {"floors": self.floors and {x: getattr(self.floors, x) for x in SCORE_NAMES}}
        figures |= {"memorization": None, "utility": self.utility and vars(self.utility)}
        if self.copies:
            fields = ("sample_index", "training_index", "distance_ratio", "is_copy")
            pairs = [{name: getattr(pair, name) for name in fields} for pair in self.copies.pairs]
            figures["memorization"] = vars(self.copies) | {"pairs": pairs}
        return figures


def select_labelled(data: dg.Labelled, mask: np.ndarray) -> dg.Labelled:
    images = select_rows(data.images, mask) if mask.any() else data.images[:0]
    return dg.Labelled(images, data.labels[mask] if data.class_names else data.labels, data[2])


def _select_at_most(data: dg.Labelled, count: int) -> tuple[dg.Labelled, dg.Labelled]:
    """Returns a pseudo-random subset, and the remainder."""
    mask = np.zeros(len(data.images), bool)
    mask[Selection.from_examples(data.images).indices[:count]] = True
    return select_labelled(data, mask), select_labelled(data, ~mask)


def _add_scores(
    report: Report, model: GenerativeModel, data: ReportData, embedding: str | None, count: int
) -> None:
    is_held_out = len(data.held_out.images) >= MIN_INTERVAL_COUNT
    source = data.held_out if is_held_out else data.training
    if len(source.images) < 2 * MIN_INTERVAL_COUNT and not is_held_out:
        report.verdict["quality"] = (
            f"Not scored: scores need {MIN_INTERVAL_COUNT} held-out images or "
            f"{2 * MIN_INTERVAL_COUNT} training images, and there are "
            f"{len(data.held_out.images):,} and {len(data.training.images):,}."
        )
        return
    has_other_set = is_held_out and len(data.training.images) >= MIN_INTERVAL_COUNT
    real_count = len(source.images) if has_other_set else len(source.images) // 2
    real, remainder = _select_at_most(
        source, int(np.clip(real_count, MIN_INTERVAL_COUNT, _MAX_REAL_COUNT))
    )
    stand_in = (data.training if has_other_set else remainder).images
    # Every score depends on the count, so the samples and their real stand-ins have the same.
    has_floor = len(stand_in) >= MIN_INTERVAL_COUNT
    count = min(count, len(stand_in)) if has_floor else count
    embedding = embedding or select_independent_embedding(_EMBEDDINGS, model.training_networks)
    reference = real if real.class_names else real.images
    report.scores = scores = dg.evaluate(
        model, reference, embedding, count, _MAX_REAL_COUNT, metrics=_METRICS
    )
    caveat = "" if is_held_out else " Too few images are held out, so this uses training images."
    if not has_floor:
        report.verdict["quality"] = (
            f"The samples cover {scores.coverage:.0%} of the real images. A comparison with real "
            f"images needs {2 * MIN_INTERVAL_COUNT} of them.{caveat}"
        )
        return
    report.floors = floors = dg.evaluate(
        stand_in, real.images, embedding, count, _MAX_REAL_COUNT, metrics=_METRICS
    )
    ratios = [getattr(scores, x) / (getattr(floors, x) or 1) for x in _VERDICT_SCORES]
    is_close = min(ratios) >= _MIN_CLOSE_RATIO
    if scores.compare(floors)["kid"].lower <= 0 and is_close:
        summary = "These scores cannot distinguish the samples from real images."
    elif is_close:
        summary = "The samples are close to the real images, with a measurable difference."
    elif np.mean(ratios) >= _MEAN_FAIR_RATIO:
        summary = "The samples resemble the real images, but clearly differ from them."
    else:
        summary = "The samples are far from the real images. Train for longer."
    report.verdict["quality"] = (
        f"{summary} {scores.precision:.0%} of them are near a real image, and they reach "
        f"{scores.recall:.0%} of the real variety. Other real images score {floors.precision:.0%} "
        f"and {floors.recall:.0%}.{caveat}"
    )


def _add_memorization(report: Report, model: GenerativeModel, data: ReportData, count: int) -> None:
    training, held_out, caveat = data.training.images, data.held_out.images, ""
    if len(training) and len(held_out) < memorization.MIN_HELD_OUT_COUNT:
        # Images outside the searched set calibrate as held-out images do.
        mask = select_held_out(training, None, 0.1)
        training, held_out = select_rows(training, ~mask), training[mask]
        caveat = f" {len(held_out):,} training images calibrated the check, and were not searched."
    if not len(training):
        verdict = "Not checked: --data has none of the run's training images."
    elif (
        len(training) < memorization.MIN_TRAINING_COUNT
        or len(held_out) < memorization.MIN_HELD_OUT_COUNT
    ):
        verdict = (
            f"Not checked: it needs {memorization.MIN_TRAINING_COUNT} training images and "
            f"{memorization.MIN_HELD_OUT_COUNT} held-out images, or 100 training images."
        )
    else:
        try:
            report.copies = dg.measure_memorization(model, training, held_out, count)
        except ValueError as error:  # The held-out images repeat the training images.
            report.verdict["copying"] = f"Not checked: {error}"
            return
        fraction, lower, upper = report.copies.interval
        verdict = (
            f"About {fraction:.0%} of the samples are copies ({lower:.0%} to {upper:.0%})."
            if lower > 0
            else f"No copying was detected: at most {upper:.1%} of the samples are copies."
        ) + f"{caveat} This is not a privacy guarantee."
    report.verdict["copying"] = verdict


def _add_utility(report: Report, model: GenerativeModel, data: ReportData) -> None:
    minimum = _MIN_IMAGES_PER_CLASS * len(model.class_names)
    if not data.training.class_names:
        verdict = "Not measured: it needs a class-conditional model and labelled data."
    elif min(len(data.training.images), len(data.held_out.images)) < minimum:
        verdict = (
            f"Not measured: it needs {minimum:,} training images and {minimum:,} held-out images, "
            f"and there are {len(data.training.images):,} and {len(data.held_out.images):,}."
        )
    else:
        training, test = (
            _select_at_most(x, max(minimum, _MAX_UTILITY_COUNT))[0]
            for x in (data.training, data.held_out)
        )
        report.utility = dg.measure_utility(model, training, test, step_count=_UTILITY_STEPS)
        gain, lower, upper = (100 * x for x in report.utility.gain)
        summary = "helps more than" if lower > 0 else "is not clearly different from"
        verdict = (
            f"Adding samples {'helps less than' if upper < 0 else summary} ordinary augmentation: "
            f"a small classifier's accuracy differs by {gain:+.1f} points ({lower:+.1f} to "
            f"{upper:+.1f}), on {len(training.images):,} training images."
        )
    report.verdict["utility"] = verdict


def create_report(
    title: str,
    model: GenerativeModel,
    data: ReportData,
    history: list[HistoryRow],
    embedding: str | None,
    count: int,
) -> Report:
    shown = data.training if len(data.training.images) else data.held_out
    real_images = _select_at_most(shown, _SHOWN_COUNT)[0].images
    samples = memorization.draw_uint8_samples(model, _SHOWN_COUNT, 0)
    report = Report(title, samples, real_images, history)
    stages = {
        "scores": lambda: _add_scores(report, model, data, embedding, count),
        "copies": lambda: _add_memorization(report, model, data, count),
        "utility": lambda: _add_utility(report, model, data),
    }
    for name, run_stage in (progress := tqdm(stages.items(), unit="stage")):
        progress.set_description(name)
        run_stage()
    return report
