"""`discgan presets`."""

import argparse
import dataclasses

from zoo import pretrained
from zoo.presets import ENSEMBLES, PRESETS, get_preset


def run_command(flags: argparse.Namespace) -> None:
    if flags.name:
        rows = dataclasses.asdict(get_preset(flags.name))
    else:
        rows = {name: preset.summary for name, preset in PRESETS.items()} | ENSEMBLES
        rows |= {name: f"{rows[name]} (pretrained)" for name in pretrained.list_names()}
    for name, value in rows.items():
        print(f"{name:<{max(map(len, rows))}}  {value}")
