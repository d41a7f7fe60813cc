"""Image quality against training time: the presets, and the default and tuned baselines."""

import json
from pathlib import Path

import numpy as np

from benchmarks.common import parse_flags
from benchmarks.sweep import BEST_SETTINGS_PATH, CANDIDATE_SETTINGS
from benchmarks.trials import BASELINE_CHECKPOINT_SECONDS, Settings, TrialRunner
from tf_discgan.utils.plotting import create_figure, render_figure, save_image

_PRESET_CHECKPOINT_SECONDS = [15, 30, 60, 150]
# For each seed, the distance at each checkpoint time.
type _Curves = list[dict[float, float]]
# A module name in baselines/, and its settings.
type _Candidate = tuple[str, Settings]


def compare_candidates(
    runner: TrialRunner, dataset_name: str, is_quick: bool
) -> dict[str, _Curves]:
    """Runs all baselines on seed 0; the presets and each variant's best baseline on all seeds."""
    seed_count, time_divisor = (1, 15) if is_quick else (3, 1)

    def run_candidates(
        candidates: dict[str, _Candidate], checkpoint_seconds: list[int], repetition_count: int
    ) -> dict[str, _Curves]:
        results: dict[str, _Curves] = {label: [] for label in candidates}
        for seed in range(repetition_count):  # Interleave the candidates to cancel drift.
            for label, candidate in candidates.items():
                rows = runner.run_trial(
                    *candidate, seed, [seconds // time_divisor for seconds in checkpoint_seconds]
                )
                results[label].append({row["seconds"]: row["distance"] for row in rows})
        return results

    presets: dict[str, _Candidate] = {
        # The scorer's MobileNetV2 is the network that the backbone discriminator trains against.
        f"zoo.{preset}": ("preset", {"preset": preset, "network": "patch"})
        for preset in ("dgan", "sngan")
    }
    results = run_candidates(presets, _PRESET_CHECKPOINT_SECONDS, seed_count)
    best_settings = json.loads(BEST_SETTINGS_PATH.read_text(encoding="utf-8"))[dataset_name]
    default_settings: dict[str, Settings] = {baseline: {} for baseline in CANDIDATE_SETTINGS}
    for variant, baseline_settings in [("tuned", best_settings), ("stock", default_settings)]:
        baselines = {
            f"{baseline}, {variant}": (baseline, settings)
            for baseline, settings in baseline_settings.items()
        }
        results |= run_candidates(baselines, BASELINE_CHECKPOINT_SECONDS, 1)
        best_label = min(baselines, key=lambda label: [*results[label][0].values()][-1])
        results |= run_candidates(
            {best_label: baselines[best_label]}, BASELINE_CHECKPOINT_SECONDS, seed_count
        )
    return results


def report_results(results: dict[str, _Curves], title: str, path: Path) -> None:
    figure = create_figure(1, 1, (5.0, 3.6))
    (axes,) = figure.axes
    for label, curves in results.items():
        checkpoint_seconds = list(curves[0])
        distances = np.array([list(curve.values()) for curve in curves])
        medians = np.median(distances, axis=0)
        axes.plot(checkpoint_seconds, medians, "o--" if "stock" in label else "o-", label=label)
        axes.fill_between(
            checkpoint_seconds, distances.min(axis=0), distances.max(axis=0), alpha=0.15
        )
        cells = ", ".join(
            f"{seconds} s: {value:.0f}"
            for seconds, value in zip(checkpoint_seconds, medians, strict=True)
        )
        print(f"{label}: {cells}; each seed's last: {distances[:, -1].round()}")
    axes.set(title=title, xlabel="seconds since launch", ylabel="Fréchet distance", ylim=(0, None))
    axes.legend(fontsize=7)
    save_image(render_figure(figure), path)


if __name__ == "__main__":
    flags = parse_flags(__doc__, data=None, name=None, peer_python=None, out=None, quick=False)
    runner = TrialRunner(flags.data, flags.peer_python, flags.out, flags.quick)
    results = compare_candidates(runner, flags.name, flags.quick)
    report_results(results, flags.name, Path(flags.out, f"quality_{flags.name}.png"))
