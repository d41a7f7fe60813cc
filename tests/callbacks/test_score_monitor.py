"""`ScoreMonitor` during `fit`."""

import keras
import numpy as np
import pytest

import tf_discgan as dg
from tests.helpers import build_linear_generator, build_small_gan, make_images


def test_model_checkpoint_selects_the_lowest_monitored_fid(tmp_path):
    gan = build_small_gan()
    checkpoint = keras.callbacks.ModelCheckpoint(
        tmp_path / "best.keras", "fid", 0, True, mode="min"
    )
    callbacks = [dg.ScoreMonitor(make_images(), count=40), checkpoint]
    history = gan.fit(make_images(), epochs=3, callbacks=callbacks, verbose=0).history
    best_model = keras.saving.load_model(tmp_path / "best.keras")
    assert callbacks[0].compute_scores(best_model)["fid"] == pytest.approx(
        min(history["fid"]), rel=1e-4
    )


def test_monitor_logs_a_warning_on_mode_collapse(caplog):
    real = np.random.default_rng(0).normal(size=(500, 4))
    monitor = dg.ScoreMonitor(real)
    baseline_scores = monitor.compute_scores(
        dg.Sampler(build_linear_generator(np.eye(4), np.zeros(4)))
    )
    assert baseline_scores["diversity"] == pytest.approx(1, abs=0.2)
    assert "collapsed" not in caplog.text
    monitor.compute_scores(
        dg.EDGAN([real[:8]])
    )  # Similar variance to `real`, but 8 distinct points.
    assert monitor.is_collapsed
    assert "collapsed" in caplog.text
