"""Finished acquisitions that make up one run."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

from cellvigil.errors import CellvigilError
from cellvigil.frames import Frame
from cellvigil.runtime.calibration import calibrate
from cellvigil.runtime.continuing import obstacle
from cellvigil.settings import Settings
from cellvigil.sources.gathering import Gathering
from cellvigil.sources.recording import Bookmark, Recording, open_finished


class Series:
    def __init__(self, gatherings: Sequence[Gathering], settings: Settings) -> None:
        self._gatherings, self._settings = gatherings, settings
        self.size = sum(gathering.waiting for gathering in gatherings)  # frames
        self.fields = max(len(gathering.places) for gathering in gatherings)

    def frames(self, recording: Recording) -> Iterator[tuple[Frame, Bookmark]]:
        """Those that come after the recording's bookmarks."""
        at = max(len(recording.leg.names) - 1, 0)
        if at >= len(self._gatherings) or not recording.resume(self._gatherings[at]):
            raise CellvigilError(f"{self._settings.out} holds the results of other images. Choose another --out.")
        for number, gathering in enumerate(self._gatherings[at:]):
            if number:
                recording.join(gathering)
            yield from recording.frames(gathering)


@contextmanager
def open_series(paths: Sequence[Path], settings: Settings, is_movie: bool = True) -> Iterator[Series]:
    """Whatever speaks against them, or the settings leave open, is raised before any is analysed."""
    if not paths:
        raise CellvigilError("There is nothing to analyse. Give a path.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise CellvigilError("An acquisition cannot continue itself. Give each path once.")
    with ExitStack() as files:
        gatherings = [
            files.enter_context(open_finished(path, settings.pattern, settings.interval, is_movie)) for path in paths
        ]
        for gathering in gatherings:
            _check_first_frame(gathering, settings, is_movie)
        for old, new in pairwise(gatherings):
            if cause := obstacle(old, new, settings):
                names = f"{new.layout.path} does not continue {old.layout.path}"
                raise CellvigilError(f"{names}: {cause}. Analyse each on its own.")
        yield Series(gatherings, settings)


def _check_first_frame(gathering: Gathering, settings: Settings, is_movie: bool) -> None:
    reasons = []
    for gathered in gathering.all_waiting():
        frame, _ = Recording().add(gathering, gathered.read())
        if not frame.missing:
            calibrate(frame, settings, is_still=not is_movie)
            return
        reasons.append(frame.missing[1])
    raise CellvigilError(f"None of the images can be used; the first is {reasons[0]}. Copy or export them again.")
