"""The commands that work on files: analyze, preview and view."""

from contextlib import closing
from pathlib import Path

from msgspec import structs

from cellvigil.api import analyze_series, pages_for
from cellvigil.cli.terminal import Narrator, console, sign_off, stop_signal, wait_for
from cellvigil.errors import CellvigilError
from cellvigil.frames import Exposure
from cellvigil.keys import Keys
from cellvigil.messages import Area, Tracks
from cellvigil.results.tables import ASSAY_TABLES, area_row, cell_rows, open_tables
from cellvigil.runtime.calibration import calibrate
from cellvigil.runtime.catalogue import catch_up
from cellvigil.runtime.daemon import method_of
from cellvigil.runtime.journal import FILE, Journal, runs_in
from cellvigil.runtime.series import open_series
from cellvigil.settings import Settings
from cellvigil.sources.recording import Recording


def analyze(paths: list[Path], settings: Settings) -> None:
    stop = stop_signal()
    with open_series(paths, settings) as series, Narrator(series.size).shown() as narrator:
        summary = analyze_series(series, settings, narrator, stop)
    sign_off(summary, settings.out)


def preview(path: Path, settings: Settings) -> None:
    from cellvigil.analysis.profiles import prepare
    from cellvigil.results.overlay import mask_png, overlay_png

    out, found = settings.folder(), 0
    if (out / FILE).exists():
        raise CellvigilError(f"{out} holds a run, whose cells.csv a preview would replace. Choose another --out.")
    method = method_of(structs.replace(settings, outlines=True, death_stain=None))
    settings = structs.replace(settings, profile=method.model.weights.profile, death_stain=None)
    with open_series([path], settings, is_movie=False) as series, Narrator(series.size).shown() as narrator:
        analysis, assay = prepare(method), ASSAY_TABLES.get(method.model.weights.profile, ())[:1]
        for name in ("overlays", "masks")[: 1 + len(assay)]:
            (out / name).mkdir(parents=True, exist_ok=True)
        with open_tables(out, "cells", *assay) as tables:
            for work in (calibrate(frame, settings, is_still=True) for frame, _ in series.frames(Recording())):
                if not isinstance(work, Exposure):
                    narrator(work)
                    continue
                messages = analysis.step(analysis.start(work.interval_s), work)
                name = f"{work.stamp.field}-{work.stamp.frame:04d}.png"
                (out / "overlays" / name).write_bytes(overlay_png(work.planes[0], messages))
                for message in messages:
                    narrator(message)
                    if isinstance(message, Tracks):
                        found += len(message.track)
                        tables["cells"].writerows(cell_rows(message, final=True))
                    elif isinstance(message, Area):
                        tables[message.kind].writerow(area_row(message))
                        (out / "masks" / name).write_bytes(mask_png(message))
    console.print(
        f"Images: {series.size}. Cells: {found}. See {out / 'overlays'}: blue is spread, yellow rounded, red dead."
    )


def view(folder: Path, settings: Settings) -> None:
    from cellvigil.runtime.http import HttpServer

    stop, settings = stop_signal(), structs.replace(settings.with_ports("http"), out=folder)
    for run in runs_in(folder) or [folder]:
        with closing(Journal(run)) as journal:
            catch_up(journal)
    pages = pages_for(settings)
    assert pages
    assert settings.http
    with closing(HttpServer(settings.http, Keys.at(settings.keys), pages)):
        console.print(f"The dashboard is at http://{settings.http}/ until you press Ctrl-C.")
        wait_for(stop)
