"""The cache directory, atomic writes, and locks that give one process exclusive output access."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock


def get_cache_directory(name: str) -> Path:
    """Returns an owner-only directory for data that can be recomputed."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "tf_discgan"
    directory = Path(os.environ.get("DISCGAN_CACHE") or default).expanduser() / name
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def _get_partial_path(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".partial-{uuid.uuid4().hex[:8]}{''.join(path.suffixes[-2:])}")


@contextlib.contextmanager
def _add_path_to_write_error(path: Path) -> Iterator[None]:
    """Adds `path` to an `OSError`, which on a full disk names no file or the partial one."""
    try:
        yield
    except OSError as error:
        if "Cannot write" in str(error):
            raise
        wrapped_error = type(error)(f"Cannot write {path}: {error.strerror or error}")
        wrapped_error.errno = error.errno
        raise wrapped_error from error


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a hidden sibling path, which replaces `path` when the block succeeds."""
    partial_path = _get_partial_path(path)
    try:
        with _add_path_to_write_error(path):
            yield partial_path
            with partial_path.open("rb+") as file:
                os.fsync(file.fileno())
            partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


@contextlib.contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Like `write_atomically`, for a directory."""
    partial_path, backup_path = _get_partial_path(path), _get_partial_path(path)
    try:
        with _add_path_to_write_error(path):
            yield partial_path
            if path.exists():
                path.rename(backup_path)
            partial_path.rename(path)
    finally:
        shutil.rmtree(partial_path, ignore_errors=True)
        if backup_path.exists() and not path.exists():
            backup_path.rename(path)
    shutil.rmtree(backup_path, ignore_errors=True)


@contextlib.contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Locks `path`, or raises at once if it is locked. Inspect `path` only under the lock."""
    path = path.expanduser().resolve()
    created_parents = [parent for parent in path.parents if not parent.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    # If the parent is read-only, as for a mount point, the lock file is created inside `path`.
    can_use_sibling = os.access(path.parent, os.W_OK) or not path.is_dir()
    lock_path = (path.parent if can_use_sibling else path) / f".{path.name[-200:]}.lock"
    try:
        lock = filelock.FileLock(lock_path).acquire(blocking=False)
    except filelock.Timeout:
        raise OSError(
            f"Another command is using {path}. Wait for it to exit, or use another output path."
        ) from None
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows deletes it on release instead.
                lock_path.unlink()
                for parent in created_parents:  # Stops at the first non-empty directory.
                    parent.rmdir()


def read_json(path: Path, hint: str) -> Any:
    """Reads one of the project's own files. `hint` ends the error message if it is corrupt."""
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise ValueError(f"{path} is corrupt ({error}). {hint}") from error


def is_output_directory(directory: str | Path) -> bool:
    """Returns whether `discgan train` or `discgan ensemble` wrote `directory`."""
    for filename, key in [("run.json", "data"), ("scores.json", "rows")]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            if {"format_version", key} <= set(json.loads(Path(directory, filename).read_bytes())):
                return True
    return os.path.isfile(os.path.join(directory, "model.keras"))


def write_json(path: Path, content: object) -> None:
    with write_atomically(path) as partial_path:
        partial_path.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
