"""A run's alert rules: their saved state, their plate map and their pictures."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import structs

from cellvigil.alerts.imaging import Imaging
from cellvigil.alerts.tally import Tally
from cellvigil.alerts.watch import RULES, SURGE, Policy, Watch, replay
from cellvigil.codec import pack, unpack
from cellvigil.errors import CellvigilError
from cellvigil.messages import Alert, FrameReport, decode
from cellvigil.plate import PlateMap
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.pictures import Pictures
from cellvigil.settings import Settings
from cellvigil.sources.platemap import read_plate_map

log = logging.getLogger(__name__)
PLATE_MAP = "plate-map.csv"  # in a run's folder
_SAVES_PER_ROUND = 16  # of the watch, which is as large as the plate. The tallies since then bring it up to date.


class Alerting:
    """Its methods are called inside the journal's transaction."""

    def __init__(self, folder: Path, journal: Journal, pictures: Pictures, settings: Settings) -> None:
        self._folder, self._journal, self._pictures = folder, journal, pictures
        self._policy = Policy(
            settings.false_alarms,
            float(settings.duration),
            settings.planned_fields,
            settings.confluence,
            settings.differentiated,
        )
        self._given_map, self._map_version, self._has_checked_map = settings.plate_map, (0, 0), False
        self._watch = saved_watch(journal) or Watch(self._policy)
        self.has_its_first_policy, self._watch.policy = self._watch.policy == self._policy, self._policy
        self._watch.saved_after = None  # so that it is saved under this policy before any tally relies on that
        self._imaging = unpack(saved, Imaging) if (saved := journal.record("imaging")) else Imaging()
        self._copy_given_map()

    def note(self, report: FrameReport, fields: int) -> list[Alert]:
        """Take in what became of a frame, analysed or not."""
        alerts = list(self._imaging.add(report, fields))
        self._journal.put_record("imaging", pack(self._imaging))
        return alerts

    def add(self, tally: Tally, firing: Sequence[str]) -> list[Alert]:
        """`firing` lists the rule/scope of the alerts that have been announced."""
        alerts = self._follow_plate_map(firing)
        watch, number = self._watch, self._journal.put_tally(pack(tally))
        is_second_round = tally.field in watch.fields
        alerts += [self._illustrate(alert, tally.field) for alert in watch.add(tally)]
        if watch.saved_after is None or number - watch.saved_after >= len(watch.fields) / _SAVES_PER_ROUND:
            watch.saved_after = number
            self._journal.put_record("watch", pack(watch))
        if is_second_round and not self._has_checked_map:
            self._has_checked_map = True
            warn_of_unmatched(self._watch)
        return alerts

    def _copy_given_map(self) -> None:
        """The run's own copy is the map that counts. The file of --plate-map replaces it whenever that changes."""
        with contextlib.suppress(OSError):  # a spreadsheet may be saving it; the next frame tries again
            if self._given_map and (content := self._given_map.read_bytes()) != self._journal.record("plate given"):
                try:
                    adopt_plate_map(self._given_map, self._folder)
                except CellvigilError as error:
                    log.warning("The plate map stays as it was. %s", error)
                self._journal.put_record("plate given", content)

    def _follow_plate_map(self, firing: Sequence[str]) -> list[Alert]:
        """If the map has changed, start over with it and announce what that changes."""
        self._copy_given_map()
        path = self._folder / PLATE_MAP
        if not path.exists() or (version := (path.stat().st_mtime_ns, path.stat().st_size)) == self._map_version:
            return []
        self._map_version = version
        try:
            plate = read_plate_map(path)
        except CellvigilError as error:
            log.warning("The plate map stays as it was. %s", error)
            return []
        if plate == self._watch.plate:
            return []
        fields, self._has_checked_map = self._watch.fields, False
        self._watch, history = replay(self._policy, plate, tallies(self._journal))
        if not fields:
            return []
        self._journal.put_record("plate revised", b"")
        latest = {f"{alert.rule}/{alert.scope}": alert for alert in history}
        now = max((own.census for own in fields.values()), key=lambda census: census.time_s)
        withdrawn = [name.split("/") for name in firing if name not in latest or latest[name].state != "firing"]
        text = "This alert no longer holds under the corrected plate map."
        return [alert for name, alert in latest.items() if alert.state == "firing" and name not in firing] + [
            Alert(rule=rule, scope=scope, state="resolved", frame=now.frame, time_s=now.time_s, message=text)
            for rule, scope in withdrawn
            if rule in RULES
        ]

    def _illustrate(self, alert: Alert, field: str) -> Alert:
        """For a well or a group, the picture shows the field that tipped the balance."""
        if alert.state != "firing":
            return alert
        from cellvigil.results.overlay import ringed_jpeg

        name, own = _picture_name(alert), self._watch.fields[field]
        corpses = [corpse for corpse in own.corpses if alert.rule == SURGE and corpse[0] >= (alert.since_s or 0)]
        try:
            if (picture := self._pictures.sample(field)) is None:
                return alert
            (self._folder / "alerts").mkdir(exist_ok=True)
            (self._folder / name).write_bytes(ringed_jpeg(picture, [(x, y) for _, x, y in corpses]))
        except (OSError, sqlite3.Error) as error:
            log.warning("An alert goes without its picture (%s).", error)
            return alert
        return structs.replace(alert, picture=name)


def adopt_plate_map(path: Path, folder: Path) -> None:
    """Make it the map of the run in `folder`, for exports and for a daemon that is at work there."""
    read_plate_map(path)
    scratch = folder / f".{PLATE_MAP}"
    scratch.write_bytes(path.read_bytes())
    scratch.replace(folder / PLATE_MAP)


def saved_watch(journal: Journal) -> Watch | None:
    watch = unpack(saved, Watch) if (saved := journal.record("watch")) else None
    if watch and watch.saved_after is not None:
        for tally in tallies(journal, watch.saved_after):
            watch.add(tally)
    return watch


def tallies(journal: Journal, after: int = 0) -> Iterator[Tally]:
    return (unpack(packed, Tally) for packed in journal.tallies(after))


def present_plate(folder: Path, watch: Watch | None) -> PlateMap:
    if (folder / PLATE_MAP).exists():
        return read_plate_map(folder / PLATE_MAP)
    return watch.plate if watch else PlateMap()


def revised_alerts(folder: Path, journal: Journal) -> list[Alert] | None:
    """All the run's alerts under its present plate map; None if that is the map under which they were published."""
    watch = saved_watch(journal)
    if watch is None:
        return None
    plate = present_plate(folder, watch)
    if plate == watch.plate and journal.record("plate revised") is None:
        return None
    watch, alerts = replay(watch.policy, plate, tallies(journal))
    warn_of_unmatched(watch)
    alerts = [structs.replace(a, picture=name) if (folder / (name := _picture_name(a))).exists() else a for a in alerts]
    others = [alert for alert in map(decode, journal.alerts()) if isinstance(alert, Alert) and alert.rule not in RULES]
    return sorted(alerts + others, key=lambda alert: alert.frame)


def _picture_name(alert: Alert) -> str:
    return f"alerts/{alert.rule}-{alert.scope}-{alert.frame}.jpg"


def warn_of_unmatched(watch: Watch) -> None:
    if rows := watch.unmatched():
        labels = ", ".join(own.label for own in list(watch.fields.values())[:3])
        log.warning(
            "The plate map names %s, which no field matches. The fields have labels such as %s.",
            ", ".join(rows[:5]),
            labels,
        )
