"""Reads labels as Fiji, napari, Excel and the dashboard save them."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from cellvigil.errors import CellvigilError
from cellvigil.labels import Kind, Label
from cellvigil.sources.spreadsheets import Sheet, column_name, read_sheet, yes_or_no

LARGEST_MB = 100
_NAPARI = ("axis-0", "axis-1", "axis-2")  # frame, row, column
_COLUMNS = ("field", "frame", "slice", "x", "y", "kind", "answer", "track", *_NAPARI, "axis-3")
_KINDS: dict[str, Kind] = {
    "mitosis": "mitosis",
    "division": "mitosis",
    "birth": "mitosis",
    "death": "death",
    "apoptosis": "death",
    "cell": "cell",
}


def read_labels(path: Path, kind: Kind | None, is_one_image: bool = False, tracks: bool = False) -> dict[Label, str]:
    """Each label, and where it stands. Rows are of `kind`, unless that is None or they have an answer."""
    labels: dict[Label, str] = {}
    for label, where, track in label_rows(path, kind, is_one_image):
        label = structs.replace(label, track=track.removesuffix(".0")) if tracks else label
        if label.answer is not None and (other := labels.get(label.negated())):
            raise CellvigilError(f"{where} contradicts {other}. Keep one of the lines.")
        labels.setdefault(label, where)
    if not labels:
        raise CellvigilError(f"{path} has no labels under its header.")
    if tracks and not any(label.track for label in labels):
        raise CellvigilError(
            f"{path} does not say which dots are one cell. Add a column `track`, or leave out --tracks."
        )
    return labels


def label_rows(path: Path, kind: Kind | None, is_one_image: bool = False) -> Iterator[tuple[Label, str, str]]:
    """Each row's label, where it stands, and its track."""
    sheet = _sheet(path)
    frame_column, x_column, y_column = _coordinates(path, sheet, is_one_image)
    # Fiji counts frames from 1. Its Results table begins with a column without a name, and has a `Frame` only for
    # hyperstacks. pandas has such a column too, but numbers its rows from 0.
    rows, names = list(sheet.rows), [column_name(name) for name in sheet.header]
    is_numbered_from_1 = not names[0] and bool(rows) and min(_row_number(row) for _, row in rows) >= 1
    is_fiji = {"ch", "slice", "mean"} & set(names) or (is_numbered_from_1 and "frame" not in sheet.header)
    first_frame = int(bool(frame_column) and frame_column != "axis-0" and bool(is_fiji))
    for line, row in rows:
        where = f"{path}, line {line}"
        frame = _number(row, frame_column, where) - first_frame if frame_column else 0.0
        if abs(frame - round(frame)) > 0.01 or not 0 <= frame < 2**31:
            remedy = f"Frames are whole numbers, and in this file they count from {first_frame}."
            raise CellvigilError(f"{where}: there is no frame {row[frame_column]}. {remedy}")
        answer, own_kind = yes_or_no(row["answer"]), kind
        if row["answer"] and answer is None:
            raise CellvigilError(f"{where}: the answer is {row['answer']!r}. Write yes or no.")
        if kind is None or (row["answer"] and row["kind"]):
            own_kind = _KINDS.get(row["kind"].casefold())
        elif _KINDS.get(row["kind"].casefold(), kind) != kind:
            raise CellvigilError(f"{where} is an event among the dots on cells. Give events with --events.")
        if own_kind is None:
            raise CellvigilError(f"{where}: the kind is {row['kind']!r}. Write mitosis or death, in a column `kind`.")
        x, y = (_number(row, column, where) for column in (x_column, y_column))
        yield Label(row["field"], round(frame), x, y, own_kind, answer), where, row["track"]


def has_kinds(path: Path) -> bool:
    return "kind" in map(column_name, _sheet(path).header)


def _sheet(path: Path) -> Sheet:
    return read_sheet(path, "label file", _COLUMNS, _is_header, "frame, x and y", LARGEST_MB)


def _is_header(names: set[str]) -> bool:
    return {"x", "y"} <= names or set(_NAPARI[:2]) <= names


def _coordinates(path: Path, sheet: Sheet, is_one_image: bool) -> tuple[str, str, str]:
    """The columns of the frame, x and y. The first is empty if there is none."""
    names = set(map(column_name, sheet.header))
    frame = next((name for name in ("frame", "slice") if name in names), "")
    if {"x", "y"} <= names:
        columns = frame, "x", "y"
    elif "axis-3" in names:
        raise CellvigilError(f"{path} has four axes. Rename those that are meant to frame, y and x.")
    else:
        columns = ("axis-0", "axis-2", "axis-1") if "axis-2" in names else (frame, "axis-1", "axis-0")
    if not (columns[0] or is_one_image):
        raise CellvigilError(
            f"{path} does not say in which frames its labels are. Add a column `frame`, counted from 0."
        )
    return columns


def _row_number(row: dict[str, str]) -> float:
    return float(row[""].replace(",", ".")) if re.fullmatch(r"\d+([.,]0*)?", row.get("", "")) else 0


def _number(row: dict[str, str], column: str, where: str) -> float:
    try:
        if math.isfinite(number := float(row[column].replace(",", "."))):
            return number
    except ValueError:
        pass
    raise CellvigilError(f"{where}: {column} is {row[column]!r}. Write a number.")
