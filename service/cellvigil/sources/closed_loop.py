"""Lets results steer the microscope: extra images in the time that the plan leaves free, or a pause."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pymmcore_plus.mda.events import MDASignaler
from useq import MDAEvent

from cellvigil.arrays import Image
from cellvigil.errors import CellvigilError
from cellvigil.frames import middle_plane
from cellvigil.messages import Alert, Located, Message
from cellvigil.protocol import LONGEST_MARK
from cellvigil.sources.archive import Archive
from cellvigil.sources.assembly import Plane
from cellvigil.sources.engine import EngineListener
from cellvigil.sources.extras import Preset, View, take_extra
from cellvigil.sources.parcels import Parcel
from cellvigil.sources.reactions import Reaction, Reactions

if TYPE_CHECKING:
    from pymmcore_plus import CMMCorePlus

log = logging.getLogger(__name__)
PREFIX = "closed loop: "  # of its marks
_NAP_S = 0.5  # the engine sleeps this long after asking its listeners, and overlooks a pause that comes meanwhile
_BUDGET_S = 3600.0


@dataclass(eq=False)
class _Burst:
    """The extra images of one field for one reaction. A further trigger prolongs it."""

    reaction: Reaction
    field: str
    view: View
    cause: str
    wanted: int
    idle_frames: int = 0  # regular ones, since it last got an image
    saved: int = 0
    # The acquisition thread's:
    taken: int = 0
    due_at: float = 0.0  # monotonic


class ClosedLoop(EngineListener):
    """The acquisition's thread takes the images. The listener's own decides, saves and reports."""

    def __init__(
        self,
        core: "CMMCorePlus",
        deliver: Callable[[Parcel], object],
        keep: Callable[[Plane], object] | None,
        reactions: Reactions,
        folder_of: Callable[[str], Path],
    ) -> None:
        """`folder_of` gives the folder for a run's extra images."""
        check_core(core, reactions)
        self._core, self._reactions, self._folder_of = core, reactions, folder_of
        self._views: dict[str, dict[str, dict[int, View]]] = defaultdict(dict)  # by field, channel and z
        self._newest: dict[str, int] = {}  # each field's frame
        self._bursts: dict[tuple[str, Reaction], _Burst] = {}
        self._light: dict[str, list[tuple[float, float]]] = defaultdict(list)  # by field: monotonic time, ms
        self._in_the_dark: set[str] = set()  # fields of which it has been said that their budget is spent
        self._last_preset: Preset | None = None
        self._event_began = self._slowest_s = 0.0
        self._is_pausing = self._has_paused = False
        super().__init__(core, deliver, keep)
        self._connect(core.mda.events.eventStarted, self._on_event)
        self._connect(core.mda.events.awaitingEvent, self._on_idle)
        self._connect(core.mda.events.sequencePauseToggled, self._on_pause)

    def hear(self, message: Message) -> None:
        for reaction in self._reactions.react:
            if reaction.answers(message):
                self._work.put(partial(self._react, reaction, message))

    def _on_event(self, _: MDAEvent) -> None:
        self._event_began = time.monotonic()
        if self._is_pausing:  # it was overlooked; one that is asked for during an event never is
            self._core.mda.set_paused(True)

    def _on_plane(self, image: Image, event: MDAEvent, meta: Mapping[str, Any]) -> None:
        if self._event_began:  # a hardware sequence has many planes to one event
            self._slowest_s, self._event_began = max(self._slowest_s, time.monotonic() - self._event_began), 0.0
        self._last_preset = _preset(event) or self._last_preset
        super()._on_plane(image, event, meta)

    def _on_idle(self, upcoming: MDAEvent, remaining_s: float) -> None:
        free_until, runner = time.monotonic() + remaining_s - _NAP_S, self._core.mda
        for burst in sorted(self._bursts.copy().values(), key=lambda burst: burst.due_at):
            now = time.monotonic()
            has_time = now + 2 * self._slowest_s + burst.view.exposure_ms / 1000 < free_until  # there and back
            is_due = burst.taken < burst.wanted and now >= burst.due_at
            if has_time and is_due and runner.is_running() and not runner.is_paused():
                self._expose(burst, upcoming, now)

    def _expose(self, burst: _Burst, upcoming: MDAEvent, now: float) -> None:
        try:
            if not self._can_afford(burst.field, burst.view):
                raise CellvigilError("its light budget is spent")
            recent = [(at, ms) for at, ms in self._light[burst.field] if at > now - _BUDGET_S]
            self._light[burst.field] = [*recent, (now, burst.view.exposure_ms)]
            plane = take_extra(self._core, burst.view, self._last_preset, upcoming)
        except Exception as error:  # raised here, it would abort the acquisition
            burst.due_at = float("inf")
            self._work.put(partial(self._end, burst, str(error)))
        else:
            burst.taken, burst.due_at = burst.taken + 1, now + burst.reaction.every
            self._slowest_s = max(self._slowest_s, (time.monotonic() - now - burst.view.exposure_ms / 1000) / 2)
            self._work.put(partial(self._save, burst, plane))

    def _can_afford(self, field: str, view: View) -> bool:
        spent_ms = sum(ms for at, ms in self._light.get(field, []) if at > time.monotonic() - _BUDGET_S)
        return spent_ms + view.exposure_ms <= self._reactions.light_budget_ms

    def _on_pause(self, is_paused: bool) -> None:
        if not is_paused and self._has_paused:
            self._has_paused = False
            self._work.put(partial(self._mark, "the run is resumed."))

    def _add(self, plane: Plane) -> None:
        view = View(plane.event, _preset(plane.event), plane.meta.get("exposure_ms") or plane.event.exposure or 0)
        self._views[plane.field].setdefault(plane.channel, {})[plane.layer[1] or 0] = view
        super()._add(plane)

    def _pass_on(self, parcel: Parcel) -> None:
        if parcel.frame:
            stamp = parcel.frame.stamp
            self._newest[stamp.field] = stamp.frame
            for burst in [burst for burst in self._bursts.values() if burst.field == stamp.field]:
                burst.idle_frames += 1
                if burst.idle_frames > 1 and burst.due_at < time.monotonic():
                    self._end(burst, "the plan leaves no time for them")
        super()._pass_on(parcel)

    def _finish(self) -> None:
        for burst in list(self._bursts.values()):
            self._end(burst, "the acquisition has ended")
        if self._is_pausing:
            self._mark("the run was not paused: it has ended.")
        super()._finish()
        self._is_pausing = self._has_paused = False
        for memory in (self._views, self._newest, self._light, self._in_the_dark):
            memory.clear()

    def _react(self, reaction: Reaction, message: Message) -> None:
        if not self._run or message.run != self._run[0]:
            return
        assert isinstance(message, Alert | Located)
        field = message.scope if isinstance(message, Alert) else message.field
        if isinstance(message, Located) and message.decided_frame < self._newest.get(field, 0) - 1:
            return  # the analysis is catching up, and the moment has passed
        cause = f"{reaction.on} in {field} at frame {message.frame}"
        if reaction.pause:
            if not (self._is_pausing or self._core.mda.is_paused()):
                self._is_pausing = True
                threading.Thread(target=self._pause, args=(cause,), name="cellvigil-pause", daemon=True).start()
        elif burst := self._bursts.get((field, reaction)):
            burst.wanted = burst.taken + reaction.images
        elif field in self._views:
            stacks = self._views[field]
            like = middle_plane(stacks.get(reaction.channel or "") or next(iter(stacks.values())))
            preset = (reaction.group, reaction.channel) if reaction.channel else like.preset
            view = View(like.event, preset, reaction.exposure_ms or like.exposure_ms)
            if self._can_afford(field, view):
                self._in_the_dark.discard(field)
                self._bursts[field, reaction] = _Burst(reaction, field, view, cause, reaction.images)
            elif field not in self._in_the_dark:
                self._in_the_dark.add(field)
                self._mark(f"no extra images for {cause}: its light budget is spent.")

    def _pause(self, cause: str) -> None:
        """A pause counts once it has outlasted a nap of the engine."""
        runner, held_since = self._core.mda, time.monotonic()
        while self._is_pausing and runner.is_running():
            if not runner.is_paused():
                runner.set_paused(True)
                held_since = time.monotonic()
            elif time.monotonic() - held_since > 1.5 * _NAP_S:
                self._is_pausing, self._has_paused = False, True
                self._work.put(partial(self._mark, f"the run is paused for {cause}."))
            time.sleep(0.02)

    def _save(self, burst: _Burst, plane: Plane) -> None:
        assert self._run
        try:
            Archive(self._folder_of(self._run[0])).save_extra(plane, burst.cause)
        except OSError as error:
            self._end(burst, f"they cannot be saved ({error.strerror})")
            return
        burst.saved, burst.idle_frames = burst.saved + 1, 0
        if burst.saved >= burst.wanted:
            self._end(burst, "")

    def _end(self, burst: _Burst, obstacle: str) -> None:
        if self._bursts.get(key := (burst.field, burst.reaction)) is burst:
            del self._bursts[key]
            outcome = f"{burst.saved} of {burst.wanted} extra images saved for {burst.cause}"
            self._mark(f"{outcome}: {obstacle}." if obstacle else f"{outcome}.")

    def _mark(self, text: str) -> None:
        if self._run:
            self._deliver(Parcel(self._run[0], None, (PREFIX + " ".join(text.split()))[:LONGEST_MARK]))


def check_core(core: "CMMCorePlus", reactions: Reactions) -> None:
    if not isinstance(core.mda.events, MDASignaler):
        cause = "The closed loop must run on the acquisition's thread, and this core's Qt signals leave that"
        raise CellvigilError(f"{cause}. Use a script without Qt, or `cellvigil acquire`.")
    for reaction in reactions.react:
        if reaction.channel and not core.isConfigDefined(reaction.group, reaction.channel):
            cause = f"The microscope has no preset {reaction.channel!r} in the group {reaction.group!r}"
            raise CellvigilError(f"{cause}. Correct the closed loop's channel or group.")


def _preset(event: MDAEvent) -> Preset | None:
    return (event.channel.group, event.channel.config) if event.channel else None
