"""Runs an acquisition in the daemon's own process."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import yaml
from pymmcore_plus import CMMCorePlus
from useq import MDASequence

from cellvigil.errors import CellvigilError
from cellvigil.runtime.calibration import choose_channels, choose_interval, choose_pixel_size
from cellvigil.runtime.daemon import Daemon
from cellvigil.runtime.run import RULES
from cellvigil.settings import Settings
from cellvigil.sources.assembly import Plane, planned_interval
from cellvigil.sources.closed_loop import ClosedLoop, check_core
from cellvigil.sources.engine import EngineListener
from cellvigil.sources.parcels import Parcel
from cellvigil.sources.reactions import Reactions, read_reactions

log = logging.getLogger(__name__)


def load_sequence(path: Path) -> MDASequence:
    remedy = "Give a useq MDASequence, as YAML or JSON."
    try:
        plan = yaml.safe_load(path.read_bytes())
        if not isinstance(plan, dict):
            raise ValueError("it holds no keys such as time_plan")
        if unknown := plan.keys() - MDASequence.model_fields.keys():  # useq would pass over a misspelt key
            raise ValueError(f"unknown key {min(map(str, unknown))}")
        sequence = MDASequence(**plan)
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise CellvigilError(f"Cannot read the sequence {path} ({_brief(error)}). {remedy}") from error
    if next(iter(sequence), None) is None:
        raise CellvigilError(f"The sequence {path} takes no images. Give it a time_plan.")
    return sequence


def load_hardware(config: Path) -> CMMCorePlus:
    core = CMMCorePlus()
    try:
        core.loadSystemConfiguration(config.resolve())
    except (OSError, RuntimeError, ValueError) as error:
        remedy = "Check --mm-config, close Micro-Manager Studio, and see `mmcore list` for the device adapters."
        raise CellvigilError(f"Cannot load the microscope from {config} ({_brief(error)}). {remedy}") from error
    return core


def load_reactions(path: Path, core: CMMCorePlus) -> Reactions:
    reactions = read_reactions(path)
    reactions.check_triggers(RULES)
    check_core(core, reactions)
    return reactions


def check_plan(sequence: MDASequence, core: CMMCorePlus, settings: Settings) -> None:
    """Whatever would keep the frames from being analysed is better heard before the first exposure."""
    choose_channels(tuple(channel.config for channel in sequence.channels) or ("0",), settings)
    choose_pixel_size(core.getPixelSizeUm(), settings)
    choose_interval(planned_interval(sequence), settings)


def run_acquisition(
    daemon: Daemon,
    core: CMMCorePlus,
    sequence: MDASequence,
    stop: threading.Event,
    live: bool = True,
    keep: Callable[[Plane], object] | None = None,
    reactions: Reactions | None = None,
) -> None:
    """Until the sequence ends or `stop` is set. Whatever befalls the analysis, the acquisition runs to its end."""
    endings: list[Future[None]] = []
    problems: set[str] = set()

    def complain(problem: str) -> None:
        if problem not in problems:
            log.error("%s", problem)
        problems.add(problem)

    def deliver(parcel: Parcel) -> None:
        try:
            if parcel.frame or parcel.mark:
                daemon.deliver(parcel, complain, live)
            elif not stop.is_set():  # stopping saves, and leaves the windows open
                endings.append(daemon.deliver(parcel))
        except Exception as error:
            complain(f"Frames are not being analysed. {error}")
            refusals[:] = [error]

    def save(plane: Plane) -> None:
        try:
            assert keep
            keep(plane)
        except OSError as error:
            complain(f"Images are not being saved ({error.strerror}).")
            refusals[:] = [error]

    refusals: list[Exception] = []
    if reactions:
        loop = ClosedLoop(core, deliver, keep and save, reactions, lambda _: daemon.settings.folder() / "extra")
        daemon.observers.append(loop.hear)
    listener = loop if reactions else EngineListener(core, deliver, keep and save)
    daemon.runner = core.mda
    with ThreadPoolExecutor(1, "cellvigil-acquisition") as thread:
        acquisition = thread.submit(core.mda.run, sequence)
        while wait([acquisition], 0.1).not_done:
            if stop.is_set() or (refusals and keep is None):  # with no images to save, there is no point in going on
                core.mda.cancel()
    listener.close()
    for error in refusals:
        raise error
    for ending in endings:
        ending.result()
    if failure := acquisition.exception():
        raise CellvigilError(
            f"The microscope stopped ({_brief(failure)}). Check the sequence against its configuration."
        )


def _brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:300]
