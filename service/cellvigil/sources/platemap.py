"""Reads a plate map as spreadsheets save it."""

import csv
import io
from pathlib import Path

import charset_normalizer

from cellvigil.errors import CellvigilError
from cellvigil.plate import Place, PlateMap, well_in

LARGEST_BYTES = 2**22
_COLUMNS = ("field", "well", "condition", "dose", "control")
_YES, _NO = (
    {"yes", "y", "true", "1", "x", "control", "wahr", "vrai"},
    {"no", "n", "false", "0", "", "-", "falsch", "faux"},
)


def read_plate_map(path: Path) -> PlateMap:
    plate = PlateMap()
    for line, row in _rows(path):
        where, field, control = f"{path}, line {line}", row["field"].casefold(), row["control"].casefold()
        if control not in _YES | _NO:
            raise CellvigilError(f"{where}: cannot tell whether {row['control']!r} marks a control. Write yes or no.")
        if not (field or row["well"]):
            raise CellvigilError(f"{where} names no field and no well. Fill one in, or remove the line.")
        well = well_in(row["well"]) or row["well"]
        place = Place(well, " ".join(filter(None, (row["condition"], row["dose"]))), control in _YES)
        if (plate.fields if field else plate.wells).setdefault(field or well, place) != place:
            raise CellvigilError(f"{where} describes {row['field'] or well} again, differently. Keep one of the lines.")
    return plate


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """The lines under the header, which may follow a title. The header also tells which separator is in use."""
    remedy = f"Save it as CSV, with a header from: {', '.join(_COLUMNS)}."
    try:
        if path.stat().st_size > LARGEST_BYTES:
            raise CellvigilError(f"The plate map {path} is larger than {LARGEST_BYTES // 2**20} MB. {remedy}")
        text = str(charset_normalizer.from_path(path, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best())
        tables = [list(csv.reader(io.StringIO(text, newline=""), delimiter=d, skipinitialspace=True)) for d in ",;\t|"]
    except (OSError, csv.Error) as error:
        raise CellvigilError(f"Cannot read the plate map {path} ({error}). {remedy}") from error
    for table in tables:
        lines = [(number, [" ".join(cell.split()) for cell in row]) for number, row in enumerate(table, start=1)]
        for start, (_, cells) in enumerate(lines, start=1):
            # A unit may follow the name, as in "Dose (µM)".
            names = [cell.casefold().replace("[", "(").partition("(")[0].strip() for cell in cells]
            known = [name for name in names if name in _COLUMNS]
            if len(known) < 2 or not {"field", "well"} & set(known):
                continue
            if len(set(known)) < len(known):
                raise CellvigilError(f"The plate map {path} has two columns of one name. {remedy}")
            rows = []
            for number, row in lines[start:]:
                if any(row[len(names) :]):
                    cause = f"{path}, line {number} has more cells than the header"
                    raise CellvigilError(f"{cause}. Put quotes around values that hold the separator.")
                if any(row) and row != cells:
                    rows.append((number, dict.fromkeys(_COLUMNS, "") | dict(zip(names, row, strict=False))))
            return rows
    raise CellvigilError(f"The plate map {path} has no header with field or well and another column. {remedy}")
