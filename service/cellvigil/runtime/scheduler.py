"""Decides which frame a worker gets next, and commits what comes back. One thread does both."""

import itertools
import logging
import threading
import time
import zlib
from collections import Counter, deque
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass, replace
from dataclasses import field as default

import numpy as np

from cellvigil.errors import CellvigilError
from cellvigil.frames import Exposure
from cellvigil.messages import FrameReport, Unanalysed
from cellvigil.runtime.metrics import Metrics
from cellvigil.runtime.run import Origin, Run
from cellvigil.runtime.workers import LONGEST_STEP_S, Outcome, Workers, WorkersLostError

log = logging.getLogger(__name__)
LARGEST_BACKLOG_BYTES = 2**31
_ROOM_FRAMES, _ROOM_BYTES = 32, 2**29  # enough to choose fairly among; sources that can wait keep the rest
_ATTEMPTS = 2  # on its own, since a worker's death may be nobody's fault
_POISONED, _RETRY_EVERY = 3, 8  # after so many failures in a row, only every eighth frame of a field is tried


@dataclass(eq=False)
class Job:
    run: Run
    field: str
    work: Exposure | FrameReport | None  # a report needs only committing; None flushes the field
    patience_s: float = float("inf")
    origin: Origin = default(default_factory=Origin)
    attempts: int = 0
    is_suspect: bool = False  # it was in hand when a worker died, and goes alone next
    is_new: bool | None = None  # None until the journal has been asked
    ticket: int = default(default_factory=itertools.count().__next__)
    done: Future[None] = default(default_factory=Future)

    @property
    def received(self) -> float:
        return self.origin.arrived - (self.origin.waited_s or 0)

    @property
    def nbytes(self) -> int:
        return sum(plane.nbytes for plane in self.work.planes) if isinstance(self.work, Exposure) else 0

    def give_up(self, status: Unanalysed, reason: str) -> None:
        assert isinstance(self.work, Exposure)
        self.work = FrameReport(**self.work.stamp.header(), status=status, reason=reason)


