"""Real test accuracy of a classifier trained on a conditional run's samples only."""

import numpy as np

import tf_discgan as dg
from benchmarks.common import parse_flags, read_split
from tf_discgan import load_model
from tf_discgan.data.arrays import convert_to_uint8
from tf_discgan.metrics.accuracy import compute_accuracy

if __name__ == "__main__":
    flags = parse_flags(__doc__, data=None, runs=None)
    train_data, test_data = (read_split(flags.data, split) for split in ("train", "test"))
    print(f"real data: {compute_accuracy(train_data, test_data):.2%}")
    labels = np.arange(len(train_data.labels)) % len(train_data.class_names)
    for run_directory in flags.runs.split(","):
        samples = convert_to_uint8(load_model(run_directory).sample(len(labels), 0, labels))
        accuracy = compute_accuracy(dg.Labelled(samples, labels, train_data.class_names), test_data)
        print(f"{run_directory}: {accuracy:.2%}")
