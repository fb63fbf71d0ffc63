"""Gathers the images that a layout lists into frames, and waits for those that are still being written."""

import bisect
import logging
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count, islice
from operator import attrgetter

from cellvigil.errors import CellvigilError
from cellvigil.frames import middle_plane
from cellvigil.sources.layouts.base import ALL_CHANNELS, Entry, Layout, Moment, Place, Shot, check_fields, natural

log = logging.getLogger(__name__)
LAST_TIME_POINT = 10**8
# Seconds that are given to:
_PLANNED_PLANES_S = 15.0  # the rest of a frame, where Studio has gone on to another position
_UNPLANNED_PLANES_S = 60.0  # the same elsewhere; half an interval if that is longer
_STRAGGLER_S = 1.0  # a file that was written first, and is listed last
_COPYING_S = 10.0  # files that arrive out of order, or are written side by side
_UNREADABLE_S = 600.0  # a file that cannot be opened, or a closed one that may still be on its way


@dataclass
class Gathered:
    """One position at one time."""

    place: Place
    moment: Moment
    listed_at: float  # when its last plane was; monotonic seconds
    scan: int
    entries: dict[tuple[str, int], Entry] = field(default_factory=dict)  # by channel and z
    number: int = 0  # its time point in the acquisition
    shot: Shot | None = None
    fault: Exception | None = None  # why a channel, or all, cannot be read
    tried_in: int = -1  # the scan
    ready_at: float = 0.0  # when it was last seen not to be

    def read(self) -> "Gathered":
        """A copy with the pixels. Of a z-stack only the middle plane is read."""
        stacks: dict[str, dict[int, Entry]] = defaultdict(dict)
        for (channel, z), entry in self.entries.items():
            stacks[channel][z] = entry
        shots, fault = [], None
        for stack in stacks.values():
            try:
                shots.append(middle_plane(stack).read())
            except CellvigilError:
                raise
            except Exception as error:  # each codec has its own; one bad file must not end the movie
                fault = error.with_traceback(None)
        channels = {name: image for shot in shots for name, image in shot.channels.items()}
        return replace(self, shot=replace(shots[0], channels=channels) if shots else None, fault=fault)

    @property
    def is_out_of_reach(self) -> bool:
        """Whether the system, rather than the file's content, is at fault."""
        return isinstance(self.fault, OSError) and self.fault.errno is not None

    @property
    def ends_in_zeros(self) -> bool:
        """As a file does that was given its full size before its pixels."""
        return self.shot is not None and any(not image[-1:].any() for image in self.shot.channels.values())


@dataclass
class _Lane:
    """The frames of one position."""

    order: tuple[float, int]
    waiting: list[Gathered] = field(default_factory=list)
    taken: deque[Gathered] = field(default_factory=lambda: deque(maxlen=2))  # the last ones, without pixels
    held_until: float = 0.0
    ends_in_zeros: bool = False

    @property
    def next_number(self) -> int:
        moment = self.waiting[0].moment
        return moment if isinstance(moment, int) else self.taken[-1].number + 1 if self.taken else 0

    @property
    def turn(self) -> tuple[int, tuple[float, int]]:
        return self.next_number, self.order

    def pop(self) -> Gathered:
        self.waiting[0].number = self.next_number
        self.taken.append(self.waiting.pop(0))
        return self.taken[-1]


