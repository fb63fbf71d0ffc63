"""Listens to a pymmcore-plus core without ever holding up its acquisition."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from useq import MDAEvent, MDASequence

from cellvigil.arrays import Image
from cellvigil.frames import new_run_id
from cellvigil.sources.assembly import Assembler, Plane
from cellvigil.sources.parcels import Parcel

if TYPE_CHECKING:
    from pymmcore_plus import CMMCorePlus

log = logging.getLogger(__name__)


class EngineListener:
    """The engine's callbacks run on the acquisition thread, where an exception aborts the run and a delay shifts it.

    So they only enqueue. A thread of this listener's own does the rest, and calls `deliver` and `keep`.
    The engine holds its callbacks weakly: whoever makes a listener must hold on to it.
    """

    def __init__(
        self, core: "CMMCorePlus", deliver: Callable[[Parcel], object], keep: Callable[[Plane], object] | None = None
    ) -> None:
        self._deliver, self._keep = deliver, keep
        self._work: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._summary: Mapping[str, Any] = {}
        self._run: tuple[str, Assembler] | None = None
        self._thread = threading.Thread(target=self._serve, name="cellvigil-listener", daemon=True)
        self._thread.start()
        events = core.mda.events
        self._connections: list[tuple[Any, Callable[..., None]]] = []
        self._connect(events.sequenceStarted, self._on_start)
        self._connect(events.frameReady, self._on_plane)
        self._connect(events.sequenceFinished, self._on_finish)

    def drain(self, timeout_s: float | None = None) -> bool:
        """Wait until all that the engine has sent so far is delivered."""
        reached = threading.Event()
        self._work.put(reached.set)
        return reached.wait(timeout_s)

    def close(self) -> None:
        for signal, callback in self._connections:
            signal.disconnect(callback)
        self._work.put(None)
        self._thread.join()

    def _connect(self, signal: Any, callback: Callable[..., None]) -> None:
        signal.connect(callback)
        self._connections.append((signal, callback))

    def _on_start(self, _: MDASequence, summary: Mapping[str, Any]) -> None:
        self._work.put(partial(self._start, summary))

    def _on_plane(self, image: Image, event: MDAEvent, meta: Mapping[str, Any]) -> None:
        # All listeners share the array, and another may draw on it.
        plane = Plane(image.copy(), event, meta, time.time())
        if self._keep:
            self._work.put(partial(self._keep, plane))
        self._work.put(partial(self._add, plane))

    def _on_finish(self, _: MDASequence) -> None:
        self._work.put(self._finish)

    def _serve(self) -> None:
        for task in iter(self._work.get, None):
            try:
                task()
            except Exception:
                log.exception("An image from the microscope could not be passed on")

    def _start(self, summary: Mapping[str, Any]) -> None:
        self._finish()
        self._summary = summary

    def _add(self, plane: Plane) -> None:
        # A run opens at its first plane, so that a listener can join an acquisition that is under way.
        run, assembler = self._run = self._run or (new_run_id(), Assembler(plane.event.sequence, self._summary))
        for frame in assembler.add(plane):
            self._pass_on(Parcel(run, frame))

    def _pass_on(self, parcel: Parcel) -> None:
        self._deliver(parcel)

    def _finish(self) -> None:
        if self._run:
            (run, assembler), self._run = self._run, None
            for frame in [*assembler.finish(), None]:
                self._pass_on(Parcel(run, frame))
