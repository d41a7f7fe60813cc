"""Kills `discgan train` at random times, compares with an uninterrupted run, and reports memory."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import parse_flags
from tf_discgan.saving.loading import load_keras_model

# A short checkpoint interval makes most kills occur during a checkpoint write.
_FREQUENT_CHECKPOINT_PROGRAM = (
    "from zoo import cli; from zoo.runs import trainer; "
    "trainer._MAX_CHECKPOINT_INTERVAL_SECONDS = 0.2; cli.main()"
)


def start_training(
    output_directory: Path, step_count: int, *program: str
) -> subprocess.Popen[bytes]:
    train_flags = [
        "--set=width=4",
        "--set=batch_size=8",
        f"--steps={step_count}",
        f"--out={output_directory}",
    ]
    command = [sys.executable, *(program or ("-m", "zoo")), "train", *train_flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def load_state(run_directory: Path) -> list[np.ndarray]:
    gan = load_keras_model(run_directory / "model.keras", compile=True)
    return [variable.numpy() for variable in [*gan.weights, *gan.optimizer.variables]]


def get_resident_megabytes(process: subprocess.Popen[bytes]) -> float:
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096 / 1e6


def main() -> None:
    flags = parse_flags(__doc__, kills=20, steps=10_000)
    with tempfile.TemporaryDirectory() as directory:
        killed_run, uninterrupted_run = Path(directory, "killed"), Path(directory, "uninterrupted")
        model_path = killed_run / "model.keras"
        for _ in range(flags.kills):
            process = start_training(killed_run, flags.steps, "-c", _FREQUENT_CHECKPOINT_PROGRAM)
            start_time = time.time()
            while not (model_path.exists() and model_path.stat().st_mtime > start_time):
                if process.poll() is not None:
                    raise RuntimeError("The training process exited before its first checkpoint.")
                time.sleep(0.01)
            time.sleep(random.uniform(0, 1.5))
            process.kill()
            process.communicate()
            load_state(killed_run)
        print(f"The checkpoint opened after each of {flags.kills} kills")
        start_training(killed_run, flags.steps).communicate()
        process = start_training(uninterrupted_run, flags.steps)
        resident_megabytes: dict[str, int] = {}
        while process.poll() is None:
            for path in uninterrupted_run.glob("generators/step-*.png"):
                resident_megabytes.setdefault(path.stem, round(get_resident_megabytes(process)))
            time.sleep(0.2)
        is_equal = all(map(np.array_equal, load_state(killed_run), load_state(uninterrupted_run)))
        print(f"Equal to the uninterrupted run: {is_equal}\nResident MB: {resident_megabytes}")


if __name__ == "__main__":
    main()
