"""Finds what there is to follow under a path: the path itself, or each acquisition that Studio saves there."""

import logging
import re
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, islice
from pathlib import Path

from cellvigil.errors import CellvigilError
from cellvigil.frames import new_run_id
from cellvigil.runtime.continuing import holds, saved_recording
from cellvigil.runtime.daemon import Daemon
from cellvigil.runtime.export import is_wound_up
from cellvigil.runtime.following import Follower, OtherImagesError
from cellvigil.runtime.journal import FILE, run_folders
from cellvigil.settings import Settings
from cellvigil.sources.gathering import Gathering
from cellvigil.sources.layouts.base import Layout, natural
from cellvigil.sources.layouts.detection import detect, studio_layout
from cellvigil.sources.layouts.folders import Folders, is_image
from cellvigil.sources.layouts.listing import Listing, is_hidden, names_in

log = logging.getLogger(__name__)
SCAN_S, SURVEY_S, HINT_S = 0.1, 0.5, 60.0
_BUSY_S = 0.02
_LONG_SURVEY_S = 30.0  # once the path has images of its own, which may be strays in a save root
_RECENT_S = 24 * 3600.0  # before the first start: older acquisitions are left alone
_MOST_STRAYS = 5  # images in a save root that is still empty, such as snapshots
_STRAY_REST_S = 5.0  # until they are tried again, since more of their kind may be coming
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
        self._analysed: dict[str, int] = {}  # name -> its folder's time stamp, until which it needs no second look
        self._stamps: dict[str, int] = {}  # of the newcomers' folders, from before they were read
        self._left_alone: set[str] = set()
        self._warned: set[str] = set()
        self._own_rests_until = 0.0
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
        is_busy = not self._own.is_done and (self._own.has_begun or not self._is_root) and self._own_turn(now, scans)
        for name, follower in list(self._followers.items()):
            try:
                if scans and (follower.is_refused or not follower.is_done) and _wants_a_new_start(follower):
                    follower.give_up()
                    follower = self._followers[name] = self._new_follower(name)
                is_busy |= not follower.is_done and follower.turn(now, scans)
            except OtherImagesError:  # Studio gives the name of a deleted acquisition to the next
                follower.make_way(for_good=True)
                del self._followers[name]
            except CellvigilError as error:
                self._daemon.check()
                follower.refuse(error)
        return is_busy

    def _own_turn(self, now: float, scans: bool) -> bool:
        if now < self._own_rests_until:
            return False
        try:
            if scans:
                self._own.wants_a_new_start()  # it cannot have one, since its run is --out itself
            return self._own.turn(now, scans)
        except CellvigilError as error:
            self._daemon.check()
            if self._own.has_begun or not self._has_only_strays():
                raise
            self._warn_once(f"The images in {self._path} itself are not analysed. {error}")
            self._own = Follower(self._daemon, self._path, new_run_id(), self._out, may_continue=False)
            self._own_rests_until = now + _STRAY_REST_S
            return False

    def _has_only_strays(self) -> bool:
        """A few images, rather than an acquisition."""
        images = (path for path in Listing(self._path, depth=1).new_files(0.0) if is_image(path.name))
        with suppress(OSError):
            is_plain = isinstance(detect(self._path, self._daemon.settings.pattern), Folders)
            return is_plain and len(list(islice(images, _MOST_STRAYS))) < _MOST_STRAYS
        return False

    def _survey(self, now: float) -> None:
        self._daemon.monitor.measure_disk(self._path)
        if self._daemon.settings.pattern or self._path.is_file():
            return
        names = {path.name for path in self._path.iterdir() if not (is_hidden(path) or is_image(path.name))}
        if not self._has_surveyed:
            self._take_up_open_runs()
        self._followers = {
            name: f for name, f in self._followers.items() if not f.is_done or (f.is_refused and name in names)
        }
        self._newcomers = {name: gathering for name, gathering in self._newcomers.items() if name in names}
        found: dict[str, tuple[Layout, float]] = {}
        for name in names - self._followers.keys() - self._newcomers.keys():
            with self._minding(name) as folder:
                if name in self._left_alone or self._analysed.get(name) == (stamp := folder.stat().st_mtime_ns):
                    continue
                if names_in(folder) and (layout := studio_layout(folder)):
                    found[name], self._stamps[name] = (layout, _last_change(folder)), stamp
        self._left_alone &= names or self._left_alone  # a mount point without its share is empty
        if not self._is_root and (not found or studio_layout(self._path)):  # those are its positions
            self._has_surveyed = True
            return
        newest = None if self._has_surveyed or self._followers else max(found, key=lambda n: found[n][1], default=None)
        old = {name for name, (_, changed) in found.items() if changed < self._too_old and name != newest}
        if old:
            log.info("Left alone, as older than a day: %d acquisitions. `cellvigil analyze` takes them.", len(old))
        self._left_alone |= old
        self._is_root = self._has_surveyed = True
        interval = self._daemon.settings.interval
        self._newcomers |= {name: Gathering(found[name][0], False, interval) for name in found.keys() - old}
        self._place_newcomers(now)

    def _take_up_open_runs(self) -> None:
        for folder in run_folders(self._out):
            with suppress(CellvigilError):  # the daemon has warned of it
                if names := saved_recording(folder).leg.names:
                    self._is_root = True
                    if not is_wound_up(folder):
                        follower = Follower(self._daemon, self._path / names[-1], folder.name, folder, True)
                        self._followers[names[-1]] = follower

    def _place_newcomers(self, now: float) -> None:
        """In the order in which they began, since each may continue the one before."""
        began: dict[str, float] = {}
        for name, gathering in list(self._newcomers.items()):
            with self._minding(name):
                try:
                    gathering.scan(now)
                    if gathering.waiting:
                        began[name] = gathering.began_at() or 0
                except CellvigilError:  # its own follower will meet this again, and say so
                    del self._newcomers[name]
                    self._followers[name] = self._new_follower(name)
        queue = sorted(began, key=lambda name: (began[name], natural(name)))
        for name in queue:
            with self._minding(name):
                if not self._place(name, now, is_overtaken=name != queue[-1]):
                    return
                del self._newcomers[name]

    def _place(self, name: str, now: float, is_overtaken: bool) -> bool:
        """Give an acquisition to the run that it continues, or to a new one. False while that cannot be told."""
        gathering = self._newcomers[name]
        try:
            if any(holds(folder, gathering) for folder in run_folders(self._out)):
                self._analysed[name] = self._stamps[name]
                return True
            for last, follower in list(self._followers.items()):
                if (verdict := follower.offer(gathering, now, is_overtaken)) is None:
                    return False
                if verdict:
                    self._followers[name] = self._followers.pop(last)
                    return True
        except CellvigilError:  # its own follower will meet this again, and say so
            self._daemon.check()
        for follower in self._followers.values():
            follower.make_way()
        self._followers[name] = self._new_follower(name)
        return True

    @contextmanager
    def _minding(self, name: str) -> Iterator[Path]:
        """One entry that cannot be read must not hide the others."""
        try:
            yield self._path / name
        except OSError as error:
            self._newcomers.pop(name, None)
            self._warn_once(
                f"{self._path / name} cannot be read ({error.strerror or error}), and is passed over for now."
            )

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            log.warning("%s", text)
        self._warned.add(text)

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


def _wants_a_new_start(follower: Follower) -> bool:
    try:
        return follower.wants_a_new_start()
    except CellvigilError:
        if follower.is_refused:  # for this very reason
            return False
        raise


def _last_change(folder: Path) -> float:
    """A copy keeps its files' times of writing, but has new times of creation."""
    return max(max(stat.st_mtime, stat.st_ctime) for stat in map(Path.stat, (folder, *folder.iterdir())))
