"""Reads a plate map as spreadsheets save it."""

from pathlib import Path

from cellvigil.errors import CellvigilError
from cellvigil.plate import Place, PlateMap, well_in
from cellvigil.sources.spreadsheets import read_sheet, yes_or_no

_COLUMNS = ("field", "well", "condition", "dose", "control")
_NEEDS = "field or well, and any of condition, dose and control"


def read_plate_map(path: Path) -> PlateMap:
    plate = PlateMap()
    for line, row in read_sheet(path, "plate map", _COLUMNS, _is_header, _NEEDS, largest_mb=4).rows:
        where, field = f"{path}, line {line}", row["field"].casefold()
        is_control = row["control"].casefold() == "control" or yes_or_no(row["control"] or "no")
        if is_control is None:
            raise CellvigilError(f"{where}: cannot tell whether {row['control']!r} marks a control. Write yes or no.")
        if not (field or row["well"]):
            raise CellvigilError(f"{where} names no field and no well. Fill one in, or remove the line.")
        well = well_in(row["well"]) or row["well"]
        place = Place(well, " ".join(filter(None, (row["condition"], row["dose"]))), is_control)
        if (plate.fields if field else plate.wells).setdefault(field or well, place) != place:
            raise CellvigilError(f"{where} describes {row['field'] or well} again, differently. Keep one of the lines.")
    return plate


def _is_header(names: set[str]) -> bool:
    return len(names) > 1 and bool({"field", "well"} & names)
