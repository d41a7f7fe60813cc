"""Registration of serialisable classes, and the format version of stored files."""

import keras

# Shared by models, exports, runs, statistics and experiment results.
FORMAT_VERSION = 1

serializable = keras.saving.register_keras_serializable(package="tf_discgan")


def check_format_version(version: int, source: object) -> None:
    """Raises `ValueError` for a file from a later release. `source` names it in the message."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{source} requires a later release: this one reads format versions up to "
            f"{FORMAT_VERSION}. Upgrade tf-discgan. Received: format_version={version}"
        )
