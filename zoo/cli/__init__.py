"""The `discgan` command. Each subcommand is a module, imported only when it runs."""

import argparse
import atexit
import gc
import importlib
import logging
import os
import sys

from absl import app

from zoo.cli.parser import parse_arguments


def dispatch_command(flags: argparse.Namespace) -> None:
    # Suppress TensorFlow's error logs: it also raises them as exceptions, reported below.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Set the level on the handler, because libraries reset absl's logger on import.
    handler = logging.StreamHandler()
    handler.setLevel(logging.WARNING)
    logging.basicConfig(format="%(message)s", handlers=[handler], force=True)
    try:
        if flags.command != "presets":
            importlib.import_module("tf_discgan")  # Before Keras, to turn oneDNN on.
        command = importlib.import_module(f"zoo.cli.{flags.command}")
        command.run_command(flags)
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"discgan: {error}")
    except Exception as error:
        is_out_of_memory = "RESOURCE_EXHAUSTED" in str(error) or "OOM when allocating" in str(error)
        if not (is_out_of_memory or isinstance(error, MemoryError)):
            raise
        sys.exit("discgan: out of memory. Reduce --count, --size, or batch_size or width in --set.")
    except KeyboardInterrupt:
        sys.exit(130)


def discgan(*arguments: object) -> None:
    """Runs the `discgan` command in the current process, for example from a notebook.

    Args:
        *arguments: The subcommand and its flags. Each is converted with `str`. No shell parses
            them, so paths need no quoting.

    Returns:
        None. The command prints its results, or writes them to `--out`.

    Raises:
        SystemExit: If the arguments are invalid or the command fails.

    Example:
        from zoo.cli import discgan

        discgan("sample", "--model=dgan_mnist_small", "--count=16", "--out=digits.png")
    """
    dispatch_command(parse_arguments(["discgan", *map(str, arguments)]))


def main() -> None:
    # Skip the garbage collection of TensorFlow's objects at exit, which takes about a second.
    atexit.register(gc.freeze)
    app.run(dispatch_command, flags_parser=parse_arguments)
