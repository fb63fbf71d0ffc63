"""Plain image files: a folder that holds one movie, a folder of such folders, or names that follow a pattern."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image

from cellvigil.errors import CellvigilError
from cellvigil.frames import to_grey
from cellvigil.sources.layouts.base import ALL_CHANNELS, Entry, Layout, Plan, Shot, check_shape
from cellvigil.sources.layouts.listing import Listing
from cellvigil.sources.layouts.tiffs import TIFF_SUFFIXES, read_time_point

log = logging.getLogger(__name__)
SUFFIXES = (*TIFF_SUFFIXES, ".png", ".jpg", ".jpeg", ".bmp")
EXAMPLE = "--pattern '{position}_{channel}_t{time}.tif'"
# Numbers that count something other than time: a channel, a position, a plane, or a well such as B02.
_OTHER_AXIS = re.compile(
    r"(?<![a-z])(?:channel|ch|c|w|position|pos|p|xy|site|s|field|tile|z)_?\d+|(?<![a-z\d])[a-p]\d\d?(?!\d)(?:_\d(?=_))?"
)
_ESTABLISHED = 3  # images, after which a folder's series is known and a stray one is passed over
_SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_PLACEHOLDERS = dict.fromkeys(("position", "channel", "time"), "[^/]+?") | dict.fromkeys(
    ("frame", "z", *_SECONDS), r"\d{1,9}"
)


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


class Folders(Layout):
    """Each file is a time point. Unless it `is_movie`, a folder's images need have nothing to do with each other."""

    description = "image files"

    def __init__(self, path: Path, has_sub_folders: bool, is_movie: bool) -> None:
        super().__init__(path)
        self.plan, self._has_sub_folders, self._is_movie = Plan(planes=1), has_sub_folders, is_movie
        self._listing = Listing(path, depth=has_sub_folders)
        self._counts: dict[Path, Counter[tuple[str, ...]]] = defaultdict(Counter)
        self._examples: dict[tuple[str, ...], str] = {}

    def scan(self, now: float) -> Iterator[Entry]:
        established = {folder for folder, counts in self._counts.items() if max(counts.values()) >= _ESTABLISHED}
        for path in self._listing.new_files(now):
            if not is_image(path.name) or (path.parent == self.path) == self._has_sub_folders:
                continue
            if self._is_movie and not self._is_of_the_series(path, path.parent in established):
                log.warning("%s is left out: its name is unlike those before it. See --pattern.", path)
                continue
            read = partial(read_image, path, path.parent.absolute().name or path.parent.resolve().name)
            yield Entry(path.parent.name if self._has_sub_folders else 0, path.stem, ALL_CHANNELS, 0, read)

    def _is_of_the_series(self, path: Path, is_established: bool) -> bool:
        """Channels or positions that share a folder would be taken for time points, and the result be nonsense."""
        name, counts = path.stem.lower(), self._counts[path.parent]
        series = re.sub(r"\d+", "#", name), *_OTHER_AXIS.findall(name), path.suffix.lower()[:4]
        if is_established and series not in counts:
            return False
        counts[series] += 1
        self._examples.setdefault(series, path.name)
        if 1 < len(counts) < counts.total():
            most, other = (self._examples[series] for series, _ in counts.most_common(2))
            cause = f"{path.parent} mixes several series of images, such as {most} and {other}"
            raise CellvigilError(f"{cause}. Say what the names mean, as in {EXAMPLE}.")
        return True


class SingleImage(Layout):
    description, can_grow = "a single image", False

    def scan(self, now: float) -> Iterator[Entry]:
        if not self.is_closed:
            self.is_closed = True
            yield Entry(0, 0, ALL_CHANNELS, 0, partial(read_image, self.path, self.path.stem))


class Pattern(Layout):
    description = "image files that match the pattern"

    def __init__(self, path: Path, pattern: str) -> None:
        super().__init__(path)
        pattern = pattern.strip().replace("\\", "/").removeprefix("./")
        self._names, self._listing = _compile(pattern), Listing(path, pattern.count("/"))
        if not {"channel", "z"} & self._names.groupindex.keys():
            self.plan = Plan(planes=1)

    def scan(self, now: float) -> Iterator[Entry]:
        found: dict[tuple[object, ...], Path] = {}
        for path in self._listing.new_files(now):
            if is_image(path.name) and (match := self._names.fullmatch(path.relative_to(self.path).as_posix())):
                entry = self._entry(path, match.groupdict())
                if (first := found.setdefault(entry[:4], path)) != path:
                    cause = f"--pattern cannot tell {first} from {path}"
                    raise CellvigilError(f"{cause}. Write out the part of the name in which they differ.")
                yield entry

    def _entry(self, path: Path, parts: dict[str, str]) -> Entry:
        clock = [int(parts[unit]) * seconds for unit, seconds in _SECONDS.items() if unit in parts]
        time_s = sum(clock) if clock else None
        moment = int(parts["frame"]) if "frame" in parts else parts.get("time", str(time_s))
        channel, label = parts.get("channel", ALL_CHANNELS), parts.get("position", self.path.resolve().name)

        def read() -> Shot:
            shot = read_image(path, label)
            channels = {channel: next(iter(shot.channels.values()))} if channel else shot.channels
            return replace(shot, channels=channels, time_s=time_s and float(time_s))

        return Entry(parts.get("position", 0), moment, channel, int(parts.get("z", 0)), read)


def _compile(pattern: str) -> re.Pattern[str]:
    remedy = f"Write it as in {EXAMPLE}, with * and any of: {', '.join(_PLACEHOLDERS)}."
    expression, used = "", set()
    for number, part in enumerate(re.split(r"\{([^{}]*)\}", pattern)):
        if number % 2 == 0:
            expression += "[^/]*?".join(map(re.escape, re.split(r"\*+", part)))
        elif (name := part.strip().lower()) not in _PLACEHOLDERS:
            raise CellvigilError(f"--pattern has an unknown part, {{{part}}}. {remedy}")
        else:
            expression += f"(?P={name})" if name in used else f"(?P<{name}>{_PLACEHOLDERS[name]})"
            used.add(name)
    if not used & {"time", "frame", *_SECONDS}:
        raise CellvigilError(f"--pattern does not say where the time is in a name. {remedy}")
    # The last part would otherwise swallow the file's type, or leave no room for it.
    return re.compile(expression if is_image(pattern) else rf"{expression}(?:\.\w{{3,4}})?", re.IGNORECASE)


def read_image(path: Path, label: str) -> Shot:
    if path.suffix.lower() in TIFF_SUFFIXES:
        return replace(read_time_point(path), label=label)
    with PIL.Image.open(path) as image:
        check_shape(image.size)
        # Only Pillow notices a JPEG that is cut short, and only imagecodecs keeps 16 bits in colour.
        pixels = np.array(image) if image.format == "JPEG" else imagecodecs.imread(path.read_bytes())
    return Shot({"0": to_grey(pixels)}, label)
