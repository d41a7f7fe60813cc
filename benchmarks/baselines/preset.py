"""Trains the preset named by the setting `preset`, with `fit` on an array."""

import tf_discgan  # noqa: F401  # isort: skip  (It must load before Keras, to turn oneDNN on.)

import keras

import zoo
from benchmarks.baselines.timed_trial import TimedTrial

if __name__ == "__main__":
    trial = TimedTrial()
    build_preset = getattr(zoo, trial.settings.pop("preset"))
    gan = build_preset(trial.images.shape[1:], seed=trial.seed, **trial.settings)

    def record_step(batch: int, logs: dict[str, float]) -> None:
        gan.stop_training = not trial.record_step(lambda count: gan.sample(count, 0))

    timer_callback = keras.callbacks.LambdaCallback(on_train_batch_end=record_step)
    gan.fit(trial.images, steps_per_epoch=10**7, callbacks=[timer_callback], verbose=0)