class Scheduler:
    """Each field has a queue and at most one frame in flight.

    Frames are started and committed in the order of their arrival, so the alert rules see the same sequence with any
    number of workers. Only overload changes that: the fields that have had most frames skipped then go first.
    """

    def __init__(self, workers: Workers, metrics: Metrics) -> None:
        self._workers, self._metrics = workers, metrics
        self._changed = threading.Condition()
        self._arrived: deque[Job] = deque()
        self._finishing: dict[Run, Future[None]] = {}
        self._stopping = self._wake = False
        self.waiting = self._backlog_bytes = 0
        self.failure: BaseException | None = None
        self.work_s: deque[float] = deque(maxlen=20)  # of the latest frames
        # The thread's own:
        self._queues: dict[tuple[Run, str], deque[Job]] = {}  # none is empty, so that a step does not visit every field
        self._skips: Counter[tuple[Run, str]] = Counter()
        self._failures: Counter[tuple[Run, str]] = Counter()  # in a row
        self._waiting_since = 0.0  # for the first of those in flight
        self._flying: dict[tuple[Run, str], Future[Outcome]] = {}  # for the job at the head of that queue
        self._thread = threading.Thread(target=self._serve, name="cellvigil-scheduler", daemon=True)
        self._thread.start()

    @property
    def has_room(self) -> bool:
        return self.waiting < self._room and self._backlog_bytes < _ROOM_BYTES

    @property
    def _room(self) -> int:
        return max(_ROOM_FRAMES, 2 * self._workers.count)

    def submit(self, run: Run, work: Exposure | FrameReport, origin: Origin, patience_s: float | None) -> Future[None]:
        """The future is done once the frame is committed.

        A frame with `patience_s` is live: it never blocks the caller, and is skipped if it has to wait longer.
        Any other is never skipped, and blocks the caller while the workers have enough to do.
        """
        if isinstance(work, Exposure):
            origin = replace(origin, checksum=zlib.crc32(np.ascontiguousarray(work.planes[0]).data))
        field = work.stamp.field if isinstance(work, Exposure) else work.field
        job = Job(run, field, work, patience_s or float("inf"), origin)
        with self._changed:
            if patience_s is None:
                self._changed.wait_for(lambda: self.waiting < 2 * self._workers.count + 1 or self.failure)
            elif job.nbytes and self._backlog_bytes + job.nbytes > LARGEST_BACKLOG_BYTES:
                job.give_up("skipped", "overload: the frames that are waiting fill the memory set aside for them")
            self._accept(job)
        return job.done

    def finish(self, run: Run) -> Future[None]:
        """After the frames that are waiting, decide the run's open windows and close it."""
        with self._changed:
            self._rouse()
            return self._finishing.setdefault(run, Future())

    def close(self) -> None:
        """Finish the frames in hand."""
        with self._changed:
            self._stopping = self._wake = True
            self._changed.notify_all()
        self._thread.join()

    def _accept(self, job: Job) -> None:
        self._rouse()
        self._arrived.append(job)
        self.waiting, self._backlog_bytes = self.waiting + 1, self._backlog_bytes + job.nbytes

    def _rouse(self) -> None:
        if self.failure:
            raise self.failure
        self._wake = True
        self._changed.notify_all()

    def _on_landing(self, _: object) -> None:
        with self._changed:
            self._wake = True
            self._changed.notify_all()

    def _serve(self) -> None:
        try:
            while self._take_arrivals():
                while self._flying and (next(iter(self._flying.values())).done() or self._is_hanging()):
                    self._land(next(iter(self._flying)))
                for key in list(self._queues):
                    self._clear_the_way(key)
                while self._launch_next():
                    pass
                self._close_runs()
        except BaseException as error:  # such as a full disk: nothing more can be saved
            with self._changed:
                self.failure = error
                jobs = [*self._arrived, *(job for queue in self._queues.values() for job in queue)]
                for future in [*(job.done for job in jobs), *self._finishing.values()]:
                    future.set_exception(error)
                self._changed.notify_all()

    def _take_arrivals(self) -> bool:
        """Wait for something to do. False when it is time to stop."""
        with self._changed:
            if self._stopping and not self.waiting and not self._finishing:
                return False
            self._changed.wait_for(lambda: self._wake, timeout=0.1 if self.waiting else None)  # patience runs out
            self._wake = False
            while self._arrived:
                job = self._arrived.popleft()
                self._queues.setdefault((job.run, job.field), deque()).append(job)
        return True

    def _clear_the_way(self, key: tuple[Run, str]) -> None:
        """Deal with the jobs at the head of a queue that need no worker."""
        queue = self._queues[key]
        while queue and key not in self._flying and (work := queue[0].work) is not None:
            job = queue[0]
            if job.is_new is None:
                job.is_new = not self._is_known(job, work.stamp.frame if isinstance(work, Exposure) else work.frame)
            if not job.is_new:
                self._retire(key)
            elif isinstance(work, FrameReport):
                job.run.commit([work], job.field, origin=job.origin)
                self._skips[key] += work.status == "skipped"
                self._retire(key)
            elif time.monotonic() - job.received > job.patience_s:
                self._forget_pixels(job, "skipped", f"overload: waited longer than {job.patience_s:g} s")
            elif self._failures[key] >= _POISONED and work.stamp.frame % _RETRY_EVERY:
                self._forget_pixels(job, "rejected", "damaged: the analysis of this field keeps failing")
            else:
                return

    def _launch_next(self) -> bool:
        idle = [key for key in self._queues if key not in self._flying]
        if not idle:
            return False
        key = min(idle, key=lambda key: (-self._skips[key], self._queues[key][0].ticket))
        job, second_in_line = self._queues[key][0], (q[1] for k in self._flying if len(q := self._queues[k]) > 1)
        if not self._skips.total() and any(other.ticket < job.ticket for other in second_in_line):
            return False
        # One frame more than workers keeps them busy during a commit. A live frame waits here, where it can be skipped.
        if len(self._flying) >= self._workers.count + (job.patience_s == float("inf")):
            return False
        if self._flying and any(self._queues[other][0].is_suspect for other in (key, *self._flying)):
            return False
        if not self._flying:
            self._waiting_since = time.monotonic()
        assert not isinstance(job.work, FrameReport)
        self._metrics.stages.labels("queue").observe(time.monotonic() - job.received)
        self._flying[key] = self._workers.submit(job.run.follow_model(), job.run.journal.state(job.field), job.work)
        self._flying[key].add_done_callback(self._on_landing)
        return True

    def _is_known(self, job: Job, frame: int) -> bool:
        """A frame that is sent twice is ignored. Another picture under its number is a mix-up, and stops the run."""
        run = job.run
        if frame <= run.journal.last_frame(job.field):
            known = run.journal.checksum(job.field, frame)
            if None not in (known, job.origin.checksum) and known != job.origin.checksum:
                raise CellvigilError(f"{run.folder} holds the results of other images. Choose another --out.")
            return True
        if run.finished:
            raise CellvigilError(f"The run in {run.folder} is finished and takes no more frames. Choose another --out.")
        return False

    def _is_hanging(self) -> bool:
        return time.monotonic() - self._waiting_since > LONGEST_STEP_S

    def _land(self, key: tuple[Run, str]) -> None:
        job, future = self._queues[key][0], self._flying[key]
        self._waiting_since, is_overdue = time.monotonic(), not future.done()
        if is_overdue and not self._workers.end_hung():
            if self._stopping:
                raise WorkersLostError("The frames in hand found no worker. The same command resumes the run.")
            return
        del self._flying[key]
        if is_overdue:
            self._start_over(key, TimeoutError("a worker hung"))
        elif isinstance(error := future.exception(), WorkersLostError):
            raise error
        elif isinstance(error, BrokenExecutor):
            self._start_over(key, error)
        elif error:
            self._fail(key, error)
        else:
            outcome, began = future.result(), time.monotonic()
            interval_s = job.work.interval_s if isinstance(job.work, Exposure) else 0.0
            if outcome.picture and isinstance(job.work, Exposure):
                job.run.keep(job.field, job.work.stamp.frame, outcome.picture)
            job.run.commit(outcome.messages, job.field, outcome.state, job.origin, interval_s)
            ended = time.monotonic()
            self._metrics.observe(outcome.seconds | {"commit": ended - began, "total": ended - job.received})
            self.work_s.append(sum(outcome.seconds.values()) + ended - began)
            del self._failures[key]
            self._retire(key)

    def _start_over(self, key: tuple[Run, str], error: BaseException) -> None:
        """All the workers are gone. Which frame is to blame shows when each is done alone."""
        job = self._queues[key][0]
        job.attempts += not self._flying
        for other in (key, *self._flying):
            self._queues[other][0].is_suspect = True
        self._flying.clear()
        if job.attempts < _ATTEMPTS:
            log.warning("A worker has died or hung. Its frame goes to a new one.")
        else:
            self._fail(key, error)

    def _fail(self, key: tuple[Run, str], error: BaseException) -> None:
        job = self._queues[key][0]
        self._failures[key] += 1
        if job.work is None:
            log.error("The last frames of %s cannot be decided, and stay out of the tables", job.field, exc_info=error)
            job.run.abandon(job.field)
            self._retire(key)
        else:
            log.error("The analysis of a frame of %s failed", job.field, exc_info=error)
            self._forget_pixels(job, "rejected", f"damaged: its analysis failed ({type(error).__name__})")

    def _forget_pixels(self, job: Job, status: Unanalysed, reason: str) -> None:
        with self._changed:
            self._backlog_bytes -= job.nbytes
            job.give_up(status, reason)

    def _retire(self, key: tuple[Run, str]) -> None:
        job = self._queues[key].popleft()
        if not self._queues[key]:
            del self._queues[key]
        with self._changed:
            self.waiting, self._backlog_bytes = self.waiting - 1, self._backlog_bytes - job.nbytes
            self._changed.notify_all()
        job.done.set_result(None)

    def _close_runs(self) -> None:
        with self._changed:
            busy = {job.run for job in self._arrived} | {run for run, _ in self._queues}
            ready = [run for run in self._finishing if run not in busy]
        for run in ready:
            if fields := run.journal.open_fields():
                with self._changed:
                    for name in fields[: self._room]:
                        self._accept(Job(run, name, None))
                continue
            if not run.finished:
                run.finish()
            self._skips = Counter({key: count for key, count in self._skips.items() if key[0] is not run})
            with self._changed:
                done = self._finishing.pop(run)
            done.set_result(None)
