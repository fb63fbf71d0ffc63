"""Finds what there is to follow under a path: the path itself, or each acquisition that Studio saves there."""

import logging
import re
import threading
import time
import zlib
from contextlib import suppress
from itertools import count
from pathlib import Path

from cellvigil.errors import CellvigilError
from cellvigil.frames import new_run_id
from cellvigil.runtime.continuing import saved_recording
from cellvigil.runtime.daemon import Daemon
from cellvigil.runtime.export import is_wound_up
from cellvigil.runtime.following import Follower, OtherImagesError
from cellvigil.runtime.journal import FILE, run_folders
from cellvigil.settings import Settings
from cellvigil.sources.gathering import Gathering
from cellvigil.sources.layouts.base import natural
from cellvigil.sources.layouts.detection import detect, studio_layout
from cellvigil.sources.layouts.folders import is_image
from cellvigil.sources.layouts.listing import is_hidden, names_in

log = logging.getLogger(__name__)
SCAN_S, SURVEY_S, HINT_S = 0.1, 0.5, 60.0
_BUSY_S = 0.02
_LONG_SURVEY_S = 30.0  # once the path has images of its own, which may be strays in a save root
_RECENT_S = 24 * 3600.0  # before the first start: older acquisitions are left alone
_FIRST_START = ".first-start"


def check_path(path: Path, settings: Settings) -> None:
    """A path that is wrong from the start is a slip of the hand, unless there is a run to resume."""
    out = settings.folder()
    if not path.exists() and not ((out / FILE).exists() or run_folders(out)):
        raise CellvigilError(f"{path} does not exist. Give the folder that the images are saved to, or its root.")
    if path.resolve() == out.resolve():
        raise CellvigilError("The results must not lie among the microscope's files. Choose another --out.")
    with suppress(OSError):
        if (layout := detect(path, settings.pattern)) and not layout.can_grow:
            raise CellvigilError(f"{path} is {layout.description}, which cannot be followed. Use `cellvigil analyze`.")


