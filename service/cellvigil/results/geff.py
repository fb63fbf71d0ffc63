"""The Graph Exchange File Format: a node for each cell in each frame, in a Zarr store."""

from pathlib import Path

import numpy as np
from geff import GeffMetadata
from geff.core_io import write_arrays

from cellvigil.messages import STATES
from cellvigil.results.history import History


def write_geff(history: History, folder: Path) -> None:
    cells, pixel_um = history.cells, history.camera.pixel_um
    scale = {"scale": pixel_um, "scaled_unit": "micrometer"} if pixel_um else {}
    space = [{"name": name, "type": "space", "unit": "pixel", **scale} for name in "yx"]
    metadata = GeffMetadata(
        directed=True,
        axes=[{"name": "t", "type": "time", "unit": "frame"}, *space],
        node_props_metadata={},
        edge_props_metadata={},
        sphere="radius",
        track_node_props={"tracklet": "track", "lineage": "lineage"},
        display_hints={"display_horizontal": "x", "display_vertical": "y", "display_time": "t"},
        extra={"cellvigil": {"field": history.field, "label": history.label, "states": list(STATES)}},
    )
    columns = {name: cells[name] for name in ("y", "x", "area", "state", "track")}
    columns |= {"t": cells["frame"], "time_s": history.times_s, "lineage": history.lineages}
    columns["radius"] = np.sqrt(cells["area"] / np.pi)
    linked = np.flatnonzero(history.previous >= 0)
    write_arrays(
        folder / "tracks.geff",
        np.arange(len(cells), dtype=np.uint64),
        {name: {"values": np.ascontiguousarray(values), "missing": None} for name, values in columns.items()},
        np.column_stack([history.previous[linked], linked]).astype(np.uint64),
        {},
        metadata,
    )
