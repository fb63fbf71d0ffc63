"""One experiment, and the transaction that adds to it."""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec import structs

from cellvigil.alerts.tally import Tally
from cellvigil.codec import pack, unpack
from cellvigil.errors import CellvigilError
from cellvigil.messages import Alert, Death, FrameReport, Mark, Message, Mitosis, RunStatus
from cellvigil.model import Method
from cellvigil.protocol import RunSummary
from cellvigil.runtime.alerting import Alerting
from cellvigil.runtime.journal import Journal
from cellvigil.settings import Settings, option_name

# A run's saved state makes sense only under the values that it began with.
_FIXED = ("profile", "pixel_size", "cell_diameter", "interval", "channel", "death_stain", "division_lag", "death_lag")
Announce = Callable[[Message, bytes], object]


class Run:
    def __init__(self, folder: Path, run_id: str, settings: Settings, method: Method, announce: Announce) -> None:
        """Begin the run `run_id`, or take up the one that `folder` holds."""
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.journal = folder, Journal(folder, create=True)
        self._instrument, self._announce = settings.instrument, announce
        try:
            saved = self.journal.record("summary")
            self.summary = unpack(saved, RunSummary) if saved else RunSummary(run_id)
            self.seq = self.journal.last_seq()
            self._check_settings(settings)
            self._alerting, self._lock = Alerting(folder, self.journal, settings), threading.Lock()
            if self.finished:
                self._check_nothing_is_ignored(method)
            else:
                self.journal.put_record("method", pack(method))
                self.commit([RunStatus(state="resumed" if saved else "started")])
        except BaseException:
            self.journal.close()
            raise

    @property
    def id(self) -> str:
        return self.summary.run

    @property
    def finished(self) -> bool:
        return self.summary.state == "finished"

    def mark(self, text: str) -> None:
        self.commit([Mark(text=text, frame=self.summary.frame, time_s=self.summary.time_s)])

    def commit(
        self,
        results: Sequence[Message],
        field: str = "",
        state: bytes | None = None,
        checksum: int | None = None,
        interval_s: float = 0.0,
    ) -> None:
        """Save a step's state, results and alerts at once, and only then publish them.

        A state that comes without a frame's report is the field's last.
        """
        with self._lock:  # marks come from another thread than frames
            for message, body in self._save(results, field, state, checksum, interval_s):
                self._announce(message, body)

    def _save(
        self, results: Sequence[Message], field: str, state: bytes | None, checksum: int | None, interval_s: float
    ) -> list[tuple[Message, bytes]]:
        journal, report = self.journal, next((m for m in results if isinstance(m, FrameReport)), None)
        summary, published = unpack(pack(self.summary), RunSummary), []  # a copy: other threads read the old one
        with journal.transaction(writes=True):
            if report:
                journal.put_frame(field, report.frame, checksum)
            if state is not None:
                journal.put_state(field, state, flushed=report is None)
                if (tally := Tally.of(field, results, interval_s)) and (tally.census or field in summary.live):
                    results = [*results, *self._alerting.add(tally, state, list(summary.firing))]
            for seq, result in enumerate(results, start=self.seq + 1):
                message = structs.replace(
                    result, instrument=self._instrument, run=self.id, seq=seq, published_at=time.time()
                )
                published.append((message, body := msgspec.json.encode(message)))
                journal.append(seq, message.topic, body)
                _summarise(summary, message)
            journal.put_record("summary", pack(summary))
        self.summary, self.seq = summary, self.seq + len(published)
        return published

    def _check_nothing_is_ignored(self, method: Method) -> None:
        if self.journal.record("method") != pack(method) or not self._alerting.has_its_first_policy:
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