class Watcher:
    def __init__(self, daemon: Daemon, path: Path) -> None:
        self._daemon, self._path, self._out = daemon, path, daemon.settings.folder()
        self._own = Follower(daemon, path, new_run_id(), self._out, may_continue=False)
        self._followers: dict[str, Follower] = {}  # by the name of the acquisition
        self._newcomers: dict[str, Gathering] = {}
        self._settled: set[str] = set()  # names that need no second look while they stay
        self._is_root = self._has_surveyed = False
        if not (self._out / _FIRST_START).exists():
            (self._out / _FIRST_START).touch()
        self._too_old = (self._out / _FIRST_START).stat().st_mtime - _RECENT_S

    def run(self, stop: threading.Event) -> None:
        """Until `stop` is set, or the one acquisition that the path is has finished."""
        scan_at = survey_at = 0.0
        hint_at = time.monotonic() + HINT_S
        while not stop.is_set() and (self._is_root or not self._own.is_done):
            self._daemon.check()
            now = time.monotonic()
            if now >= survey_at:
                with suppress(OSError):  # the followers say so
                    self._survey(now)
                spent_s = time.monotonic() - now
                survey_at = time.monotonic() + max(_LONG_SURVEY_S if self._own.has_begun else SURVEY_S, 10 * spent_s)
            began = time.monotonic()
            is_busy = self._turn(began, scans=began >= scan_at)
            if began >= scan_at:  # a slow share is not asked all the time
                scan_at = began + max(_BUSY_S if is_busy else SCAN_S, min(2 * (time.monotonic() - began), 5))
            if now >= hint_at and not (self._own.has_begun or any(f.has_begun for f in self._followers.values())):
                hint_at = float("inf")
                log.warning("No new images have come to %s. %s", self._path, self._hint())
            stop.wait(_BUSY_S if is_busy else SCAN_S)
        self._own.wait()

    def _hint(self) -> str:
        if self._daemon.settings.pattern:
            return "Check --pattern against the names of the files."
        return 'In Studio\'s Multi-Dimensional Acquisition window, tick "Save images" and check "Directory root".'

    def _turn(self, now: float, scans: bool) -> bool:
        is_busy = not self._own.is_done and (self._own.has_begun or not self._is_root) and self._own.turn(now, scans)
        for name, follower in list(self._followers.items()):
            try:
                is_busy |= not follower.is_done and follower.turn(now, scans)
            except OtherImagesError:  # Studio gives the name of a deleted acquisition to the next
                follower.make_way(for_good=True)
                self._followers[name] = self._new_follower(name)
            except CellvigilError as error:
                self._daemon.check()
                follower.refuse(error)
        return is_busy

    def _survey(self, now: float) -> None:
        self._daemon.monitor.measure_disk(self._path)
        if self._daemon.settings.pattern or self._path.is_file():
            return
        names = {path.name for path in self._path.iterdir() if not (is_hidden(path) or is_image(path.name))}
        if not self._has_surveyed:
            self._take_up_earlier_runs()
        self._settled &= names
        self._followers = {name: f for name, f in self._followers.items() if name in names or not f.is_done}
        self._newcomers = {name: gathering for name, gathering in self._newcomers.items() if name in names}
        layouts = {
            name: layout
            for name in names - self._settled - self._followers.keys() - self._newcomers.keys()
            if names_in(self._path / name) and (layout := studio_layout(self._path / name))
        }
        if not self._is_root and (not layouts or studio_layout(self._path)):  # those are its positions
            self._has_surveyed = True
            return
        changed = {name: _last_change(self._path / name) for name in layouts}
        newest = None if self._has_surveyed or self._followers else max(changed, key=changed.__getitem__, default=None)
        old = {name for name in layouts if changed[name] < self._too_old and name != newest}
        if old:
            log.info("Left alone, as older than a day: %d acquisitions. `cellvigil analyze` takes them.", len(old))
        self._settled |= old
        self._is_root = self._has_surveyed = True
        interval = self._daemon.settings.interval
        self._newcomers |= {name: Gathering(layouts[name], False, interval) for name in layouts.keys() - old}
        for name in sorted(self._newcomers, key=natural):
            if not self._place(name, now):
                break

    def _take_up_earlier_runs(self) -> None:
        for folder in run_folders(self._out):
            with suppress(CellvigilError):  # the daemon has warned of it
                *earlier, last = saved_recording(folder).leg.names or [""]
                self._settled.update(earlier)
                if last and ((self._path / last).exists() or not is_wound_up(folder)):
                    self._followers[last] = Follower(self._daemon, self._path / last, folder.name, folder, True)
                    self._is_root = True

    def _place(self, name: str, now: float) -> bool:
        """Give a new acquisition to the run that it continues, or to a new one. False while that cannot be told."""
        gathering = self._newcomers[name]
        try:
            gathering.scan(now)
            if not gathering.waiting:
                return True
            for last, follower in list(self._followers.items()):
                if (verdict := follower.offer(gathering, now)) is None:
                    return False
                if verdict:
                    self._settled.add(last)
                    self._followers[name] = self._followers.pop(last)
                    break
        except OSError:
            del self._newcomers[name]
            raise
        except CellvigilError:  # its own follower will meet this again, and say so
            self._daemon.check()
        del self._newcomers[name]
        if name not in self._followers:
            for follower in self._followers.values():
                follower.make_way()
            self._followers[name] = self._new_follower(name)
        return True

    def _new_follower(self, name: str) -> Follower:
        """A run takes its acquisition's name, as far as that is safe in topics and paths."""
        safe = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("_-")[:48] or "run"
        safe += "" if safe == name else f"-{zlib.crc32(name.encode(errors='replace')) & 0xFFFF:04x}"
        ids = (safe if number == 1 else f"{safe}-{number}" for number in count(1))
        run_id = next(i for i in ids if not (self._out / i / FILE).exists() or self._is_unused(self._out / i))
        return Follower(self._daemon, self._path / name, run_id, self._out / run_id, may_continue=True)

    def _is_unused(self, folder: Path) -> bool:
        """As is the run of an acquisition that was refused."""
        with suppress(CellvigilError):
            return not saved_recording(folder).bookmarks and not is_wound_up(folder)
        return False


def _last_change(folder: Path) -> float:
    """A copy keeps its files' times of writing, but has new times of creation."""
    return max(max(stat.st_mtime, stat.st_ctime) for stat in map(Path.stat, (folder, *folder.iterdir())))
