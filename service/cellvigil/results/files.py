"""What all exports need of a file: that it is whole, and that it can hold the user's text."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cellvigil.errors import CellvigilError


@contextmanager
def replacing(path: Path, then: str = "try again") -> Iterator[Path]:
    """Gives a path at which to make a file or a folder, which takes the place of `path` once it is complete."""
    # Not one of tempfile's: on Windows, what is made in those stays closed to other accounts wherever it is moved.
    (scratch := path.with_name(f".{secrets.token_hex(4)}.tmp")).mkdir(parents=True)
    try:
        yield (new := scratch / path.name)
        try:
            if path.is_dir():
                shutil.rmtree(path)
            new.replace(path)
        except PermissionError as error:
            raise CellvigilError(f"Cannot replace {path}. Close the program that has it open, then {then}.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def printable(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
