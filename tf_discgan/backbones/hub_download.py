"""Downloads and loads a TF-Hub module, with a timeout, retries and stale-lock recovery."""

import contextlib
import hashlib
import os
import shutil
import socket
import time
import urllib.error
from collections.abc import Iterator
from pathlib import Path

import filelock

from tf_discgan.backbones.hub import LoadedModule
from tf_discgan.backend import backend
from tf_discgan.utils.files import get_cache_directory

TIMEOUT_SECONDS = 20.0
RETRY_DELAYS_SECONDS = (0.5, 2.0)


@contextlib.contextmanager
def _set_socket_timeout() -> Iterator[None]:
    """Sets a default timeout: tensorflow_hub sets none, and blocks on an unresponsive server."""
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(previous)


def _load_url(handle: str) -> tuple[LoadedModule, str]:
    import tensorflow_hub

    cache_key = hashlib.sha1(handle.encode()).hexdigest()  # tensorflow_hub's directory name.
    cache_directory = Path(os.environ["TFHUB_CACHE_DIR"])
    # The operating system releases this lock when its process is killed. tensorflow_hub's own lock
    # file remains, and it would wait 10 minutes or more for that to expire.
    with filelock.FileLock(get_cache_directory("locks") / cache_key), _set_socket_timeout():
        if (stale_lock := cache_directory / f"{cache_key}.lock").exists():
            stale_lock.unlink(missing_ok=True)
            for partial_download in cache_directory.glob(f"{cache_key}.*.tmp"):
                shutil.rmtree(partial_download, ignore_errors=True)
        directory = tensorflow_hub.resolve(handle)
        try:
            return tensorflow_hub.load(directory), directory
        except Exception:
            # An archive that is truncated between two files unpacks without an error.
            shutil.rmtree(cache_directory / cache_key, ignore_errors=True)
            raise


def _load_url_with_retries(handle: str) -> tuple[LoadedModule, str]:
    for delay in RETRY_DELAYS_SECONDS:
        try:
            return _load_url(handle)
        except urllib.error.HTTPError as error:
            if error.code < 500 and error.code not in (408, 429):
                raise
        except Exception:
            pass  # A timeout, a reset or a truncated archive; the last attempt reports it.
        time.sleep(delay)
    return _load_url(handle)


def load_module(handle: str, alternatives: str) -> tuple[LoadedModule, str]:
    """Returns the loaded module and its local directory. `alternatives` ends any error message."""
    if not backend.HAS_TENSORFLOW_OPS:
        raise ValueError(f"{handle} requires KERAS_BACKEND=tensorflow. {alternatives}")
    import tensorflow_hub

    # tensorflow_hub's default cache is world-writable, so any user could plant executable code.
    os.environ["TFHUB_CACHE_DIR"] = os.environ.get("TFHUB_CACHE_DIR") or str(
        get_cache_directory("hub")
    )
    try:
        if handle.startswith(("https://", "http://")):
            return _load_url_with_retries(handle)
        directory = tensorflow_hub.resolve(os.path.expanduser(handle))
        return tensorflow_hub.load(directory), directory
    except Exception as error:  # The network, tar and TensorFlow each raise different types.
        reason = f"{type(error).__name__}: {str(error)[:200]}"
        raise OSError(f"Could not load {handle} ({reason}). {alternatives}") from error
