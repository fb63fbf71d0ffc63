"""The analysis of finished data, for scripts and for the `analyze` command."""

import threading
from collections.abc import Callable
from itertools import chain
from os import PathLike
from pathlib import Path

from msgspec import structs

from cellvigil.errors import CellvigilError
from cellvigil.frames import new_run_id
from cellvigil.messages import Message
from cellvigil.protocol import RunSummary
from cellvigil.runtime.calibration import calibrate
from cellvigil.runtime.daemon import Daemon
from cellvigil.settings import Settings, make_settings
from cellvigil.sources.files import Recording, open_recording
from cellvigil.sources.parcels import Parcel


def analyze(
    path: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    config: str | PathLike[str] | None = None,
    on_message: Callable[[Message], object] | None = None,
    **settings: object,
) -> RunSummary:
    """Analyse a folder of images or a multi-page TIFF, and write the tables into `out`.

    The keywords are the command's options, as in `analyze("frames", "results", pixel_size=1.6, interval="10min")`.
    `on_message` is called with each message once it is committed. Raises `CellvigilError` on bad input.
    """
    chosen = make_settings(settings | {"out": out}, Path(config) if config else None)
    with open_recording(Path(path)) as recording:
        return analyze_recording(recording, chosen, on_message, threading.Event())


def analyze_recording(
    recording: Recording, settings: Settings, observer: Callable[[Message], object] | None, stop: threading.Event
) -> RunSummary:
    settings, run = structs.replace(settings, intake=None), new_run_id()
    # What the settings leave open shows on the first image, before a worker is started or a file written.
    readable = next((frame for frame in recording if not frame.missing), None)
    if readable is None:
        reason = (next(iter(recording)).missing or ("", ""))[1]
        raise CellvigilError(f"None of the images can be used; the first is {reason}. Copy or export them again.")
    calibrate(readable, settings)
    with Daemon(settings, observer, most_fields=len(recording.fields)) as daemon:
        for frame in chain(recording, [None]):
            done = daemon.deliver(Parcel(run, frame), live=False)
            if stop.is_set():
                break
        done.result()
    return daemon.summarise().runs[0]
