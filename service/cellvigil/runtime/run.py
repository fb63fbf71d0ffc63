"""One experiment, and the transaction that adds to it."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from dataclasses import field as default
from pathlib import Path

import msgspec
from msgspec import structs

from cellvigil.alerts import imaging, watch
from cellvigil.alerts.imaging import WHOLE_RUN
from cellvigil.alerts.tally import Tally
from cellvigil.codec import pack, unpack
from cellvigil.errors import CellvigilError
from cellvigil.frames import Picture
from cellvigil.messages import Alert, Death, FrameReport, Mark, Message, Mitosis, RunStatus
from cellvigil.model import Method, load_model
from cellvigil.protocol import RunSummary
from cellvigil.runtime import catalogue, models
from cellvigil.runtime.alerting import Alerting
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.pictures import Pictures
from cellvigil.settings import Settings, option_name

log = logging.getLogger(__name__)
# A run's saved state makes sense only under the values that it began with.
_FIXED = (
    "profile",
    "pixel_size",
    "cell_diameter",
    "interval",
    "channel",
    "death_stain",
    "background_channel",
    "division_lag",
    "death_lag",
)
Announce = Callable[[Message, bytes], object]
STALLED, DISK_FULL, UNANALYSED = "acquisition_stalled", "disk_full", "not_analysed"
DAEMON_RULES = {  # and what is said when each resolves
    STALLED: "Frames are arriving again.",
    DISK_FULL: "There is room on the disks again.",
    UNANALYSED: "The images are being analysed now.",
}
RULES = (*watch.RULES, *imaging.RULES, *DAEMON_RULES)


@dataclass(frozen=True)
class Origin:
    """How a frame came to the daemon."""

    waited_s: float | None = 0.0  # on its way; None for a backlog, which is never skipped
    bookmark: bytes | None = None  # where it lies in the files
    note: str = ""  # a mark, made before the first frame that has it
    checksum: int | None = None
    arrived: float = default(default_factory=time.monotonic)


_NO_ORIGIN = Origin()


class Run:
    def __init__(self, folder: Path, run_id: str, settings: Settings, method: Method, announce: Announce) -> None:
        """Begin the run `run_id`, or take up the one that `folder` holds."""
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.journal = folder, Journal(folder, create=True)
        self.settings, self._announce = settings, announce
        self._method = ("", pack(method))  # the id of the model in use, and the method with it
        self._is_past, self.backlog_at = False, 0.0  # Unix time of the last commit from a backlog
        self._budget_bytes, self._has_lost_pictures = settings.picture_gb * 1e9, False
        self._files = ExitStack()
        try:
            self._files.callback(self.journal.close)
            self._pictures = self._files.enter_context(closing(Pictures(folder)))
            catalogue.catch_up(self.journal)
            saved = self.journal.record("summary")
            self.summary = unpack(saved, RunSummary) if saved else RunSummary(run_id)
            self.seq = self.journal.last_seq()
            self._check_settings(settings)
            self._alerting, self._lock = Alerting(folder, self.journal, self._pictures, settings), threading.RLock()
            if self.finished:
                self._check_nothing_is_ignored(method)
            else:
                models.begin_with(self.journal, method)
                self.commit([RunStatus(state="resumed" if saved else "started")])
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._files.close()
        self._method = "", b""  # a daemon keeps the runs that are over, and would keep a copy of the model for each

    @property
    def id(self) -> str:
        return self.summary.run

    @property
    def finished(self) -> bool:
        return self.summary.state == "finished"

    def is_firing(self, rule: str) -> bool:
        return f"{rule}/{WHOLE_RUN}" in self.summary.firing

    def mark(self, text: str) -> None:
        self.commit([Mark(text=text, frame=self.summary.frame, time_s=self.summary.time_s)])

    def adopt(self, settings: Settings, method: Method, config: bytes) -> None:
        """Keep what the run's own settings file asks for. Other `settings` must come before its first analysis."""
        with self._lock, self.journal.transaction(writes=True):
            self.journal.put_record("run config", config)
            if settings != self.settings:
                self._check_settings(settings)
                models.begin_with(self.journal, method)
                self.settings, self._method = settings, ("", pack(method))

    def follow_model(self) -> bytes:
        """The packed method for the next frame, with the model that was last taught. A change is marked."""
        with self._lock:
            in_use = models.taught(self.journal).in_use
            if in_use == self._method[0]:
                return self._method[1]
            method, taught = models.given_method(self.journal), models.folder_in_use(self.folder, self.journal)
            try:
                self._method = in_use, pack(structs.replace(method, model=load_model(taught)) if taught else method)
            except CellvigilError as error:
                log.error("The run keeps the model that it has. %s", error)
                self._method = in_use, self._method[1]
                return self._method[1]
            if (last := self.journal.record("model marked")) != in_use.encode():
                if last:
                    self.mark(f"model {in_use} takes over")
                self.journal.put_record("model marked", in_use.encode())
            return self._method[1]

    def keep(self, field: str, frame: int, picture: Picture) -> None:
        try:
            self._pictures.put(field, frame, picture, self._budget_bytes)
        except sqlite3.Error as error:  # the results matter more
            if not self._has_lost_pictures:
                log.warning("Pictures are not being kept (%s).", error)
            self._has_lost_pictures = True

    def report(self, rule: str, trouble: str | None, relief: str = "") -> None:
        """Fire one of `DAEMON_RULES`, or resolve it if there is no `trouble`. Saying so again does nothing."""
        if self.is_firing(rule) == bool(trouble):  # as for nearly every frame, which need not wait for the lock
            return
        with self._lock:
            if not self.finished and self.is_firing(rule) != bool(trouble):
                alert = Alert(
                    rule=rule,
                    scope=WHOLE_RUN,
                    state="firing" if trouble else "resolved",
                    frame=self.summary.frame,
                    time_s=self.summary.time_s,
                    message=trouble or relief or DAEMON_RULES[rule],
                )
                self.commit([alert])

    def abandon(self, field: str) -> None:
        """Close a field whose open windows cannot be decided."""
        with self._lock:
            self.journal.close_field(field)

    def finish(self) -> None:
        with self._lock:
            for rule in (STALLED, DISK_FULL):
                self.report(rule, None, "The run is finished.")
            self.commit([RunStatus(state="finished")])

    def commit(
        self,
        results: Sequence[Message],
        field: str = "",
        state: bytes | None = None,
        origin: Origin = _NO_ORIGIN,
        interval_s: float = 0.0,
    ) -> None:
        """Save a step's state, results and alerts at once, and only then publish them.

        A state that comes without a frame's report is the field's last.
        """
        with self._lock:  # marks and the monitor's alerts come from other threads than frames
            for message, body in self._save(results, field, state, origin, interval_s):
                self._announce(message, body)

    def _save(
        self, results: Sequence[Message], field: str, state: bytes | None, origin: Origin, interval_s: float
    ) -> list[tuple[Message, bytes]]:
        journal, report = self.journal, next((m for m in results if isinstance(m, FrameReport)), None)
        summary, published = unpack(pack(self.summary), RunSummary), []  # a copy: other threads read the old one
        with journal.transaction(writes=True):
            alerts: list[Alert] = []
            if report:
                self._is_past = origin.waited_s is None
                results = [*self._note_origin(report, origin), *results]
                alerts += self._alerting.note(report, len(summary.live))
            if state is not None:
                journal.put_state(field, state, flushed=report is None)
                if (tally := Tally.of(field, results, interval_s)) and (tally.census or field in summary.live):
                    alerts += self._alerting.add(tally, list(summary.firing))
            if field and self._is_past:
                self.backlog_at, alerts = time.time(), [structs.replace(alert, past=True) for alert in alerts]
            for seq, result in enumerate([*results, *alerts], start=self.seq + 1):
                message = structs.replace(
                    result, instrument=self.settings.instrument, run=self.id, seq=seq, published_at=time.time()
                )
                published.append((message, body := msgspec.json.encode(message)))
                journal.append(seq, message.topic, body)
                _summarise(summary, message)
            latency_s = None if origin.waited_s is None else time.monotonic() - origin.arrived + origin.waited_s
            catalogue.enter(journal, [message for message, _ in published], self.seq + len(published), latency_s)
            journal.put_record("summary", pack(summary))
        self.summary, self.seq = summary, self.seq + len(published)
        return published

    def _note_origin(self, report: FrameReport, origin: Origin) -> list[Mark]:
        self.journal.put_frame(report.field, report.frame, origin.checksum)
        if origin.bookmark:
            self.journal.put_bookmark(report.field, origin.bookmark)
        if not origin.note or self.journal.record("note") == (note := origin.note.encode(errors="replace")):
            return []
        self.journal.put_record("note", note)
        return [Mark(text=note.decode(), frame=self.summary.frame, time_s=self.summary.time_s)]

    def _check_nothing_is_ignored(self, method: Method) -> None:
        if pack(models.given_method(self.journal)) != pack(method) or not self._alerting.has_its_first_policy:
            cause = f"The run in {self.folder} was finished with another model or other settings"
            raise CellvigilError(f"{cause}. Choose another --out to analyse it anew.")

    def _check_settings(self, settings: Settings) -> None:
        now = {name: float(value) if isinstance(value := getattr(settings, name), float) else value for name in _FIXED}
        saved = self.journal.record("settings")
        if saved is None or not self.summary.frames.get("analysed"):
            self.journal.put_record("settings", pack(now))
            return
        for name, then in unpack(saved, dict).items():
            if now[name] != then:
                was = f"without {option_name(name)}" if then is None else f"with {option_name(name)} {then}"
                unit = "s" if then and name in ("interval", "division_lag", "death_lag") else ""
                raise CellvigilError(
                    f"The run in {self.folder} began {was}{unit}. Keep to that, or choose another --out."
                )


def _summarise(summary: RunSummary, message: Message) -> None:
    match message:
        case RunStatus():
            summary.state = message.state
        case FrameReport():
            summary.frames[message.status] = summary.frames.get(message.status, 0) + 1
            summary.frame, summary.time_s = max((summary.frame, summary.time_s), (message.frame, message.time_s))
            if message.status == "analysed":
                summary.live[message.field] = message.live
        case Mitosis() | Death():
            summary.events[message.kind] = summary.events.get(message.kind, 0) + 1
        case Alert(state="firing"):
            summary.firing[f"{message.rule}/{message.scope}"] = message.message
        case Alert():
            summary.firing.pop(f"{message.rule}/{message.scope}", None)
