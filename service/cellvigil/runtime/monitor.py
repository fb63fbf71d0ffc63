"""Watches for what no frame can tell: silence, a disk that fills, a PC that is too slow. Sends the heartbeat."""

import logging
import shutil
import sqlite3
import threading
import time
import urllib.request
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from http.client import HTTPException
from itertools import pairwise
from pathlib import Path

from cellvigil.frames import Stamp
from cellvigil.runtime.run import DISK_FULL, STALLED, UNANALYSED, Run

log = logging.getLogger(__name__)
TICK_S, HEARTBEAT_S = 1.0, 60.0
GRACE_S = 30.0  # on top of two intervals
LOW_BYTES, FULL_BYTES = 10**9, 10**8  # free: for an alert, and for the analysis to pause
_WARNING_S, _TREND_S = 3 * 3600.0, 3600.0
_FRAMES_TIMED = 3


@dataclass
class _Pulse:
    """A run from which frames are expected."""

    interval_s: float
    planned_fields: int
    last_at: float  # monotonic
    times_s: dict[str, float] = field(default_factory=dict)  # of each field's last frame
    step_s: float = 0.0  # between the last two frames of a field; a plan may slow down
    is_sized_up: bool = False


class _Disk:
    def __init__(self) -> None:
        self.free = 0
        self._samples: deque[tuple[float, int]] = deque()  # one a minute

    def measure(self, path: Path, now: float) -> None:
        self.free = shutil.disk_usage(path).free
        if not self._samples or now >= self._samples[-1][0] + 60:
            self._samples.append((now, self.free))
        while now > self._samples[0][0] + _TREND_S:
            self._samples.popleft()

    def is_low(self, margin: float) -> bool:
        """The trend is the smaller of two half hours' use, so that one large copy does not count."""
        samples, rate = list(self._samples), 0.0
        if len(samples) > 30:
            marks = samples[0], samples[len(samples) // 2], samples[-1]
            rate = min((was - free) / (at - then) for (then, was), (at, free) in pairwise(marks))
        return self.free < margin * max(LOW_BYTES, rate * _WARNING_S)


class Monitor:
    def __init__(
        self, out: Path, heartbeat: str | None, seconds_per_frame: Callable[[], float | None], chore: Callable[[], None]
    ) -> None:
        """`seconds_per_frame` is what the workers need between them, or None. `chore` is done at every tick."""
        self._chore = chore
        self._out, self._heartbeat, self._seconds_per_frame = out, heartbeat, seconds_per_frame
        self._pulses: dict[Run, _Pulse] = {}
        self._silent: set[Run] = set()  # those that wait for a new acquisition, or for the user
        self._disks: dict[Path, _Disk] = {}
        self.measure_disk(out)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="cellvigil-monitor", daemon=True)
        self._thread.start()
        if heartbeat:  # on its own thread, since the other end may be slow
            threading.Thread(target=self._beat, name="cellvigil-heartbeat", daemon=True).start()

    @property
    def free_bytes(self) -> int:
        return self._disks[self._out].free

    @property
    def has_space(self) -> bool:
        return self.free_bytes > FULL_BYTES

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def measure_disk(self, path: Path) -> None:
        """Called by whoever uses that disk, since a share that is gone may hang the caller."""
        disk = self._disks.get(path) or _Disk()
        disk.measure(path, time.monotonic())
        self._disks[path] = disk

    def expect(self, run: Run, interval_s: float, planned_fields: int = 0) -> None:
        pulse = self._pulses.setdefault(run, _Pulse(interval_s, planned_fields, time.monotonic()))
        pulse.interval_s = interval_s or pulse.interval_s
        self._silent.discard(run)

    def expect_nothing(self, run: Run) -> None:
        self._pulses.setdefault(run, _Pulse(0, 0, time.monotonic()))
        self._silent.add(run)

    def note_arrival(self, run: Run, stamp: Stamp, interval_s: float) -> None:
        self.expect(run, interval_s)
        pulse, time_s = self._pulses[run], stamp.time_s or 0.0
        pulse.last_at, pulse.step_s = time.monotonic(), time_s - pulse.times_s.get(stamp.field, time_s)
        pulse.times_s[stamp.field] = time_s
        run.report(STALLED, None)
        for other in [other for other in list(self._pulses) if other.is_firing(UNANALYSED) and not pulse.step_s]:
            self._pulses.pop(other, None)  # its alert stands, but a new run is beginning well

    def _serve(self) -> None:
        while not self._closing.wait(TICK_S):
            try:
                self.measure_disk(self._out)
                self._chore()
                for run, pulse in list(self._pulses.items()):
                    self._check(run, pulse)
            except (OSError, sqlite3.Error) as error:
                log.warning("The state of the run cannot be checked or saved (%s).", error)
                self._closing.wait(60)

    def _check(self, run: Run, pulse: _Pulse) -> None:
        if run.finished:
            self._pulses.pop(run, None)
            self._silent.discard(run)
            return
        margin = 2 if run.is_firing(DISK_FULL) else 1
        low = (
            f"{disk.free / 1e9:.1f} GB are left for {p}" for p, disk in list(self._disks.items()) if disk.is_low(margin)
        )
        run.report(DISK_FULL, f"A disk is about to fill: {where}. Make room." if (where := next(low, "")) else None)
        silent_s = time.monotonic() - pulse.last_at
        if run in self._silent or not self.has_space:  # nothing is being taken in
            pulse.last_at = time.monotonic()
        elif pulse.interval_s and silent_s > 2 * max(pulse.interval_s, pulse.step_s) + GRACE_S:
            cause = "The acquisition has not ended: it is paused, has crashed, or its images are out of reach."
            run.report(STALLED, f"No frame has come for {silent_s / 60:.0f} min. {cause}")
        self._size_up(run, pulse)

    def _size_up(self, run: Run, pulse: _Pulse) -> None:
        frames, each_s = run.summary.frames.get("analysed", 0), self._seconds_per_frame()
        is_known = pulse.planned_fields or pulse.step_s
        if pulse.is_sized_up or not (is_known and each_s and pulse.interval_s):
            return
        fields = max(pulse.planned_fields, len(pulse.times_s))
        if frames >= min(fields, _FRAMES_TIMED):
            pulse.is_sized_up = True
            load = f"it needs {fields * each_s:.1f} s of every {pulse.interval_s:g} s (fields: {fields})"
            if fields * each_s < pulse.interval_s:
                log.info("This PC keeps up: %s.", load)
            else:
                log.warning("This PC does not keep up: %s. Frames will be skipped; see --workers.", load)

    def _beat(self) -> None:
        """The service at the other end raises its own alarm when the beats stop, which a dead PC cannot do."""
        has_failed = False
        while not self._closing.is_set():
            if not any(run.is_firing(rule) for run in list(self._pulses) for rule in (STALLED, UNANALYSED)):
                try:
                    urllib.request.urlopen(self._heartbeat or "", timeout=10).close()
                    has_failed = False
                except (OSError, ValueError, HTTPException) as error:
                    if not has_failed:  # the error's text might quote the address, which is a secret
                        log.warning("The heartbeat does not get through (%s).", type(error).__name__)
                    has_failed = True
            self._closing.wait(HEARTBEAT_S)
