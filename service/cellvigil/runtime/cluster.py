"""Analyses on the workers of a Dask cluster. Each task carries all that it needs, so any worker can take it.

That includes the model: were it shared data, Dask would queue the tasks on the few workers that already hold it.
"""

import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from importlib import metadata
from typing import Any, TypeVar
from urllib.parse import urlsplit

from cellvigil.errors import CellvigilError
from cellvigil.frames import Exposure
from cellvigil.runtime.sockets import is_loopback
from cellvigil.runtime.workers import LONGEST_STEP_S, Outcome, WorkersLostError, run_step, warm_up

log = logging.getLogger(__name__)
T = TypeVar("T")
CONNECT_S = 10.0  # at the start, and again after a break in the connection
_CENSUS_S = 2.0
_VERSION = metadata.version("cellvigil")


class Cluster:
    """Dask gives a dead worker's tasks to another. `most` limits the frames that are in hand at once."""

    def __init__(self, address: str, method: bytes, most: int) -> None:
        if not (address.startswith("tls://") or is_loopback(urlsplit(address).hostname or "")):
            cause = f"The Dask scheduler at {address} runs any code that it is sent, and its replies are trusted here"
            raise CellvigilError(f"{cause}. Give it certificates and a tls:// address, or tunnel it to 127.0.0.1.")
        try:
            import dask
            import distributed
        except ImportError as error:
            raise CellvigilError('--cluster needs Dask. Install it with: pip install ".[cluster]"') from error
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"})  # a task is an image and a state
        try:
            client = distributed.Client(  # type: ignore[no-untyped-call]
                address, timeout=CONNECT_S, set_as_default=False, direct_to_workers=False
            )
        except (OSError, RuntimeError, TypeError) as error:
            remedy = "Check --cluster, and for tls:// the certificates in Dask's configuration."
            raise CellvigilError(f"Cannot join the Dask scheduler at {address} ({error}). {remedy}") from error
        self._client: Any = client
        self._address, self._method, self._most = address, method, most
        self._killed = distributed.KilledWorker
        self._closing, self.count = threading.Event(), 1
        self._count_threads()
        threading.Thread(target=self._keep_counting, name="cellvigil-cluster", daemon=True).start()

    def wait_until_ready(self) -> None:
        log.info("Waiting for the workers of %s.", self._address)
        for ready in [self._submit(warm_up, self._method) for _ in range(self.count)]:
            ready.result()

    def submit(self, method: bytes, saved: bytes | None, exposure: Exposure | None) -> Future[Outcome]:
        return self._submit(run_step, method, saved, exposure)

    def end_hung(self) -> bool:
        """A task that hangs ends its own worker. So this one is waiting for a worker, which is no fault of its own."""
        log.warning("No worker of %s has answered for %.0f s. Waiting for one.", self._address, LONGEST_STEP_S)
        return False

    def close(self, abruptly: bool = False) -> None:
        self._closing.set()
        self._client.close()

    def _submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        """A thread waits for each task. The futures of Dask's own executor never end if fetching a result fails."""
        outcome: Future[T] = Future()

        def attend() -> None:
            task = None
            try:
                task = self._client.submit(_guarded, _VERSION, LONGEST_STEP_S, function, *arguments, pure=False)
                outcome.set_result(task.result())
            except BaseException as error:  # a cancellation is no Exception
                outcome.set_exception(self._explain(error, has_run=task is not None and task.status == "error"))
            if task is not None:
                task.release()  # or the cluster would hold it until the garbage is collected

        threading.Thread(target=attend, name="cellvigil-task", daemon=True).start()
        return outcome

    def _explain(self, error: BaseException, has_run: bool) -> BaseException:
        if isinstance(error, self._killed):
            return BrokenExecutor(str(error))
        if isinstance(error, ImportError):
            cause = f"The cluster cannot run this cellvigil ({error}). Install {_VERSION} on all its machines"
        elif not has_run:
            cause = f"The Dask scheduler at {self._address} is gone ({type(error).__name__}). Start it again"
        else:
            return error
        return WorkersLostError(f"{cause}. The same command then resumes the run.")

    def _count_threads(self) -> None:
        with suppress(Exception):  # the tasks tell of a scheduler that is gone
            self.count = min(max(1, sum(self._client.nthreads().values())), self._most)

    def _keep_counting(self) -> None:
        while not self._closing.wait(_CENSUS_S):
            self._count_threads()


def _guarded(version: str, longest_s: float, function: Callable[..., T], *arguments: object) -> T:
    """Runs on a worker. A thread cannot be stopped, so one that hangs takes its process along for Dask to replace."""
    if version != _VERSION:
        raise ImportError(f"a worker has {_VERSION}")
    watchdog = threading.Timer(longest_s, os._exit, [1])
    watchdog.start()
    try:
        return function(*arguments)
    finally:
        watchdog.cancel()
