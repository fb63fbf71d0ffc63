"""Gathers the planes of a useq acquisition into frames."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from useq import MDAEvent, MDASequence

from cellvigil.arrays import Image
from cellvigil.frames import Affine, Frame, Missing, Stamp, field_id, middle_plane, stage_affine, to_grey

_STILL_UM, _MOVED_UM = 1.0, 100.0


@dataclass(frozen=True)
class Plane:
    """What `frameReady` delivers, and when."""

    image: Image
    event: MDAEvent
    meta: Mapping[str, Any]
    acquired_at: float

    @property
    def field(self) -> str:
        return _field(self.event)

    @property
    def channel(self) -> str:
        return self.event.channel.config if self.event.channel else "0"

    @property
    def layer(self) -> tuple[str, int | None]:
        return self.channel, self.event.index.get("z")


class Assembler:
    """A frame is whole at its last planned plane. If that snap fails, the field's next plane ends it.

    Events from a queue have no plan. A frame is then whole when it has the channels and planes of the one before.
    """

    def __init__(self, sequence: MDASequence | None, summary: Mapping[str, Any]) -> None:
        self._plan: Iterator[MDAEvent] = iter(())
        self._time_is_outer, self._interval_s, self._channel_names = True, None, tuple[str, ...]()
        self._has_plan = sequence is not None and any(sequence.sizes.values())
        self._layers: dict[str, set[tuple[str, int | None]]] = {}  # of each field's last frame
        if sequence is not None and self._has_plan:
            order = list(sequence.used_axes)
            self._plan, self._channel_names = iter(sequence), tuple(channel.config for channel in sequence.channels)
            self._time_is_outer = "t" not in order or not {"c", "z"} & set(order[: order.index("t")])
            self._interval_s = planned_interval(sequence)
        self._affine = (summary.get("image_infos") or [{}])[0].get("pixel_size_affine")
        self._last_planes: dict[tuple[str, int], dict[str, int]] = {}  # (field, t) -> the index of its last plane
        self._read_up_to: int | None = None
        self._open: dict[tuple[str, int], list[Plane]] = {}
        self._stage = np.full(2, np.nan)  # x, y as read back for the last frame
        self._next_frame: dict[str, int] = defaultdict(int)

    def add(self, plane: Plane) -> list[Frame]:
        """The frames that this plane completes."""
        index = _index(plane.event)
        if index.pop("cam", 0):  # the first camera is the one analysed
            return []
        key = plane.field, index.get("t", 0)
        overtaken = [old for old in self._open if old[0] == key[0] and old != key and self._time_is_outer]
        if not self._has_plan and plane.layer in {other.layer for other in self._open.get(key, [])}:
            overtaken.append(key)
        frames = [self._close(old) for old in overtaken]
        self._open.setdefault(key, []).append(plane)
        if self._has_plan:
            self._read_plan_past(key)
            is_whole = self._last_planes.get(key, index) == index
        else:
            layers = {other.layer for other in self._open[key]}
            is_whole = layers >= self._layers.get(plane.field, {("0", None)})
        if is_whole:
            frames.append(self._close(key))
        return frames

    def finish(self) -> list[Frame]:
        return [self._close(key) for key in sorted(self._open, key=lambda key: key[1])]

    def _read_plan_past(self, key: tuple[str, int]) -> None:
        """A three-day plan takes seconds to list, so it is read only a time point ahead of the camera."""
        while not (self._time_is_outer and key in self._last_planes and self._read_up_to != key[1]):
            if (event := next(self._plan, None)) is None:
                return
            self._read_up_to = event.index.get("t", 0)
            self._last_planes[_field(event), self._read_up_to] = _index(event)

    def _close(self, key: tuple[str, int]) -> Frame:
        planes, (field, time_point) = self._open.pop(key), key
        self._last_planes.pop(key, None)
        self._layers[field] = {plane.layer for plane in planes}
        stacks: dict[str, dict[int, Image]] = defaultdict(dict)
        for plane in planes:
            # Micro-Manager's 32-bit images are floats, though pymmcore labels them as integers.
            pixels = plane.image.view(np.float32) if plane.image.dtype == np.uint32 else plane.image
            stacks[plane.channel][plane.event.index.get("z", 0)] = pixels
        channels = {name: to_grey(middle_plane(stack)) for name, stack in stacks.items()}
        self._channel_names = tuple(dict.fromkeys(self._channel_names + tuple(channels)))

        first = planes[0]
        frame = max(time_point, self._next_frame[field])  # events from a queue need have no t
        self._next_frame[field] = frame + 1
        stamp = Stamp(
            field,
            first.event.pos_name or field,
            frame,
            round(first.meta.get("runner_time_ms", 0) / 1000, 3),
            planes[-1].acquired_at,
            {axis: value for axis, value in _index(first.event).items() if axis in ("t", "p", "g")},
            self._to_stage(first),
        )
        pixel_size_um, missing = first.meta.get("pixel_size_um") or None, self._check_the_move(first)
        return Frame(stamp, {} if missing else channels, self._channel_names, pixel_size_um, self._interval_s, missing)

    def _to_stage(self, plane: Plane) -> Affine | None:
        position = plane.meta.get("position") or {"x": plane.event.x_pos, "y": plane.event.y_pos}
        return stage_affine(self._affine or (0,) * 6, position.get("x"), position.get("y"), plane.image.shape)

    def _check_the_move(self, plane: Plane) -> Missing | None:
        """The engine only logs a failed move, and takes the last field again under the new one's name."""
        position = plane.meta.get("position") or {}
        move = np.array([(plane.event.x_pos, plane.event.y_pos), (position.get("x"), position.get("y"))], float)
        (asked, went), self._stage = np.hypot(*(move - self._stage).T), move[1]
        if went < _STILL_UM and asked > _MOVED_UM:
            return "rejected", f"wrong place: the stage did not move, and is {asked:.0f} µm off"
        return None


def planned_interval(sequence: MDASequence) -> float | None:
    """Seconds between time points; of the first phase, if there are several."""
    phase = getattr(sequence.time_plan, "phases", [sequence.time_plan])[0]
    return (phase.interval.total_seconds() or None) if phase else None


def _index(event: MDAEvent) -> dict[str, int]:
    return {str(getattr(axis, "value", axis)): value for axis, value in event.index.items()}


def _field(event: MDAEvent) -> str:
    return field_id(event.index.get("p", 0), event.index.get("g"))
