"""The latency and the throughput of one model in each runtime, and the speed of `project`."""

import tempfile
import time
from functools import partial

import tf_discgan as dg  # isort: skip  (It must load before Keras, to turn oneDNN on.)

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from benchmarks.common import parse_flags, time_alternately
from zoo.pretrained import resolve_source


def main() -> None:
    flags = parse_flags(__doc__, model=None, threads=2)
    model = dg.load_model(resolve_source(flags.model))
    with tempfile.TemporaryDirectory() as directory:
        model.export(f"{directory}/served")
        for format_name, suffix in [("onnx", "onnx"), ("litert", "tflite"), ("keras", "keras")]:
            model.export(f"{directory}/g.{suffix}", format_name)
        served = tf.saved_model.load(f"{directory}/served")
        options = onnxruntime.SessionOptions()
        # Otherwise its idle threads would slow the runtime that is timed next.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.intra_op_num_threads = flags.threads
        session = onnxruntime.InferenceSession(f"{directory}/g.onnx", options)
        interpreter = Interpreter(f"{directory}/g.tflite", num_threads=flags.threads)
        runner, generator = (
            interpreter.get_signature_runner(),
            keras.saving.load_model(f"{directory}/g.keras"),
        )
    runtimes = {
        "generate": model.generate,
        "SavedModel": lambda latents: served.serve(latents).numpy(),
        "ONNX": lambda latents: session.run(None, {"latents": latents})[0],
        "LiteRT": lambda latents: runner(latents=latents)["images"],
        "Keras": generator.predict_on_batch,
    }
    for batch_size, round_count in [(1, 50), (256, 5)]:
        latents = model.sample_latents(batch_size, 0)
        calls = {name: partial(function, latents) for name, function in runtimes.items()}
        results = time_alternately(round_count, **calls)
        for name, (seconds, images) in results.items():
            error = np.abs(images - results["generate"][1]).max()
            print(f"Batch {batch_size}, {name}: {1000 * seconds:.1f} ms, error {error:.0e}")
    samples, start_time = model.sample(8, seed=0), time.perf_counter()
    errors = np.square(model.generate(model.project(samples)) - samples).mean(axis=(1, 2, 3))
    decibels = np.sort(10 * np.log10(4 / errors)).round(1)
    print(f"project: {time.perf_counter() - start_time:.1f} s, PSNR {decibels}")


if __name__ == "__main__":
    main()
