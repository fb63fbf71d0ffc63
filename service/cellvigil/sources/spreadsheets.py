"""Reads a table as spreadsheets and other programs save it."""

import csv
import io
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer

from cellvigil.errors import CellvigilError

_MOST_TITLE_LINES = 50


@dataclass(frozen=True)
class Sheet:
    header: list[str]  # as written
    rows: Iterator[tuple[int, dict[str, str]]]  # each with its line number, by column name in lower case


def read_sheet(
    path: Path, what: str, columns: Collection[str], is_header: Callable[[set[str]], bool], needs: str, largest_mb: int
) -> Sheet:
    """The header may follow a title, and tells which separator is in use. `needs` says what `is_header` looks for."""
    remedy = f"Save it as CSV, with a header that has {needs}."
    try:
        if path.stat().st_size > largest_mb * 2**20:
            raise CellvigilError(f"The {what} {path} is larger than {largest_mb} MB. {remedy}")
        text = str(charset_normalizer.from_path(path, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best())
    except OSError as error:
        raise CellvigilError(f"Cannot read the {what} {path} ({error}). {remedy}") from error

    def lines(delimiter: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            yield from ((reader.line_num, [" ".join(cell.split()) for cell in row]) for row in reader)
        except csv.Error as error:
            raise CellvigilError(f"{path}, line {reader.line_num} cannot be read ({error}). {remedy}") from error

    def rows(table: Iterator[tuple[int, list[str]]], header: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
        names = list(map(column_name, header))
        for number, row in table:
            if any(row[len(names) :]):
                cause = f"{path}, line {number} has more cells than the header"
                raise CellvigilError(f"{cause}. Put quotes around values that hold the separator.")
            if any(row) and row != header:
                yield number, dict.fromkeys(columns, "") | dict(reversed([*zip(names, row, strict=False)]))

    for table in map(lines, ",;\t|"):
        for _, header in islice(table, _MOST_TITLE_LINES):
            known = [name for name in map(column_name, header) if name in columns]
            if not is_header(set(known)):
                continue
            if len(set(known)) < len(known):
                raise CellvigilError(f"The {what} {path} has two columns of one name. {remedy}")
            return Sheet(header, rows(table, header))
    raise CellvigilError(f"The {what} {path} has no header that can be used. {remedy}")


def column_name(cell: str) -> str:
    """A unit may follow the name, as in "Dose (µM)"."""
    return cell.casefold().replace("[", "(").partition("(")[0].strip()


def yes_or_no(text: str) -> bool | None:
    """None if it is neither."""
    yes, no = {"yes", "y", "true", "1", "x", "wahr", "vrai"}, {"no", "n", "false", "0", "-", "falsch", "faux"}
    return True if text.casefold() in yes else False if text.casefold() in no else None
