"""The XML file of Fiji's TrackMate. It is written line by line: as a tree, one field would fill the memory."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from xml.sax.saxutils import escape

import msgspec
import numpy as np

from cellvigil.results.files import printable
from cellvigil.results.history import History

_FEATURES = {  # key, name, dimension; those of no dimension are whole numbers
    "Spot": [
        ("QUALITY", "Quality", "QUALITY"),
        *((f"POSITION_{axis}", axis, "POSITION") for axis in "XYZ"),
        ("POSITION_T", "T", "TIME"),
        ("FRAME", "Frame", "NONE"),
        ("RADIUS", "Radius", "LENGTH"),
        ("VISIBILITY", "Visibility", "NONE"),
        ("AREA", "Area", "AREA"),
        ("CELLVIGIL_TRACK", "Track in cellvigil", "NONE"),
        ("CELLVIGIL_STATE", "Spread 0, rounded 1, dead 2", "NONE"),
    ],
    "Edge": [
        ("SPOT_SOURCE_ID", "Source spot ID", "NONE"),
        ("SPOT_TARGET_ID", "Target spot ID", "NONE"),
        ("LINK_COST", "Edge cost", "COST"),
    ],
    "Track": [("TRACK_INDEX", "Track index", "NONE"), ("TRACK_ID", "Track ID", "NONE")],
}
_SETTINGS = """<Settings>
<ImageData filename="" folder="" width="{width}" height="{height}" nslices="1" nframes="{frames}" \
pixelwidth="{pixel}" pixelheight="{pixel}" voxeldepth="1.0" timeinterval="{interval}"/>
<BasicSettings xstart="0" xend="{right}" ystart="0" yend="{bottom}" zstart="0" zend="0" tstart="0" tend="{last}"/>
<DetectorSettings DETECTOR_NAME="MANUAL_DETECTOR" RADIUS="{radius}"/>
<InitialSpotFilter feature="QUALITY" value="0.0" isabove="true"/>
<SpotFilterCollection/>
<TrackerSettings TRACKER_NAME="MANUAL_TRACKER"/>
<TrackFilterCollection/>
<AnalyzerCollection><SpotAnalyzers/><EdgeAnalyzers/><TrackAnalyzers/></AnalyzerCollection>
</Settings>
<GUIState state="ConfigureViews"/>
<DisplaySettings>{{"name": "cellvigil"}}</DisplaySettings>"""


def write_trackmate(history: History, folder: Path) -> None:
    folder.mkdir()
    with (folder / "tracks.xml").open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in _document(history))


def _document(history: History) -> Iterator[str]:
    pixel, (height, width), frames = history.camera.pixel_um or 1.0, history.shape, sorted(history.reports)
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<TrackMate version="7.11.1">'
    yield f"<Log>Field {history.field} ({escape(printable(history.label))}), tracked by cellvigil.</Log>"
    yield f'<Model spatialunits="{"micron" if history.camera.pixel_um else "pixel"}" timeunits="sec">'
    yield "<FeatureDeclarations>"
    for kind, features in _FEATURES.items():
        yield f"<{kind}Features>"
        for key, name, dimension in features:
            names, is_int = f'name="{name}" shortname="{name}"', str(dimension == "NONE").lower()
            yield f'<Feature feature="{key}" {names} dimension="{dimension}" isint="{is_int}"/>'
        yield f"</{kind}Features>"
    yield "</FeatureDeclarations>"
    yield from _spots(history, pixel)
    yield from _tracks(history)
    yield "</Model>"
    span_s = history.reports[frames[-1]].time_s - history.reports[frames[0]].time_s
    yield _SETTINGS.format(
        width=width,
        height=height,
        right=width - 1,
        bottom=height - 1,
        pixel=pixel,
        frames=frames[-1] + 1,
        last=frames[-1],
        interval=span_s / (frames[-1] - frames[0]) if span_s else 1.0,
        radius=pixel * max(1, np.sqrt(np.median(history.cells["area"]) / np.pi)),
    )
    yield "</TrackMate>"


def _spots(history: History, pixel: float) -> Iterator[str]:
    yield f'<AllSpots nspots="{len(history.cells)}">'
    for frame, rows, outlines in history.outlined(np.unique(history.cells["frame"]).tolist()):
        yield f'<SpotsInFrame frame="{frame}">'
        cells, when = history.cells[rows], f'POSITION_T="{history.reports[frame].time_s}" FRAME="{frame}"'
        corners = (outlines - np.column_stack([cells["x"], cells["y"]])[:, None]) * pixel  # from the centre
        for row, (_, track, x, y, area, state), own in zip(
            range(rows.start, rows.stop), cells.tolist(), corners.round(2).reshape(len(cells), -1).tolist(), strict=True
        ):
            roi = msgspec.json.encode(own)[1:-1].replace(b",", b" ").decode()  # many times faster than str()
            yield (
                f'<Spot ID="{row}" name="{track}" QUALITY="1" VISIBILITY="1" {when} POSITION_X="{x * pixel:.3f}" '
                f'POSITION_Y="{y * pixel:.3f}" POSITION_Z="0" RADIUS="{max(1, area / np.pi) ** 0.5 * pixel:.2f}" '
                f'AREA="{area * pixel**2:.1f}" CELLVIGIL_TRACK="{track}" CELLVIGIL_STATE="{state}" '
                f'ROI_N_POINTS="{len(own) // 2 if area else 0}">{roi if area else ""}</Spot>'
            )
        yield "</SpotsInFrame>"
    yield "</AllSpots>"


def _tracks(history: History) -> Iterator[str]:
    """What TrackMate calls a track is a whole lineage."""
    targets = np.flatnonzero(history.previous >= 0)
    targets = targets[np.argsort(history.lineages[targets], kind="stable")]
    edges = zip(
        *(rows.tolist() for rows in (history.lineages[targets], history.previous[targets], targets)), strict=True
    )
    yield "<AllTracks>"
    for index, (founder, own) in enumerate(groupby(edges, key=lambda edge: edge[0])):
        yield f'<Track name="Lineage {founder}" TRACK_ID="{founder}" TRACK_INDEX="{index}">'
        yield from (f'<Edge SPOT_SOURCE_ID="{a}" SPOT_TARGET_ID="{b}" LINK_COST="0"/>' for _, a, b in own)
        yield "</Track>"
    yield "</AllTracks>\n<FilteredTracks>"
    yield from (f'<TrackID TRACK_ID="{founder}"/>' for founder in np.unique(history.lineages[targets]))
    yield "</FilteredTracks>"
