"""Lists the files of a data directory, with its splits and classes."""

import heapq
import logging
import os
from pathlib import Path
from typing import NamedTuple

from tf_discgan.utils.arguments import check_choice
from tf_discgan.utils.files import is_output_directory

_IGNORED_FILENAMES = {
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "__macosx",
    "@eadir",
    "$recycle.bin",
}
_TRAINING_SPLITS = {"train", "training"}
_SPLITS = {*_TRAINING_SPLITS, "test", "testing", "val", "valid", "validation"}
_logger = logging.getLogger("tf_discgan")


class Listing(NamedTuple):
    """`classes` has the top-level subdirectory of each path, or None for a file at the root."""

    paths: list[str]
    classes: list[str | None]
    # Pairs of class directories that resolve to the same directory through a symbolic link.
    aliases: list[tuple[str, str]]


def _scan_directory(directory: str | Path) -> list[os.DirEntry[str]]:
    return [
        entry
        for entry in os.scandir(directory)
        if not entry.name.startswith(".") and entry.name.lower() not in _IGNORED_FILENAMES
    ]


def find_splits(directory: Path) -> list[str]:
    """Returns the split subdirectories. A single `train/` with a sibling `car/` is a class."""
    names = sorted(
        entry.name
        for entry in _scan_directory(directory)
        if entry.is_dir() and not is_output_directory(entry.path)
    )
    splits = [name for name in names if name.lower() in _SPLITS]
    return splits if len(splits) > 1 or splits == names else []


def _select_splits(directory: Path, split: str | None) -> list[Path]:
    splits = find_splits(directory)
    if not splits:
        if split is not None:
            raise ValueError(
                f"{directory} has no splits. Omit `split`, or pass a subdirectory as the source. "
                f"Received: split={split!r}"
            )
        return [directory]
    if split is None:
        split = next((name for name in splits if name.lower() in _TRAINING_SPLITS), None)
        if split is None and len(splits) > 1:
            raise ValueError(
                f"`split` must be one of {splits} for {directory}. Received: split=None"
            )
        split = split or splits[0]
        _logger.warning("Reading the split %r of %s, which has %s.", split, directory, splits)
    for name in split.split("+"):
        check_choice("split", name, splits)
    return [directory / name for name in sorted(set(split.split("+")))]


def _list_split(root: Path, listing: Listing) -> None:
    """Follows symbolic links, and visits each directory once, by its shallowest path."""
    files: list[tuple[tuple[str, ...], str]] = []
    visited: dict[str, tuple[str, ...]] = {}
    queue: list[tuple[int, bool, tuple[str, ...], str]] = [(0, False, (), str(root))]
    while queue:
        depth, _, parts, directory = heapq.heappop(queue)
        first_parts = visited.setdefault(os.path.realpath(directory), parts)
        if first_parts != parts:
            if depth == len(first_parts) == 1:
                listing.aliases.append((first_parts[0], parts[0]))
            continue
        for entry in _scan_directory(directory):
            if not entry.is_dir():
                if entry.is_file() or not os.path.exists(entry.path):
                    files.append(((*parts, entry.name), entry.path))
            elif not is_output_directory(entry.path):
                queue_item = (depth + 1, entry.is_symlink(), (*parts, entry.name), entry.path)
                heapq.heappush(queue, queue_item)
    for parts, path in sorted(files):
        listing.paths.append(path)
        listing.classes.append(parts[0] if len(parts) > 1 else None)


def list_files(directory: Path, split: str | None) -> Listing:
    """Lists the files of `split` in sorted order, excluding `discgan` output directories."""
    if is_output_directory(directory):
        raise ValueError(
            "`source` must be a directory of images, not a run directory. "
            f"Received: source={directory}"
        )
    listing = Listing([], [], [])
    for root in _select_splits(directory, split):
        _list_split(root, listing)
    return listing


def get_class_labels(listing: Listing, indices: list[int]) -> list[str]:
    """Returns the class name of each file of `listing` at `indices`."""
    for first, second in listing.aliases:
        raise ValueError(
            f"The classes {first!r} and {second!r} link to the same directory. Remove one."
        )
    for index in indices:
        if listing.classes[index] is None:
            raise ValueError(
                f"Labels are read from subdirectory names, but {listing.paths[index]} is not in a "
                "subdirectory. Move it into the directory of its class."
            )
    return [str(listing.classes[index]) for index in indices]
