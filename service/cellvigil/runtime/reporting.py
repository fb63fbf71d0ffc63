"""Gathers what a run's report shows."""

import re
from collections.abc import Iterator
from importlib import metadata
from itertools import islice
from pathlib import Path

from cellvigil.alerts.watch import RULES, SURGE
from cellvigil.errors import CellvigilError
from cellvigil.messages import Alert, Death, Mark, RunStatus, decode
from cellvigil.profiles import PROFILES
from cellvigil.results.overlay import ringed_jpeg
from cellvigil.results.report.measures import measure
from cellvigil.results.report.page import write_report
from cellvigil.results.report.study import Study
from cellvigil.runtime.alerting import present_plate, saved_watch
from cellvigil.runtime.histories import histories, kept_pictures, saved_settings
from cellvigil.runtime.models import given_method, taught
from cellvigil.runtime.reading import Reading, read_run
from cellvigil.settings import Duration, option_name

_OWN_MARK = re.compile(r"model [0-9a-f]{8} takes over\Z|continued by |closed loop: |cellvigil-run\.toml ")
_MOST_PICTURES = 24


def report(folder: Path, treated_at: str | None = None) -> Path:
    """Returns the page."""
    with read_run(folder) as run:
        notes, plate = run.notes(), present_plate(folder, saved_watch(run.journal))
        marks = [note for note in notes if isinstance(note, Mark)]
        treated_s = _treatment_time(marks, treated_at, run.summary.time_s)
        method = given_method(run.journal)
        sees_deaths = method.death_stain or PROFILES[method.model.weights.profile].shows_death
        fields, facts = [measure(history, sees_deaths) for history in histories(run)], _facts(run)
        alerts = [note for note in notes if isinstance(note, Alert)]
        jpegs = dict(islice(_illustrate(run, alerts), _MOST_PICTURES))
    if not fields:
        raise CellvigilError(f"The run in {folder} has no frames yet. Try again once some have arrived.")
    return write_report(folder, Study(fields, plate, treated_s), run.summary, alerts, jpegs, marks, facts)


def _treatment_time(marks: list[Mark], wanted: str | None, end_s: float) -> float | None:
    if wanted is None:
        return next((mark.time_s for mark in marks if not _OWN_MARK.match(mark.text)), None)
    for mark in marks:
        if mark.text.strip().casefold() == wanted.strip().casefold():
            return mark.time_s
    if wanted.strip() in ("0", "0s", "0min", "0h"):  # which no other duration may be
        return None
    try:
        time_s = float(Duration.parse(wanted))
    except ValueError as error:
        known = "".join(f", or {mark.text!r}" for mark in marks[:5])
        raise CellvigilError(f"No mark says {wanted!r}. Give --treated-at a time such as 5h{known}.") from error
    if time_s > end_s:
        raise CellvigilError(f"The run is only {end_s / 3600:.1f} h long. Give --treated-at an earlier time.")
    return time_s


def _illustrate(run: Reading, alerts: list[Alert]) -> Iterator[tuple[Alert, bytes]]:
    """An alert that a later plate map brought about has no picture of its own, so a field's gets one here."""
    with kept_pictures(run) as pictures:
        for alert in alerts:
            if alert.picture and (run.folder / alert.picture).is_file():
                yield alert, (run.folder / alert.picture).read_bytes()
            elif alert.state == "firing" and alert.rule in RULES and pictures:
                frame = max(pictures.frames(alert.scope, last=alert.frame), default=None)
                if picture := pictures.get(alert.scope, frame):
                    deaths = map(
                        decode, run.journal.bodies(f"event/death/{alert.scope}/") if alert.rule == SURGE else ()
                    )
                    shown = (d for d in deaths if isinstance(d, Death) and d.frame <= (frame or 0))
                    yield alert, ringed_jpeg(picture, [(d.x, d.y) for d in shown if d.time_s >= (alert.since_s or 0)])


def _facts(run: Reading) -> dict[str, object]:
    models, watch = taught(run.journal), saved_watch(run.journal)
    statuses = [m for m in map(decode, run.journal.bodies("status/run/")) if isinstance(m, RunStatus)]
    settings = saved_settings(run)
    settings["profile"] = given_method(run.journal).model.weights.profile
    if watch:
        settings |= {"false_alarms": watch.policy.false_alarms, "duration": watch.policy.duration_s}
    times = ("interval", "division_lag", "death_lag", "duration")
    return {
        "Instrument": ", ".join(dict.fromkeys(status.instrument for status in statuses)),
        "Models": ", then ".join([models.base, *models.ids]),
        "Report written by": f"cellvigil {metadata.version('cellvigil')}",
        **{option_name(name): _time_text(v) if name in times else v for name, v in settings.items() if v},
    }


def _time_text(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds % 3600 == 0 else ("min", 60) if seconds % 60 == 0 else ("s", 1)
    return f"{seconds / size:g}{unit}"
