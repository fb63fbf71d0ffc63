"""The frames of one run, from the files of one acquisition or of several that continue each other."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import numpy as np
from msgspec import Struct

from cellvigil.errors import CellvigilError
from cellvigil.frames import Frame, Missing, Stamp, field_id
from cellvigil.sources.gathering import Gathered, Gathering
from cellvigil.sources.layouts.base import Moment, Place, Shot
from cellvigil.sources.layouts.detection import acquisitions_in, detect

_FIELDS_CHECKED = 3


class Leg(Struct, frozen=True):
    """Where an acquisition lies in its run."""

    names: tuple[str, ...]  # of the run's acquisitions up to this one
    first_frame: int = 0
    start_s: float | None = 0.0  # None where only the interval can tell the time
    note: str = ""  # marks the gap before it


class Bookmark(Struct, frozen=True):
    """How far a field has got in the files. It is journalled with each frame."""

    leg: Leg
    place: Place
    label: str
    moment: Moment
    number: int
    checksums: dict[str, int]  # by channel
    time_s: float | None  # in the run
    clock_zero: float | None  # the Unix time at which the run's clock stood at zero
    interval_s: float | None


class Recording:
    def __init__(self, bookmarks: Mapping[str, Bookmark] | None = None) -> None:
        self.bookmarks = dict(bookmarks or {})  # by field
        self._fields = {bookmark.place: field for field, bookmark in self.bookmarks.items()}
        self.leg = max((b.leg for b in self.bookmarks.values()), key=lambda leg: len(leg.names), default=Leg(()))

    def resume(self, gathering: Gathering) -> bool:
        """Take up the acquisition that the bookmarks lie in, or begin with the first. False if this is another."""
        self.leg = self.leg if self.leg.names else Leg((name_of(gathering),))
        own = [bookmark for bookmark in self.bookmarks.values() if bookmark.leg == self.leg]
        found = [(bookmark, *gathering.pass_over(bookmark.place, bookmark.moment, bookmark.number)) for bookmark in own]
        if gathering.finished and any(passed > bookmark.number + 1 for bookmark, passed, _ in found):
            return False
        present = [(bookmark, last) for bookmark, _, last in found if last]
        for bookmark, last in present[:_FIELDS_CHECKED]:
            again = last.read()
            if again.fault and again.is_out_of_reach:
                raise again.fault
            if bookmark.checksums and not bookmark.checksums.items() & checksums_of(again.shot).items():
                return False
        return bool(present or not own)

    def join(self, gathering: Gathering) -> None:
        """Go on with the next acquisition. Frame numbers leave out those that the pause would have held."""
        began_at, interval_s, name = gathering.began_at(), gathering.interval_s, name_of(gathering)
        first, last = self._newest()[0], self._newest()[-1]  # of the last round of the plate
        steps, start_s, pause_s = 1, None, None
        if interval_s and first.time_s is not None and last.time_s is not None:
            if began_at and last.clock_zero:
                pause_s = max(began_at - last.clock_zero - last.time_s, 0)
            start_s = max(first.time_s + interval_s, last.time_s) if pause_s is None else last.time_s + pause_s
            steps = max(1, round((start_s - first.time_s) / interval_s))
        note = f"continued by {name}" + ("" if pause_s is None else f", after a pause of {pause_s / 60:.0f} min")
        self.leg = Leg((*self.leg.names, name), self.leg.first_frame + last.number + steps, start_s, note)

    def add(self, gathering: Gathering, gathered: Gathered) -> tuple[Frame, Bookmark]:
        """Give a frame of the present acquisition its place in the run."""
        plan, shot, field = gathering.layout.plan, gathered.shot or Shot({}), self._field(gathered.place)
        before = self.bookmarks.get(field)
        label = before.label if before and before.label != field else ""
        label = label or _as_unicode(shot.label or plan.label(gathered.place)) or field
        frame, interval_s = self.leg.first_frame + gathered.number, gathering.interval_s or shot.interval_s
        time_s = None
        if self.leg.start_s is not None and shot.time_s is not None:
            time_s = round(self.leg.start_s + shot.time_s, 3)
        elif self.leg.start_s is not None and before and before.time_s is not None and interval_s:
            time_s = before.time_s + interval_s * (frame - before.leg.first_frame - before.number)
        index = {"t": gathered.number, "p": int(field[1:])}
        stamp = Stamp(field, label, frame, time_s, shot.acquired_at, index, shot.to_stage)
        clock_zero = before.clock_zero if before else None
        if shot.acquired_at is not None and time_s is not None:
            clock_zero = shot.acquired_at - time_s
        bookmark = self.bookmarks[field] = Bookmark(
            self.leg,
            gathered.place,
            label,
            gathered.moment,
            gathered.number,
            checksums_of(shot),
            time_s,
            clock_zero,
            interval_s,
        )
        names = tuple(dict.fromkeys((*gathering.channel_names, *shot.channels)))
        cause = str(gathered.fault).partition("\n")[0][:200]
        missing: Missing | None = (
            None if gathered.shot else ("rejected", f"damaged: the image cannot be read ({cause})")
        )
        return Frame(
            stamp, shot.channels, names, shot.pixel_size_um or plan.pixel_size_um, interval_s, missing
        ), bookmark

    def frames(self, gathering: Gathering) -> Iterator[tuple[Frame, Bookmark]]:
        """All that are left of a finished acquisition."""
        while gathered := gathering.take():
            yield self.add(gathering, gathered)

    def _newest(self) -> list[Bookmark]:
        own = [bookmark for bookmark in self.bookmarks.values() if bookmark.leg == self.leg]
        last = max(bookmark.number for bookmark in own)
        return sorted((b for b in own if b.number == last), key=lambda bookmark: bookmark.time_s or 0)

    def _field(self, place: Place) -> str:
        if place not in self._fields:
            numbers = count(place if isinstance(place, int) else len(self._fields))
            self._fields[place] = next(name for name in map(field_id, numbers) if name not in self.bookmarks)
        return self._fields[place]


@contextmanager
def open_finished(
    path: Path, pattern: str | None = None, interval_s: float | None = None, is_movie: bool = True
) -> Iterator[Gathering]:
    if not path.exists():
        raise CellvigilError(f"{path} does not exist. Give a folder of images, or a TIFF.")
    layout = detect(path, pattern, is_movie)
    if layout is None and (runs := acquisitions_in(path)):
        cause = f"{path} holds whole acquisitions, such as {runs[0].name}"
        raise CellvigilError(f"{cause}. Give one of them, or several that continue each other.")
    if layout is None:
        raise CellvigilError(f"There are no images in {path}. Give a folder of TIFF, PNG, JPEG or BMP files.")
    with closing(layout):
        gathering = Gathering(layout, True, interval_s)
        gathering.scan(0.0)
        if not gathering.waiting:
            cause = f"No image in {path} matches --pattern" if pattern else f"There are no images in {path}"
            raise CellvigilError(f"{cause}. Check the path, and that the acquisition has begun.")
        yield gathering


def read_frames(path: Path, pattern: str | None = None, is_movie: bool = True) -> Iterator[Frame]:
    """The frames of a finished acquisition, time point by time point."""
    with open_finished(path, pattern, is_movie=is_movie) as gathering:
        yield from (frame for frame, _ in Recording().frames(gathering))


def checksums_of(shot: Shot | None) -> dict[str, int]:
    return {name: zlib.crc32(np.ascontiguousarray(image).data) for name, image in shot.channels.items()} if shot else {}


def name_of(gathering: Gathering) -> str:
    return _as_unicode(gathering.layout.path.name)


def _as_unicode(name: str) -> str:
    """A file name may be any bytes, and a message may not."""
    return name.encode(errors="replace").decode()
