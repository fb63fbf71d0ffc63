"""The processes that analyse. They hold the model, and nothing of any field."""

import contextlib
import os
import signal
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol

import loky
import psutil

from cellvigil.codec import pack, unpack
from cellvigil.errors import CellvigilError
from cellvigil.frames import Exposure, Picture
from cellvigil.messages import FrameReport, Message
from cellvigil.model import Method

if TYPE_CHECKING:
    from cellvigil.analysis.pipeline import Pipeline

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
# glibc would hand each frame's large arrays back to the system, and fault them in again for the next.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
LONGEST_STEP_S = 120.0  # a worker that takes longer hangs; the largest image takes a tenth of this
_first_method = b""  # in a worker: the one that it was started with, which need not come with every frame


class WorkersLostError(CellvigilError):
    """No frame can be analysed any more, through no fault of its own."""


@dataclass(frozen=True)
class Outcome:
    state: bytes
    messages: list[Message]
    seconds: dict[str, float]  # by stage
    picture: Picture | None


def step(analysis: "Pipeline", saved: bytes | None, exposure: Exposure | None) -> Outcome:
    """(state, input) -> (state, results). No exposure stands for the end of the source."""
    from cellvigil.analysis.state import FieldState

    seconds, last = dict[str, float](), time.perf_counter()

    def lap(stage: str) -> None:
        nonlocal last
        seconds[stage] = seconds.get(stage, 0) - last + (last := time.perf_counter())

    if saved is not None:
        state = unpack(saved, FieldState)
    else:
        assert exposure is not None
        state = analysis.start(exposure.interval_s)
    lap("state")
    messages = analysis.step(state, exposure, lap) if exposure else analysis.flush(state)
    lap("flush" if exposure is None else "state")
    saved = pack(state)
    lap("state")
    is_analysed = any(isinstance(m, FrameReport) and m.status == "analysed" for m in messages)
    picture = state.picture() if is_analysed else None
    lap("picture")
    return Outcome(saved, messages, seconds, picture)


class Workers(Protocol):
    """Local processes, or a cluster."""

    count: int  # of the frames that can be analysed at once

    def wait_until_ready(self) -> None:
        """Kernels are compiled, or loaded from the cache, before the first frame has to wait for them."""

    def submit(self, method: bytes, saved: bytes | None, exposure: Exposure | None) -> Future[Outcome]:
        """`method` is packed. The future raises `BrokenExecutor` if the worker died."""

    def end_hung(self) -> bool:
        """A step is overdue. True if the workers were ended for it, so that no future is to be waited for."""

    def close(self, abruptly: bool = False) -> None: ...


class LocalWorkers:
    """loky starts fresh interpreters without running the caller's script again, so that needs no `__main__` guard."""

    def __init__(self, method: bytes, count: int) -> None:
        self.count, self._method = count, method
        self._pool = self._new_pool()

    def wait_until_ready(self) -> None:
        for ready in [self._pool.submit(warm_up, self._method) for _ in range(self.count)]:
            ready.result()

    def submit(self, method: bytes, saved: bytes | None, exposure: Exposure | None) -> Future[Outcome]:
        task = (_run_first_method,) if method == self._method else (run_step, method)
        try:
            future: Future[Outcome] = self._pool.submit(*task, saved, exposure)
        except loky.BrokenProcessPool:  # a worker was killed
            self._pool = self._new_pool()
            future = self._pool.submit(*task, saved, exposure)
        return future

    def end_hung(self) -> bool:
        self._pool.shutdown(kill_workers=True)
        self._pool = self._new_pool()
        return True

    def close(self, abruptly: bool = False) -> None:
        self._pool.shutdown(kill_workers=abruptly)

    def _new_pool(self) -> loky.ProcessPoolExecutor:
        arguments = self._method, os.getpid()
        return loky.ProcessPoolExecutor(
            self.count, initializer=_begin, initargs=arguments, env=_ONE_THREAD | _KEEP_MEMORY
        )


def _begin(method: bytes, daemon_pid: int) -> None:
    global _first_method
    _first_method = method
    # Ctrl-C and service managers signal the whole group. The daemon decides when its workers stop.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with, args=(daemon_pid,), daemon=True).start()
    with contextlib.suppress(psutil.AccessDenied):  # the acquisition comes first
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 5))
    with contextlib.suppress(CellvigilError):  # the first task raises it again, where the daemon can read it
        warm_up(method)


def _die_with(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        daemon = psutil.Process(pid)
        while daemon.is_running() and daemon.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)


@lru_cache(4)
def _analysis(method: bytes) -> "Pipeline":
    from cellvigil.analysis.profiles import prepare

    return prepare(unpack(method, Method))


def warm_up(method: bytes) -> None:
    _analysis(method)


def run_step(method: bytes, saved: bytes | None, exposure: Exposure | None) -> Outcome:
    return step(_analysis(method), saved, exposure)


def _run_first_method(saved: bytes | None, exposure: Exposure | None) -> Outcome:
    return run_step(_first_method, saved, exposure)