class Gathering:
    """Gives each frame once, time point by time point. If the files are `finished`, nothing is waited for."""

    def __init__(self, layout: Layout, finished: bool, interval_s: float | None = None) -> None:
        self.layout, self.finished = layout, finished
        self.interval_s, self.waiting, self.last_listed_at = interval_s and float(interval_s), 0, 0.0
        self._lanes: dict[Place, _Lane] = {}
        self._line: list[_Lane] | None = None  # those with frames waiting, by their turn; None until sorted anew
        self._layers: dict[tuple[str, int], None] = {}  # all that have been seen, in order
        self._scans, self._scan = count(), -1
        self._has_taken = False

    @property
    def places(self) -> list[Place]:
        return sorted(self._lanes, key=lambda place: self._lanes[place].order)

    @property
    def channel_names(self) -> tuple[str, ...]:
        seen = [channel for channel, _ in self._layers if channel != ALL_CHANNELS]
        return tuple(dict.fromkeys([*(() if self.finished else self.layout.plan.channels), *seen]))

    @property
    def has_met_its_plan(self) -> bool:
        plan = self.layout.plan
        done = sum(bool(lane.taken) and lane.taken[-1].number >= plan.times - 1 for lane in self._lanes.values())
        return bool(plan.times) and done >= (1 if self.layout.is_closed else max(plan.positions, len(self._lanes), 1))

    def scan(self, now: float) -> None:
        """Raises OSError if the files are out of reach; this gathering is then of no more use."""
        self._scan = next(self._scans)
        for entry in self.layout.scan(now):
            self.last_listed_at = now
            self._add(entry, now)
        check_fields(self.layout.plan.positions, self.layout.path)
        self.interval_s = self.interval_s or self.layout.plan.interval_s
        if not self.interval_s and self.last_listed_at + _COPYING_S >= now:
            self.interval_s = self._measure_interval()

    def take(self, now: float = 0.0) -> Gathered | None:
        """The next frame, with its pixels; None if none is ready."""
        if self._line is None:
            self._line = sorted((lane for lane in self._lanes.values() if lane.waiting), key=attrgetter("turn"))
        for at, lane in enumerate(self._line):
            # A scan takes time, and may have passed one file just before it was written. The next scan has it.
            if lane.waiting[0].scan == self._scan and not self.finished:
                return None
            if gathered := self._read_if_ready(lane, now):
                self.waiting, self._has_taken, lane.ends_in_zeros = self.waiting - 1, True, gathered.ends_in_zeros
                gathered.number = self._line.pop(at).pop().number
                if lane.waiting:
                    bisect.insort(self._line, lane, key=attrgetter("turn"))
                return gathered
            lane.waiting[0].ready_at = now
        return None

    def is_whole(self, place: Place, now: float) -> bool:
        """Whether the position's next frame has been written."""
        lane = self._lanes[place]
        return bool(lane.waiting) and self._has_all_planes(lane, now) and not lane.waiting[0].read().fault

    def first_of(self, place: Place) -> list[Gathered]:
        """The next two frames, which stay where they are."""
        return self._lanes[place].waiting[:2]

    def last_of(self, place: Place) -> list[Gathered]:
        """The last two frames, whether or not they have been taken."""
        lane = self._lanes[place]
        return [*lane.taken, *lane.waiting[-2:]][-2:]

    def began_at(self) -> float | None:
        """The Unix time at which the acquisition's clock stood at zero, if its next frames tell."""
        shots = (gathered.read().shot for place in self.places[:1] for gathered in self.first_of(place))
        return next((shot.acquired_at - (shot.time_s or 0) for shot in shots if shot and shot.acquired_at), None)

    def all_waiting(self) -> Iterator[Gathered]:
        return (gathered for place in self.places for gathered in self._lanes[place].waiting)

    def pass_over(self, place: Place, moment: Moment, number: int) -> tuple[int, Gathered | None]:
        """Go on after the frame that had this moment and number. Returns how many there were, and that frame."""
        lane, passed = self._lane(place), 0
        while lane.waiting and _order(lane.waiting[0].moment) <= _order(moment):
            lane.pop()
            passed += 1
        is_there = bool(lane.taken) and lane.taken[-1].moment == moment
        if not is_there:
            lane.taken.append(Gathered(place, moment, 0.0, 0))
        self.waiting, self._has_taken, lane.taken[-1].number = self.waiting - passed, True, number
        return passed, lane.taken[-1] if is_there else None

    def _lane(self, place: Place) -> _Lane:
        """For a caller that changes it."""
        self._line = None
        if place not in self._lanes:
            check_fields(len(self._lanes) + 1, self.layout.path)
            self._lanes[place] = _Lane((place if isinstance(place, int) else float("inf"), len(self._lanes)))
        return self._lanes[place]

    def _add(self, entry: Entry, now: float) -> None:
        if any(isinstance(index, int) and not 0 <= index < LAST_TIME_POINT for index in entry[:2]):
            return  # a damaged index
        lane, key = self._lane(entry.place), _order(entry.moment)
        self._layers[entry.channel, entry.z] = None
        if lane.taken and key <= _order(lane.taken[-1].moment):
            text = "Image %s of %s came after its turn and is left out. To have it in, run `analyze` with a new --out."
            log.warning(text, entry.moment, self.layout.path)
            return
        at = len(lane.waiting)
        if at and key <= _order(lane.waiting[-1].moment):
            at = bisect.bisect_left(lane.waiting, key, key=lambda gathered: _order(gathered.moment))
            if lane.waiting[at].moment != entry.moment and lane.waiting[at].scan < self._scan:
                lane.held_until = now + _COPYING_S
        if at == len(lane.waiting) or lane.waiting[at].moment != entry.moment:
            lane.waiting.insert(at, Gathered(entry.place, entry.moment, now, self._scan))
            self.waiting += 1
            if isinstance(entry.moment, str) and not lane.taken and len(lane.waiting) == 1:
                lane.held_until = now + _STRAGGLER_S
        gathered = lane.waiting[at]
        gathered.entries[entry.channel, entry.z], gathered.scan = entry, self._scan
        gathered.listed_at = gathered.ready_at = now

    def _read_if_ready(self, lane: _Lane, now: float) -> Gathered | None:
        first = lane.waiting[0]
        if self.finished:
            gathered = first.read()
            is_missing = isinstance(gathered.fault, FileNotFoundError) and self.layout.path.exists()
            if gathered.fault and gathered.is_out_of_reach and not is_missing:
                raise gathered.fault
            return gathered
        if now < lane.held_until or first.tried_in == self._scan or not self._has_all_planes(lane, now):
            return None
        first.tried_in, gathered = self._scan, first.read()
        shot, is_ended = gathered.shot, self.layout.is_closed
        has_clock = shot and shot.time_s is not None and not shot.interval_s
        if has_clock and not self.interval_s and not self._has_taken and not is_ended and len(lane.waiting) < 2:
            return None  # the second time point will tell the interval
        is_padded = gathered.ends_in_zeros and not (lane.ends_in_zeros or self.layout.marks_whole_planes)
        if not (gathered.fault or is_padded):
            return gathered
        waited_s = now - first.listed_at
        if waited_s < (_UNREADABLE_S if gathered.is_out_of_reach else _COPYING_S):
            return None
        is_overtaken = any(not later.read().fault for later in lane.waiting[1:3] + lane.waiting[3:][-1:])
        return gathered if is_overtaken or (is_ended and waited_s > _UNREADABLE_S * bool(gathered.fault)) else None

    def _has_all_planes(self, lane: _Lane, now: float) -> bool:
        """A channel may be left out at some times, or lost by the camera."""
        first, planned = lane.waiting[0], self.layout.plan.planes
        if len(first.entries) >= max(planned, len(self._layers)) and (planned or self._has_taken):
            return True
        if self.layout.is_closed or len(lane.waiting) > 1:
            return now - first.listed_at > _STRAGGLER_S
        has_moved_on = planned and self.last_listed_at > first.listed_at
        patience_s = _PLANNED_PLANES_S if has_moved_on else max(_UNPLANNED_PLANES_S, (self.interval_s or 0) / 2)
        return now - first.listed_at > patience_s

    def _measure_interval(self) -> float | None:
        """From the first two time points, to two digits."""
        for lane in islice((lane for lane in self._lanes.values() if len(lane.waiting) > 1 and not lane.taken), 1):
            first, second = (gathered.read() for gathered in lane.waiting[:2])
            if first.shot and second.shot and first.shot.time_s is not None and second.shot.time_s is not None:
                steps = (
                    second.moment - first.moment
                    if isinstance(first.moment, int) and isinstance(second.moment, int)
                    else 1
                )
                return float(f"{max(second.shot.time_s - first.shot.time_s, 0) / steps:.2g}") or None
        return None


def _order(moment: Moment) -> tuple[object, ...]:
    return (0, moment) if isinstance(moment, int) else (1, natural(moment), moment)
