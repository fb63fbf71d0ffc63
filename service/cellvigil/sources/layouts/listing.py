"""Finds the files that arrive in a folder. It polls, since network shares announce nothing."""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cellvigil.sources.layouts.base import natural

_LONGEST_TRUST_S = 30.0
_RESULTS_MARKS = {"journal.sqlite", ".lock"}


class Listing:
    """A folder is read again when its time stamp changes. Stamps are coarse and shares cache them, so it is also read
    at ever longer intervals after that."""

    def __init__(self, folder: Path, depth: int = 0) -> None:
        self._folder, self._depth = folder, depth
        self._seen: set[str] = set()
        self._below: dict[str, Listing] = {}
        self._stamp, self._changed_at, self._due = 0, 0.0, 0.0

    def new_files(self, now: float) -> Iterator[Path]:
        """In natural order. Raises OSError if the folder is out of reach."""
        if (stamp := self._folder.stat().st_mtime_ns) != self._stamp:
            self._stamp, self._changed_at, self._due = stamp, now, now
        if now >= self._due:
            self._due = now + min(now - self._changed_at, _LONGEST_TRUST_S)
            yield from self._read()
        for below in self._below.values():
            yield from below.new_files(now)

    def _read(self) -> Iterator[Path]:
        names = os.listdir(self._folder)  # noqa: PTH208 - a Path for each of thousands of known names would be slow
        if self._seen and not names:  # as a mount point is without its share
            raise OSError(errno.ENOENT, "The folder is empty", str(self._folder))
        for name in sorted(set(names) - self._seen, key=lambda name: (natural(name), name)):
            self._seen.add(name)
            path = self._folder / name
            if is_hidden(path):
                continue
            if not path.is_dir():
                yield path
            elif self._depth and names_in(path) is not None:
                self._below[name] = Listing(path, self._depth - 1)


def is_hidden(path: Path) -> bool:
    """Such as the `._*` that macOS leaves on shared drives."""
    return path.name.startswith(".")


def names_in(folder: Path) -> list[str] | None:
    """What is visible in a sub-folder; None for a file, a folder of results, or one that the system keeps to itself."""
    with suppress(PermissionError, NotADirectoryError, FileNotFoundError):
        names = os.listdir(folder)  # noqa: PTH208
        if not _RESULTS_MARKS.intersection(names):
            return [name for name in names if not name.startswith(".")]
    return None
