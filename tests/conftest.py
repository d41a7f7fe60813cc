"""Process-wide configuration and shared fixtures."""

import gc
import os

# The tests run in two processes, whose thread pools would otherwise compete for the same cores.
for variable in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# Bounds the wait for an unreachable hub. The HTTP client also overflows on a very large timeout.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "60"

import tf_discgan  # noqa: F401  # isort: skip

import keras
import pytest

# tests/gpu also runs on JAX, where TensorFlow may be absent.
if keras.config.backend() == "tensorflow":
    import tensorflow as tf

    # MirroredStrategy tests require two logical CPU devices.
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )

# Tracing allocates many objects; exclude the imported frameworks from garbage collection.
gc.freeze()
gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """Redirects the caches and the TF-Hub URL to `tmp_path`; resets the seed and dtype policy."""
    monkeypatch.setenv("DISCGAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TFHUB_CACHE_DIR", str(tmp_path / "hub"))
    monkeypatch.setenv("DISCGAN_HUB_URL", str(tmp_path / "no-hub"))
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture(scope="session")  # Collective keys collide between strategies in one process.
def mirrored_strategy():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from tests.hub_server import HubServer

    with HubServer(tmp_path / "modules") as server:
        monkeypatch.setenv("DISCGAN_HUB_URL", server.url)
        yield server
