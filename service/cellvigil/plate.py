"""What is where on the plate."""

import re

from msgspec import Struct

_WELL = re.compile(r"(?<![A-Za-z0-9])([A-Pa-p])0?([1-9]|1\d|2[0-4])(?![A-Za-z0-9])")


class Place(Struct, frozen=True):
    well: str = ""
    treatment: str = ""  # the condition and the dose
    control: bool = False


class PlateMap(Struct, frozen=True):
    fields: dict[str, Place] = {}  # by id or label, in lower case
    wells: dict[str, Place] = {}

    def place(self, field: str, label: str) -> Place:
        """Fields that the map leaves out still share a well if their labels say so, as B2-Site_0 and B2_0001 do."""
        well = "" if label == field else well_in(label)
        named = self.fields.get(field) or self.fields.get(label.strip().casefold()) or Place()
        well = named.well or well
        of_well = self.wells.get(well, Place())
        return Place(well, named.treatment or of_well.treatment, named.control or of_well.control)


def well_in(text: str) -> str:
    """The well that a text names, as B2 for b02, or an empty string."""
    match = _WELL.search(text)
    return f"{match[1].upper()}{match[2]}" if match else ""
