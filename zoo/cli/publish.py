"""`discgan publish`."""

import argparse

from zoo.cli.model_flags import load_model_from_flags


def run_command(flags: argparse.Namespace) -> None:
    url = load_model_from_flags(flags, compile=True).push_to_hub(
        flags.repository,
        private=not flags.public,
        description=flags.description,
        include_stored_samples=flags.include_stored_samples,
    )
    print(f"Published {url}")
