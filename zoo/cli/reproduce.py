"""`discgan reproduce`."""

import argparse
import dataclasses
import sys

from tf_discgan.utils.files import lock_output
from zoo.cli.ensemble import open_members
from zoo.experiments import controls, dgan, edgan, ring, separators
from zoo.experiments.context import ExperimentContext, Scale
from zoo.runs.strategy import report_devices

_SCALE_FLAGS = [field.name for field in dataclasses.fields(Scale)]
# The flags that each experiment uses. The sample figures use `_SAMPLE_FIGURE_FLAGS`.
_SUPPORTED_FLAGS = {
    "table1": _SCALE_FLAGS,
    "table2": ["steps", "repetitions"],
    "table3": ["count", "embedding", "members"],
    "table5": ["count", "embedding", "members"],
    "figure1": [],
    "figure6": ["steps"],
    "controls": [*_SCALE_FLAGS, "controls"],
    "spectra": ["steps", "width", "controls"],
}
_SAMPLE_FIGURE_FLAGS = ["steps", "width"]


def _run_experiment(flags: argparse.Namespace, context: ExperimentContext) -> str:
    match flags.name:
        case "table1":
            return dgan.write_table1(context)
        case "table2":
            return f"{ring.write_table2(context)}\n\n{ring.write_figure6(context)}"
        case "table3" | "table5":
            members = open_members(flags) if flags.members else None
            return edgan.MixtureExperiment(context, members).write_tables()[flags.name]
        case "figure1":
            return separators.write_figure1(context)
        case "figure6":
            return ring.write_figure6(context)
        case "controls":
            return controls.ControlComparison(context, flags.network, flags.controls).write_table()
        case "spectra":
            return controls.ControlComparison(
                context, flags.network, flags.controls
            ).write_spectra_figure()
    return dgan.write_sample_figure(context, flags.name)


def run_command(flags: argparse.Namespace) -> None:
    supported_flags = _SUPPORTED_FLAGS.get(flags.name, _SAMPLE_FIGURE_FLAGS)
    # Related experiments are run with the same flags, so an unused flag is only a warning.
    for name in [*_SCALE_FLAGS, "members", "controls"]:
        if name not in supported_flags and getattr(flags, name) is not None:
            print(f"{flags.name} does not use --{name}.", file=sys.stderr)
    scale_overrides = {
        name: getattr(flags, name) for name in _SCALE_FLAGS if name in supported_flags
    }
    context = ExperimentContext(
        flags.out, flags.scale, flags.data, flags.value_range, **scale_overrides
    )
    report_devices()
    with lock_output(context.directory / f"{flags.name}.md"):
        context.check_outputs(flags.name)
        print(_run_experiment(flags, context))
