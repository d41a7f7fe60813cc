"""`discgan export`."""

import argparse
from pathlib import Path

from tf_discgan.saving.portable import SUFFIXES
from zoo.cli.model_flags import load_model_from_flags


def run_command(flags: argparse.Namespace) -> None:
    formats = {suffix: name for name, suffix in SUFFIXES.items()}
    format_name = flags.format or formats.get(Path(flags.out).suffix, "tf_saved_model")
    load_model_from_flags(flags).export(flags.out, format_name, overwrite=flags.overwrite)
    print(f"Wrote {flags.out}")
