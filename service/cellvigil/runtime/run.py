"""One experiment, and the transaction that adds to it."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec import structs

from cellvigil.alerts.surge import RULE, DeathSurge
from cellvigil.codec import pack, unpack
from cellvigil.errors import CellvigilError
from cellvigil.messages import Alert, Death, FrameReport, Message, Mitosis, RunStatus
from cellvigil.model import Method
from cellvigil.protocol import RunSummary
from cellvigil.runtime.journal import Journal
from cellvigil.settings import Settings, option_name

# A run's saved state makes sense only under the values that it began with.
_FIXED = ("profile", "pixel_size", "cell_diameter", "interval", "channel", "division_lag", "death_lag")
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
            if not self.finished:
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

    def commit(
        self, results: Sequence[Message], field: str = "", state: bytes | None = None, checksum: int | None = None
    ) -> None:
        """Save a step's state, results and alerts at once, and only then publish them.

        A state that comes without a frame's report is the field's last.
        """
        journal, report = self.journal, next((m for m in results if isinstance(m, FrameReport)), None)
        summary, published = unpack(pack(self.summary), RunSummary), []  # a copy: other threads read the old one
        with journal.transaction():
            if report:
                journal.put_frame(field, report.frame, checksum)
            if state is not None:
                journal.put_state(field, state, flushed=report is None)
                rule = saved_rule(journal, field)
                results = [*results, *rule.update(results)]
                journal.put_record(f"{RULE}/{field}", pack(rule))
            for seq, result in enumerate(results, start=self.seq + 1):
                message = structs.replace(
                    result, instrument=self._instrument, run=self.id, seq=seq, published_at=time.time()
                )
                published.append((message, body := msgspec.json.encode(message)))
                journal.append(seq, message.topic, body)
                _tally(summary, message)
            journal.put_record("summary", pack(summary))
        self.summary, self.seq = summary, self.seq + len(published)
        for message, body in published:
            self._announce(message, body)

    def _check_settings(self, settings: Settings) -> None:
        now = {name: float(value) if isinstance(value := getattr(settings, name), float) else value for name in _FIXED}
        saved = self.journal.record("settings")
        if saved is None or not self.summary.frames:
            self.journal.put_record("settings", pack(now))
            return
        for name, then in unpack(saved, dict).items():
            if now[name] != then:
                was = f"without {option_name(name)}" if then is None else f"with {option_name(name)} {then}"
                unit = "s" if then and name in ("interval", "division_lag", "death_lag") else ""
                raise CellvigilError(
                    f"The run in {self.folder} began {was}{unit}. Keep to that, or choose another --out."
                )


def saved_rule(journal: Journal, field: str) -> DeathSurge:
    saved = journal.record(f"{RULE}/{field}")
    return unpack(saved, DeathSurge) if saved else DeathSurge()


def _tally(summary: RunSummary, message: Message) -> None:
    match message:
        case RunStatus():
            summary.state = message.state
        case FrameReport():
            summary.frames[message.status] = summary.frames.get(message.status, 0) + 1
            if message.live is not None:
                summary.live[message.field] = message.live
        case Mitosis() | Death():
            summary.events[message.kind] = summary.events.get(message.kind, 0) + 1
        case Alert(state="firing"):
            summary.firing[f"{message.rule}/{message.scope}"] = message.message
        case Alert():
            summary.firing.pop(f"{message.rule}/{message.scope}", None)
