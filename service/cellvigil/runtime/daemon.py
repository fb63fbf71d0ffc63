"""Puts the parts together. Every command that analyses is this daemon with another source."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Self
from wsgiref.types import WSGIApplication

import filelock
import zmq
from msgspec import structs

from cellvigil.codec import pack
from cellvigil.errors import CellvigilError
from cellvigil.frames import MOST_FIELDS, Exposure
from cellvigil.keys import Keys
from cellvigil.messages import Message, RunStatus, decode
from cellvigil.model import Method, load_model, shipped_model
from cellvigil.profiles import PROFILES
from cellvigil.protocol import RunSummary, Summary
from cellvigil.runtime import run_config
from cellvigil.runtime.calibration import calibrate, turn_away
from cellvigil.runtime.cluster import Cluster
from cellvigil.runtime.export import export
from cellvigil.runtime.intake import LARGEST_PARCEL_BYTES, IntakeService
from cellvigil.runtime.journal import Journal, run_folders
from cellvigil.runtime.metrics import Metrics
from cellvigil.runtime.monitor import Monitor
from cellvigil.runtime.replay import Heads, ReplayService
from cellvigil.runtime.run import Origin, Run
from cellvigil.runtime.run_config import RunConfig, read_contacts
from cellvigil.runtime.scheduler import Scheduler
from cellvigil.runtime.sockets import Socket, bind, guarded_context
from cellvigil.runtime.workers import LocalWorkers, Workers
from cellvigil.settings import Settings
from cellvigil.sources.parcels import Parcel
from cellvigil.sources.platemap import read_plate_map

if TYPE_CHECKING:
    from pymmcore_plus.mda import MDARunner

    from cellvigil.runtime.notifier import Recipient

log = logging.getLogger(__name__)


def method_of(settings: Settings) -> Method:
    model = load_model(settings.model or shipped_model(settings.profile or "adherent"))
    if settings.profile not in (None, profile := model.weights.profile):
        raise CellvigilError(f"{settings.model} is a model for the profile {profile}. Leave out --profile, or --model.")
    if settings.background_channel and not PROFILES[profile].is_fluorescent:
        raise CellvigilError("Only the fluorescence profile uses --background-channel. Give --profile fluorescence.")
    if settings.death_stain and not PROFILES[profile].has_cells:
        raise CellvigilError("The myotube profile follows no cells, and so no deaths. Leave out --death-stain.")
    return Method(
        model,
        float(settings.division_lag),
        float(settings.death_lag),
        settings.outlines,
        settings.death_stain is not None,
    )


class Daemon:
    """Opens the sockets that the settings name. If it `meets_many` runs, each has a folder in `out`.

    Leaving the `with` block finishes the frames in hand and saves. It leaves the open windows open.
    """

    def __init__(
        self,
        settings: Settings,
        observer: Callable[[Message], object] | None = None,
        most_fields: int | None = None,
        meets_many: bool = False,
        pages: WSGIApplication | None = None,
    ) -> None:
        self._pages = pages
        self.observers, self._method = [observer] if observer else [], method_of(settings)
        self.runner: MDARunner | None = None  # of an acquisition in this process
        self.settings = settings = structs.replace(settings, profile=self._method.model.weights.profile)
        self._meets_many, self._keys = meets_many or bool(settings.intake), Keys.at(settings.keys)
        usual = math.inf if settings.cluster else min(4, max(1, (os.cpu_count() or 1) // 2))
        self._most_workers = int(min(settings.workers or usual, most_fields or MOST_FIELDS))
        self._workers: Workers | None = None
        self._configs: dict[Path, RunConfig] = {}  # by the run's folder
        self._contacted: set[str] = set(settings.notify_urls())  # the addresses that have a notifier
        self.metrics = Metrics(self.summarise)
        self._runs: dict[str, Run] = {}
        self._earlier: Heads = {}  # runs that an earlier daemon left in `out`
        self._last_arrival: float | None = None
        self._scheduler: Scheduler | None = None
        self._publishing = threading.Lock()
        if settings.plate_map:
            read_plate_map(settings.plate_map)  # a fault in it stops the start; later ones only get a warning
        self.recipients: list[Recipient] = []
        if urls := settings.notify_urls():
            from cellvigil.runtime.notifier import recipients  # Apprise is slow to load

            self.recipients = recipients(urls)
        for name, url in read_contacts(settings.contacts).items():
            _contact(name, url)  # likewise
        if settings.models and not settings.models.is_dir():
            raise CellvigilError(f"{settings.models} is no folder. Give --models one that holds folders of models.")

    def __enter__(self) -> Self:
        settings = self.settings
        with ExitStack() as parts:
            # Ports come first: one that is taken is then reported at once, and before anything is written.
            context = parts.enter_context(guarded_context(self._keys))

            def socket(setting: str, kind: int, largest_request: int = 2**16) -> Socket | None:
                if not (address := getattr(settings, setting)):
                    return None
                return parts.enter_context(bind(context, kind, address, setting, self._keys, largest_request))

            self._publisher, replay = socket("publish", zmq.PUB), socket("replay", zmq.ROUTER)
            intake = socket("intake", zmq.ROUTER, LARGEST_PARCEL_BYTES)
            if settings.http:
                from cellvigil.runtime.http import HttpServer

                parts.callback(HttpServer(settings.http, self._keys, self.metrics.before(self._pages)).close)
            parts.enter_context(_claim(settings.folder()))
            self._earlier = _earlier_runs(settings.folder()) if self._meets_many else {}
            if replay:
                replies = ReplayService(replay, self._heads, self.summarise, self.mark, self.resume)
                parts.enter_context(closing(replies)).start()
            self._notifiers = parts.enter_context(ExitStack())
            for recipient in self.recipients:
                self._notify(recipient, self._heads)
            parts.callback(self._notify_contacts)  # of a run that was shorter than a tick
            parts.callback(self._close_runs)
            method, most = pack(self._method), self._most_workers
            workers = Cluster(settings.cluster, method, most) if settings.cluster else LocalWorkers(method, most)
            self._workers = workers
            parts.push(lambda kind, *_: workers.close(abruptly=kind is not None))
            workers.wait_until_ready()
            self._exporter = parts.enter_context(ThreadPoolExecutor(1, "cellvigil-export"))
            self.monitor = Monitor(settings.folder(), settings.heartbeat_url(), self._seconds_per_frame, self._tend)
            parts.callback(self.monitor.close)
            self._scheduler = parts.enter_context(closing(Scheduler(workers, self.metrics)))
            if intake and replay:
                address = replay.getsockopt_string(zmq.LAST_ENDPOINT)
                service = IntakeService(intake, self.deliver, lambda: (self.has_room, self.monitor.has_space), address)
                parts.enter_context(closing(service)).start()
            self._parts = parts.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._parts.close()
        if kind is None:
            self.check()

    def check(self) -> None:
        """Raise what has stopped the daemon, if anything has."""
        if self._scheduler and self._scheduler.failure:
            raise self._scheduler.failure

    @property
    def has_room(self) -> bool:
        """Whether a source that can wait should deliver another frame now."""
        return self._scheduler is not None and self._scheduler.has_room and self.monitor.has_space

    def deliver(
        self,
        parcel: Parcel,
        complain: Callable[[str], None] | None = None,
        live: bool = True,
        origin: Origin | None = None,
    ) -> Future[None]:
        """Take a frame, a mark or the end of a run. The future is done once that is committed.

        Unless it is `live`, this waits for the workers. If the settings do not suffice for a frame, it is rejected
        and `complain` is told why; without one, this raises.
        """
        assert self._scheduler
        run, origin = self.run(parcel.run, config=parcel.config), origin or Origin()
        if parcel.mark:
            if not run.finished:
                run.mark(parcel.mark)
            return _done()
        if parcel.frame is None:
            finished = _done() if run.finished and live else self._scheduler.finish(run)
            return self._exporter.submit(self._export_when, finished, run)
        if run.finished and live:  # its sender missed the last receipts
            return _done()
        self._last_arrival = time.monotonic()
        config = self.config(run.folder)
        try:
            work = calibrate(parcel.frame, settings := config.settings)
            if isinstance(work, Exposure) and config.settle(run) != settings:  # the file changed just now
                work = calibrate(parcel.frame, config.settings)
        except CellvigilError as error:
            if complain is None:
                raise
            complain(str(error))
            work = turn_away(parcel.frame, self.settings, "rejected", str(error))
        interval_s = float(self.settings.interval or parcel.frame.interval_s or 0)
        patience_s = math.inf if origin.waited_s is None else self.settings.max_latency or max(2 * interval_s, 10)
        if live:
            self.monitor.note_arrival(run, parcel.frame.stamp, interval_s)
        return self._scheduler.submit(run, work, origin, patience_s if live else None)

    def export(self, run: Run) -> None:
        """Write the tables as they stand, in the background."""
        self._exporter.submit(self._export_when, _done(), run)

    def mark(self, text: str) -> str:
        """Note a moment in the newest run that is going on, and return that run's id."""
        going = [run for run in list(self._runs.values()) if run.summary.is_going_on]
        if not going:
            raise CellvigilError("No run is going on. Mark the moment once the first frame has arrived.")
        going[-1].mark(text)
        return going[-1].id

    def resume(self) -> str:
        """End the pause of the acquisition, and return the id of its run."""
        if not (self.runner and self.runner.is_paused() and self._runs):
            raise CellvigilError("This daemon runs no paused acquisition. With attach, use core.mda.set_paused(False).")
        self.runner.set_paused(False)
        return list(self._runs.values())[-1].id

    def summarise(self) -> Summary:
        age = None if self._last_arrival is None else round(time.monotonic() - self._last_arrival, 3)
        waiting = self._scheduler.waiting if self._scheduler else 0
        runs, free = (
            [run.summary for run in list(self._runs.values())],
            self.monitor.free_bytes if self._scheduler else None,
        )
        return Summary(self.settings.instrument, self._worker_count, waiting, age, runs, free)

    def outcomes(self) -> list[tuple[Path, RunSummary]]:
        return [(run.folder, run.summary) for run in self._runs.values()]

    def run(self, run_id: str, folder: Path | None = None, config: bytes = b"") -> Run:
        """The run of that id, which is begun or taken up when first asked for. `config` becomes its settings file."""
        if run_id not in self._runs:
            out = self.settings.folder()
            folder = folder or (out / run_id if self._meets_many else out)
            if config and not folder.exists():
                folder.mkdir()
                (folder / run_config.FILE).write_bytes(config)
            (own := self.config(folder)).follow(None)
            self._runs[run_id] = Run(folder, run_id, own.settings, own.method, self._announce)
            own.follow(self._runs[run_id])
        return self._runs[run_id]

    def config(self, folder: Path) -> RunConfig:
        """Of the run that has, or will have, that folder."""
        if folder not in self._configs:
            self._configs[folder] = RunConfig(folder, self.settings, self._method, method_of)
        return self._configs[folder]

    @property
    def _worker_count(self) -> int:
        return self._workers.count if self._workers else 0

    def _tend(self) -> None:
        for run in list(self._runs.values()):
            # A file among the images is left to their follower, since a share that is gone may hang its reader.
            if not run.finished and (config := self._configs[run.folder]).source == run.folder:
                config.follow(run)
        self._notify_contacts()

    def _notify_contacts(self) -> None:
        for name, url in [item for config in list(self._configs.values()) for item in config.addresses.items()]:
            if url not in self._contacted:
                self._contacted.add(url)
                try:
                    self._notify(_contact(name, url), partial(self._heads_for, url))
                except CellvigilError as error:
                    log.error("%s", error)

    def _notify(self, recipient: "Recipient", heads: Callable[[], Heads]) -> None:
        from cellvigil.runtime.notifier import Notifier

        self._notifiers.callback(Notifier(recipient, heads, self._earlier, self._backlog_at).close)

    def _heads_for(self, url: str) -> Heads:
        runs = [run for run in list(self._runs.values()) if url in self._configs[run.folder].addresses.values()]
        return {run.id: (run.folder, run.seq) for run in runs}

    def _heads(self) -> Heads:
        return self._earlier | {run.id: (run.folder, run.seq) for run in list(self._runs.values())}

    def _backlog_at(self, run_id: str) -> float:
        return next((run.backlog_at for run in list(self._runs.values()) if run.id == run_id), 0.0)

    def _seconds_per_frame(self) -> float | None:
        times_s = list(self._scheduler.work_s) if self._scheduler else []
        return median(times_s) / self._worker_count if times_s else None

    def _announce(self, message: Message, body: bytes) -> None:
        with self._publishing:  # a run's first message comes from the thread that opened it
            if self._publisher:
                self._publisher.send_multipart([message.topic.encode(), body])
            self.metrics.count(message)
            for observer in self.observers:
                observer(message)

    def _export_when(self, finished: Future[None], run: Run) -> None:
        finished.result()
        is_one_of_many, is_last = run.folder != self.settings.out, run.finished
        try:
            export(run.folder)
        except Exception as error:  # the results are safe in the journal, and other runs must go on
            if is_last and not is_one_of_many:
                raise
            log.error("The tables of run %s are not written. %s", run.id, error)
        if is_last and is_one_of_many:
            run.close()  # so that its folder can be archived

    def _close_runs(self) -> None:
        for run in self._runs.values():
            with closing(run):
                if not run.finished and self._scheduler and not self._scheduler.failure:
                    run.commit([RunStatus(state="stopped")])


def _contact(name: str, url: str) -> "Recipient":
    from cellvigil.runtime.notifier import Recipient

    return Recipient(url, repr(name), "--contacts")


def _done() -> Future[None]:
    future: Future[None] = Future()
    future.set_result(None)
    return future


def _claim(folder: Path) -> AbstractContextManager[object]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(folder / ".lock", thread_local=False).acquire(blocking=False)
    except filelock.Timeout as error:
        raise CellvigilError(f"Another cellvigil is writing to {folder}. Stop it, or choose another --out.") from error
    except OSError as error:
        raise CellvigilError(f"Cannot write to {folder} ({error.strerror}). Choose another --out.") from error


def _earlier_runs(out: Path) -> Heads:
    """The oldest first."""
    runs = []
    for folder in run_folders(out):
        try:
            with closing(Journal(folder)) as journal:
                began_at = next((decode(body).published_at for body in journal.bodies("status/run/")), 0.0)
                runs.append((began_at, folder, journal.last_seq()))
        except CellvigilError as error:
            log.warning("%s", error)
    return {folder.name: (folder, last_seq) for _, folder, last_seq in sorted(runs)}
