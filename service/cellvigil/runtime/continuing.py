"""Decides whether an acquisition continues a run, and finds where a run had got to in its files."""

import logging
import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from cellvigil.codec import unpack
from cellvigil.errors import CellvigilError
from cellvigil.frames import Exposure
from cellvigil.runtime.calibration import calibrate
from cellvigil.runtime.journal import FILE, Journal
from cellvigil.settings import Settings
from cellvigil.sources.gathering import Gathered, Gathering
from cellvigil.sources.recording import Bookmark, Recording, checksums_of, name_of

log = logging.getLogger(__name__)
FIELDS_COMPARED = 3
_CLOCK_SLACK_S = 60.0


def saved_recording(folder: Path) -> Recording:
    """That of the run in `folder`, or a new one."""
    if not (folder / FILE).exists():
        return Recording()
    with closing(Journal(folder, create=True)) as journal:
        return Recording({field: unpack(packed, Bookmark) for field, packed in journal.bookmarks()})


def holds(folder: Path, gathering: Gathering) -> bool:
    """Whether the run in `folder` has taken in this acquisition. Studio reuses names, so the pixels decide."""
    try:
        recording = saved_recording(folder)
    except CellvigilError:  # the daemon has warned of it
        return False
    if (name := name_of(gathering)) not in recording.leg.names:
        return False
    firsts = (gathered.read() for place in gathering.places[:FIELDS_COMPARED] for gathered in gathering.first_of(place))
    checksums = [checksum for gathered in firsts for checksum in checksums_of(gathered.shot).values()]
    with closing(Journal(folder)) as journal:
        is_held = journal.has_any_checksum(checksums) or not checksums
    if is_held and name == recording.leg.names[-1] and recording.resume(gathering) and gathering.waiting:
        remedy = "For the whole of it, run `cellvigil analyze` with a new --out."
        log.error("%s has frames that came after its run was finished. %s", gathering.layout.path, remedy)
    return is_held


def obstacle(old: Gathering, new: Gathering, settings: Settings, longest_pause_s: float = math.inf) -> str:
    """Why `new` cannot continue `old`; an empty string if it can.

    The next plate is often imaged from the same position list, so only the images can tell. In doubt it is another.
    """
    from cellvigil.analysis.imaging.sameness import shows_the_same_place  # OpenCV is slow to load

    labels = [gathering.layout.plan.labels for gathering in (old, new)]
    if all(labels) and labels[0] != labels[1]:
        return "its positions are other ones"
    ended_at = max((shot.acquired_at or 0 for g in old.last_of(old.places[0]) if (shot := g.read().shot)), default=0)
    if ended_at and (began_at := new.began_at()) and not -_CLOCK_SLACK_S <= began_at - ended_at <= longest_pause_s:
        return "it began before the other ended" if began_at < ended_at else "the pause is too long"

    def exposures(gathering: Gathering, frames: list[Gathered]) -> Iterator[Exposure]:
        for gathered in frames:
            frame, _ = Recording().add(gathering, gathered.read())
            if isinstance(work := calibrate(frame, settings, is_still=True), Exposure):
                yield work

    places = new.places[:FIELDS_COMPARED]
    # Two frames on either side, since the one next to a pause is often dark or blurred.
    before = {place: list(exposures(old, old.last_of(place))) for place in old.places[: FIELDS_COMPARED + 1]}
    votes = 0
    for place in places:
        elsewhere = [frames[-1].planes[0] for other, frames in before.items() if other != place and frames]
        votes += any(
            now.pixel_size_um == then.pixel_size_um
            and shows_the_same_place(now.planes[0], then.planes[0], elsewhere, now.pixel_size_um)
            for now in exposures(new, new.first_of(place))
            for then in before.get(place, [])
        )
    return "" if votes > len(places) / 2 else "its images do not show the same cells"
