"""The analysis of finished data, for scripts and for the `analyze` command."""

import threading
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from wsgiref.types import WSGIApplication

from msgspec import structs

from cellvigil.codec import pack
from cellvigil.frames import new_run_id
from cellvigil.messages import Message
from cellvigil.protocol import RunSummary
from cellvigil.runtime.continuing import saved_recording
from cellvigil.runtime.daemon import Daemon
from cellvigil.runtime.run import Origin
from cellvigil.runtime.series import Series, open_series
from cellvigil.settings import Settings, make_settings
from cellvigil.sources.parcels import Parcel


def analyze(
    path: str | PathLike[str] | Sequence[str | PathLike[str]],
    out: str | PathLike[str] | None = None,
    *,
    config: str | PathLike[str] | None = None,
    on_message: Callable[[Message], object] | None = None,
    **settings: object,
) -> RunSummary:
    """Analyse a finished acquisition, or a list of some that continue each other, and write the tables into `out`.

    The keywords are the command's options, as in `analyze("frames", "results", pixel_size=1.6, interval="10min")`.
    `on_message` is called with each message once it is committed. Raises `CellvigilError` on bad input.
    """
    chosen = make_settings(settings | {"out": out}, Path(config) if config else None)
    with open_series([Path(p) for p in ([path] if isinstance(path, str | PathLike) else path)], chosen) as series:
        return analyze_series(series, chosen, on_message, threading.Event())


def analyze_series(
    series: Series, settings: Settings, observer: Callable[[Message], object] | None, stop: threading.Event
) -> RunSummary:
    settings, run = structs.replace(settings, intake=None), new_run_id()
    with Daemon(settings, observer, series.fields, pages=pages_for(settings)) as daemon:
        daemon.run(run)  # a change of the settings is reported before one of the images
        for frame, bookmark in series.frames(saved_recording(settings.folder())):
            daemon.deliver(Parcel(run, frame), live=False, origin=Origin(None, pack(bookmark), bookmark.leg.note))
            if stop.is_set():
                break
        else:
            daemon.deliver(Parcel(run, None), live=False).result()
    return daemon.summarise().runs[0]


def pages_for(settings: Settings) -> WSGIApplication | None:
    """The dashboard of the folder of results, if there is a port for it."""
    if not settings.http:
        return None
    from cellvigil.web.app import dashboard

    return dashboard(settings.folder())
