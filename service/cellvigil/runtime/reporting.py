"""Gathers what a run's report shows."""

from importlib import metadata
from pathlib import Path

from cellvigil.errors import CellvigilError
from cellvigil.messages import Alert, Mark, RunStatus, decode
from cellvigil.plate import PlateMap
from cellvigil.results.report.measures import measure
from cellvigil.results.report.page import write_report
from cellvigil.results.report.study import Study
from cellvigil.runtime.alerting import PLATE_MAP, saved_watch
from cellvigil.runtime.histories import histories, saved_settings
from cellvigil.runtime.models import given_method, taught
from cellvigil.runtime.reading import Reading, read_run
from cellvigil.settings import Duration, option_name
from cellvigil.sources.platemap import read_plate_map

_OWN_MARKS = ("model ", "continued by")


def report(folder: Path, treated_at: str | None = None) -> Path:
    """Returns the page."""
    with read_run(folder) as run:
        notes, watch = run.notes(), saved_watch(run.journal)
        marks = [note for note in notes if isinstance(note, Mark)]
        treated_s = _treatment_time(marks, treated_at, run.summary.time_s)
        plate = watch.plate if watch else PlateMap()
        plate = read_plate_map(folder / PLATE_MAP) if (folder / PLATE_MAP).exists() else plate
        fields, facts = list(map(measure, histories(run))), _facts(run)
    if not fields:
        raise CellvigilError(f"The run in {folder} has no frames yet. Try again once some have arrived.")
    alerts = [note for note in notes if isinstance(note, Alert)]
    return write_report(folder, Study(fields, plate, treated_s), run.summary, alerts, marks, facts)


def _treatment_time(marks: list[Mark], wanted: str | None, end_s: float) -> float | None:
    if wanted is None:
        return next((mark.time_s for mark in marks if not mark.text.startswith(_OWN_MARKS)), None)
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
        **{option_name(name): f"{v / 60:g}min" if name in times else v for name, v in settings.items() if v},
    }
