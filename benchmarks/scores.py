"""Compares scores with TF-GAN and torch-fidelity, and measures memory. Requires torch-fidelity."""

import subprocess
import sys

import numpy as np

import tf_discgan as dg
import zoo
from benchmarks.common import (
    generate_relu_features,
    get_peak_megabytes,
    parse_flags,
    time_alternately,
)
from tests.references.implementations import import_tfgan_module


def measure_speed() -> None:
    import tensorflow as tf
    import torch
    from torch_fidelity import metric_fid, metric_prc

    real = generate_relu_features(10_000, 2048, 1, 0.0)
    other = generate_relu_features(10_000, 2048, 2, 0.3)
    compute_tfgan_fid = import_tfgan_module(
        "eval.classifier_metrics"
    ).frechet_classifier_distance_from_activations

    def compute_torch_fidelity_fid() -> float:
        statistics = [
            metric_fid.fid_features_to_statistics(torch.from_numpy(x)) for x in (real, other)
        ]
        return next(iter(metric_fid.fid_statistics_to_metric(*statistics, False).values()))

    results: dict[str, tuple[float, object]] = time_alternately(
        5,
        ours=lambda: dg.frechet_distance(real, other),
        tfgan=lambda: float(compute_tfgan_fid(tf.constant(real), tf.constant(other))),
        torch_fidelity=compute_torch_fidelity_fid,
    )
    results |= time_alternately(
        1,
        ours_precision_recall=lambda: dg.precision_recall(real, other),
        torch_precision_recall=lambda: metric_prc.calculate_precision_recall_full(
            torch.from_numpy(other), torch.from_numpy(real)
        ),
    )
    for name, (seconds, value) in results.items():
        print(f"{name:<24}{seconds:6.2f} s  {value}")


def measure_memory(sample_count: int) -> None:
    """Uses a linear embedding with Inception's output sizes, so that it takes only seconds."""
    kernel = np.random.default_rng(0).standard_normal((32, 2048), np.float32)

    def compute_outputs(images: np.ndarray) -> dict[str, np.ndarray]:
        features = images[:, 0, :, 0] @ kernel
        return {"features": features, "logits": features[:, :1000]}

    embedding = dg.Embedding("sizes", compute_outputs, cached=False)
    data = np.random.default_rng(0).integers(0, 256, (5000, 32, 32, 3), np.uint8)
    metrics = ["inception_score", "fid", "discrepancy"]
    dg.evaluate(zoo.dgan((32, 32, 3)), data, embedding, sample_count, metrics=metrics)
    print(f"{sample_count:,} samples: peak {get_peak_megabytes():.0f} MB")


if __name__ == "__main__":
    if sample_count := parse_flags(__doc__, memory=0).memory:
        measure_memory(sample_count)
    else:
        measure_speed()
        for sample_count in (5000, 50_000):
            subprocess.run(
                [sys.executable, "-m", __spec__.name, f"--memory={sample_count}"], check=True
            )
