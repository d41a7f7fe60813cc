"""Runs each baseline with several settings on one seed, and stores the best under `--name`."""

import json
from pathlib import Path

from benchmarks.common import parse_flags
from benchmarks.trials import BASELINE_CHECKPOINT_SECONDS, Settings, TrialRunner

BEST_SETTINGS_PATH = Path(__file__).parent / "baselines" / "best_settings.json"
# A baseline within this ratio of the minimum distance could be the best in a longer run.
_MAX_DISTANCE_RATIO = 1.25


def _create_settings(names: str, *rows: tuple[float, ...]) -> list[Settings]:
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


CANDIDATE_SETTINGS = {
    "mimicry": _create_settings(
        "width rate critic_steps batch",
        (4, 2e-3, 1, 32),
        (8, 2e-3, 1, 32),
        (8, 7e-4, 1, 32),
        (8, 2e-3, 2, 16),
        (8, 2e-3, 1, 16),
        (16, 1e-3, 1, 16),
    ),
    "keras_dcgan": _create_settings(
        "width rate critic_steps batch beta_1 flatten",
        (8, 1e-3, 1, 32, 0.5, True),
        (16, 1e-3, 1, 32, 0.5, True),
        (16, 1e-3, 1, 32, 0.5, False),
        (16, 3e-4, 1, 16, 0.5, True),
        (16, 2e-3, 2, 16, 0.5, True),
        (32, 1e-3, 1, 16, 0.5, True),
    ),
}


def _select_best_settings(
    runner: TrialRunner, program: str, candidates: list[Settings], checkpoint_seconds: list[int]
) -> tuple[float, Settings]:
    distances = [
        runner.run_trial(program, settings, 0, checkpoint_seconds)[-1]["distance"]
        for settings in candidates
    ]
    print(
        f"{program} at {checkpoint_seconds[-1]} s:",
        *(f"{distance:.0f}" for distance in distances),
        flush=True,
    )
    return min(distances), candidates[distances.index(min(distances))]


def _select_width(runner: TrialRunner, program: str, settings: Settings) -> Settings:
    """Compares `width` with twice that at full duration, as short trials favour small widths."""
    candidates = [settings, settings | {"width": 2 * settings["width"]}]
    return _select_best_settings(runner, program, candidates, BASELINE_CHECKPOINT_SECONDS)[1]


def main() -> None:
    flags = parse_flags(
        __doc__, data=None, name=None, peer_python=None, out=None, seconds=100, quick=False
    )
    runner = TrialRunner(flags.data, flags.peer_python, flags.out, flags.quick)
    checkpoint_seconds, candidate_limit = (
        ([10], 1) if flags.quick else ([flags.seconds // 2, flags.seconds], None)
    )
    best_results = {
        baseline: _select_best_settings(
            runner, baseline, candidates[:candidate_limit], checkpoint_seconds
        )
        for baseline, candidates in CANDIDATE_SETTINGS.items()
    }
    if flags.quick:
        return
    min_distance = min(distance for distance, _ in best_results.values())
    selected_settings = {
        baseline: _select_width(runner, baseline, settings)
        for baseline, (distance, settings) in best_results.items()
        if distance <= _MAX_DISTANCE_RATIO * min_distance
    }
    best_settings = json.loads(BEST_SETTINGS_PATH.read_text(encoding="utf-8"))
    best_settings[flags.name] = selected_settings
    BEST_SETTINGS_PATH.write_text(json.dumps(best_settings, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
