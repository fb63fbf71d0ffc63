"""Feeds one run from files that are being written."""

import logging
import math
import time
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from cellvigil.codec import pack
from cellvigil.errors import CellvigilError
from cellvigil.runtime.calibration import calibrate
from cellvigil.runtime.continuing import FIELDS_COMPARED, obstacle, saved_recording
from cellvigil.runtime.daemon import Daemon
from cellvigil.runtime.run import STALLED, UNANALYSED, Origin, Run
from cellvigil.settings import Settings
from cellvigil.sources.backlog import Backlog
from cellvigil.sources.gathering import Gathered, Gathering
from cellvigil.sources.layouts.detection import detect
from cellvigil.sources.parcels import Parcel
from cellvigil.sources.recording import Recording

log = logging.getLogger(__name__)
LONGEST_PAUSE_S = 2 * 3600.0  # after an acquisition that was stopped early
_LONGEST_BLINK_S = 30.0  # after a longer time without a look, these may be another plate's files
_LAST_FILES_S = 2.0  # for the other positions' files, when the first are closed


class OtherImagesError(CellvigilError):
    """The files are not those that the run was made from."""


class Follower:
    """After an outage it starts afresh from the journal's bookmarks, just as after a restart."""

    def __init__(self, daemon: Daemon, path: Path, run_id: str, folder: Path, may_continue: bool) -> None:
        self._daemon, self._may_continue = daemon, may_continue
        self.path, self._run_id, self._folder = path, run_id, folder
        self.is_done = self.is_refused = self._is_out_of_reach = False
        self._rests_until: float | None = None  # its acquisition has ended, and until then another may continue it
        self._scanned_at = 0.0  # Unix time
        self._is_overtaken = False  # another has begun since its last frame
        self._run: Run | None = None
        self._recording, self._backlog = Recording(), Backlog()
        self._gathering: Gathering | None = None
        self._uncommitted: deque[Future[None]] = deque()

    @property
    def _settings(self) -> Settings:
        return self._daemon.config(self._folder).settings

    @property
    def has_begun(self) -> bool:
        return self._run is not None

    def wants_a_new_start(self) -> bool:
        """Read the settings file among the images. True if it asks for another analysis than the one under way."""
        config = self._daemon.config(self._folder)
        with suppress(OSError):  # `turn` tells of a share that is gone
            config.source = self.path.parent if self.path.is_file() else self.path
            if config.follow(self._run, can_start_over=self._may_continue) and self.is_refused:
                self._gathering, self.is_done, self.is_refused = None, False, False  # it may have what was missing
        return config.is_outdated

    def give_up(self) -> None:
        """Finish the run with the frames that it has."""
        self.wait()
        self._daemon.run(self._run_id, self._folder)
        self._daemon.deliver(Parcel(self._run_id, None))

    def turn(self, now: float, scans: bool) -> bool:
        """Deliver what is ready, as far as the daemon has room. Returns whether anything is under way."""
        while self._uncommitted and self._uncommitted[0].done():
            self._uncommitted.popleft().result()
        try:
            if scans and self._gathering:
                self._gathering.scan(now)
                if time.time() - self._scanned_at > _LONGEST_BLINK_S:
                    self._gathering = None
                self._scanned_at = time.time()
            elif scans and not self._uncommitted:
                self._open(now)
            if self._gathering and not self._daemon.monitor.has_space:
                self._backlog = Backlog(self._gathering.waiting)
            while self._gathering and self._daemon.has_room and (gathered := self._gathering.take(now)):
                self._deliver(self._gathering, gathered, now)
        except OSError as error:
            if not self._is_out_of_reach:
                log.warning("%s is out of reach (%s). Waiting for it.", self.path, error.strerror or error)
            self._gathering, self._is_out_of_reach = None, True
        if self._run and not self._uncommitted and not self.is_done:
            self._consider_the_end(self._run, now)
        return bool(self._uncommitted or (self._gathering and self._gathering.last_listed_at == now))

    def offer(self, new: Gathering, now: float, is_overtaken: bool) -> bool | None:
        """Take on an acquisition if it continues this run. None if that cannot be told yet.

        If `new` `is_overtaken` by a later one, no more of it is waited for.
        """
        if not (self.is_done or self._gathering or self._uncommitted):
            with suppress(OSError, CellvigilError):  # its next turn meets them again
                self._open(now)
        if self.is_done or (old := self._gathering) is None:
            return None if self._uncommitted and not self.is_done else False
        if self._uncommitted or (old.waiting and now - old.last_listed_at < 2 * _LAST_FILES_S):
            return None
        if not self._recording.bookmarks:
            return False
        wanted = min(FIELDS_COMPARED, len(old.places))
        is_whole = len(new.places) >= wanted and all(new.is_whole(place, now) for place in new.places[:wanted])
        has_gone_on = is_overtaken or new.layout.is_closed or any(len(new.first_of(place)) > 1 for place in new.places)
        if not (is_whole or has_gone_on):
            return None
        if cause := obstacle(old, new, self._settings, self._settings.finish_after or LONGEST_PAUSE_S):
            log.info("%s does not continue %s: %s.", new.layout.path.name, self.path.name, cause)
            return False
        if old.waiting:  # Studio crashed in the middle of these
            old.finished = True
            return None
        self._recording.join(new)
        self._rests_until = None
        self.path, self._gathering, self._backlog = new.layout.path, new, Backlog(new.waiting)
        log.info("%s continues run %s.", self.path, self._run_id)
        return True

    def make_way(self, for_good: bool = False) -> None:
        """Another acquisition has begun. One that has ended is finished now, and one that has not when it stalls."""
        self._is_overtaken = True
        if for_good:
            self._finish()

    def refuse(self, error: CellvigilError) -> None:
        """Leave the images where they are for a better command, and let people know."""
        self.is_done = self.is_refused = True
        log.error("%s is not analysed. %s", self.path, error)
        with suppress(CellvigilError):  # the journal itself may be the cause
            run = self._daemon.run(self._run_id, self._folder)
            run.report(UNANALYSED, f"{self.path.name} is not being analysed. {error}")
            self._daemon.monitor.expect_nothing(run)

    def wait(self) -> None:
        for future in self._uncommitted:
            future.result()

    def _open(self, now: float) -> None:
        self.wants_a_new_start()  # the first frame must have the file's settings
        recording = self._recording = saved_recording(self._folder)
        if recording.bookmarks and not self._run:  # the files may never come back
            self._expect(next(iter(recording.bookmarks.values())).interval_s)
        if (layout := detect(self.path, self._settings.pattern)) is None:
            return
        gathering = Gathering(layout, False, self._settings.interval)
        gathering.scan(now)
        if not gathering.waiting:
            return
        if not recording.resume(gathering):
            raise OtherImagesError(f"{self._folder} holds the results of other images. Choose another --out.")
        if gathering.waiting and self._run and self._run.finished:
            raise CellvigilError(
                f"The run in {self._folder} is finished and takes no more frames. Choose another --out."
            )
        if self._is_out_of_reach or not self._scanned_at:
            log.info("%s %s: %s.", "Back at" if self._scanned_at else "Following", self.path, layout.description)
        self._scanned_at = time.time()
        self._gathering, self._backlog, self._is_out_of_reach = gathering, Backlog(gathering.waiting), False

    def _expect(self, interval_s: float | None) -> Run:
        self._run, self._rests_until = self._daemon.run(self._run_id, self._folder), None
        fields = self._gathering.layout.plan.positions if self._gathering else 0
        self._daemon.monitor.expect(self._run, self._settings.interval or interval_s or 0, fields)
        return self._run

    def _deliver(self, gathering: Gathering, gathered: Gathered, now: float) -> None:
        frame, bookmark = self._recording.add(gathering, gathered)
        calibrate(frame, self._settings)  # what the settings leave open is heard before anything is written
        self._expect(frame.interval_s).report(UNANALYSED, None)
        waited_s = self._backlog.take(now - gathered.ready_at, gathering.waiting)
        origin = Origin(waited_s, pack(bookmark), bookmark.leg.note)
        self._uncommitted.append(self._daemon.deliver(Parcel(self._run_id, frame), origin=origin))
        self._is_overtaken &= waited_s is None

    def _consider_the_end(self, run: Run, now: float) -> None:
        gathering = self._gathering
        if (run.finished and gathering) or (self._is_overtaken and (self._rests_until or run.is_firing(STALLED))):
            self._finish()
            return
        if gathering is None:
            if now >= (self._rests_until or math.inf):  # it has been moved away
                self._finish()
            return
        quiet_s, is_complete = now - gathering.last_listed_at, gathering.has_met_its_plan
        has_ended = (is_complete or gathering.layout.is_closed) and quiet_s >= _LAST_FILES_S and not gathering.waiting
        patience_s = LONGEST_PAUSE_S * (self._may_continue and not is_complete) if has_ended else math.inf
        # Studio marks its end, so silence before that is a pause or a stall.
        if self._settings.finish_after and (self._may_continue if has_ended else not gathering.layout.plan.times):
            patience_s = self._settings.finish_after
        if quiet_s >= patience_s:
            self._finish()
        elif has_ended and not self._rests_until:
            self._rests_until = gathering.last_listed_at + patience_s
            run.report(STALLED, None, "The acquisition has ended.")
            self._daemon.monitor.expect_nothing(run)
            self._daemon.export(run)
            log.info("%s has ended. For %.0f min, a new acquisition can continue it.", self.path, patience_s / 60)

    def _finish(self) -> None:
        if self._gathering and self._gathering.waiting:  # what was never completed is accounted for first
            self._gathering.finished = True
            return
        if self._run and not self.is_done:
            self._uncommitted.append(self._daemon.deliver(Parcel(self._run_id, None)))
        self.is_done = True
