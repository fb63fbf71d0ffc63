"""What all exports need of a file: that it is whole, and that it can hold the user's text."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cellvigil.errors import CellvigilError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path at which to make a file or a folder, which takes the place of `path` once it is complete."""
    path.parent.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
        yield (new := Path(scratch) / path.name)
        try:
            if path.is_dir():
                shutil.rmtree(path)
            new.replace(path)
        except PermissionError as error:
            raise CellvigilError(f"Cannot replace {path}. Close the program that has it open.") from error


def printable(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
