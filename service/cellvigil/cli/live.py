"""The commands that follow microscopes: demo, watch, acquire, serve and fleet."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec import structs

from cellvigil.api import pages_for
from cellvigil.cli.terminal import Narrator, console, sign_off, stop_signal, wait_for
from cellvigil.errors import CellvigilError
from cellvigil.keys import Keys
from cellvigil.runtime.daemon import Daemon, method_of
from cellvigil.runtime.journal import FILE
from cellvigil.settings import Duration, Settings

_OUTPUTS = ("publish", "replay", "http")


def demo(fast: bool, settings: Settings) -> None:
    stop = stop_signal()
    from cellvigil.runtime.acquisition import run_acquisition
    from cellvigil.simulation import plate
    from cellvigil.simulation.microscope import virtual_microscope

    out = settings.out or Path(time.strftime("cellvigil-demo-%Y%m%d-%H%M%S"))
    unknown = dict.fromkeys(
        ("intake", "pixel_size", "cell_diameter", "channel", "death_stain", "background_channel")
    )  # a shared --config may set them
    settings = structs.replace(settings.with_ports(*_OUTPUTS), out=out, **unknown)
    wells = plate.DemoPlate(profile=method_of(settings).model.weights.profile)
    settings = structs.replace(settings, interval=Duration(wells.interval_s))
    core = virtual_microscope(wells.picture, plate.SHAPE, "uint16", wells.pixel_size_um)
    narrator = Narrator(plate.FRAMES * len(plate.WELLS))
    with _daemon(settings, narrator, most_fields=len(plate.WELLS)) as daemon, narrator.shown():
        _greet(daemon)
        console.print(wells.story)
        run_acquisition(daemon, core, wells.sequence(0 if fast else 1), stop, live=not fast)
        if console.is_terminal and not (fast or stop.is_set()):
            console.print("The simulation is over. The dashboard stays until you press Ctrl-C.")
            wait_for(stop)
    for run in daemon.summarise().runs:
        sign_off(run, out)


def watch(path: Path, settings: Settings) -> None:
    stop = stop_signal()
    from cellvigil.runtime.watching import Watcher, check_path

    settings = structs.replace(settings.with_ports(*_OUTPUTS), intake=None)
    check_path(path, settings)
    with _daemon(settings, Narrator(None), meets_many=True) as daemon, _awake():
        _greet(daemon)
        console.print(f"Watching {path}.")
        Watcher(daemon, path).run(stop)
    for folder, run in daemon.outcomes():
        sign_off(run, folder)


def acquire(sequence: Path, mm_config: Path, settings: Settings) -> None:
    stop = stop_signal()
    from cellvigil.runtime.acquisition import check_plan, load_hardware, load_reactions, load_sequence, run_acquisition
    from cellvigil.sources.archive import Archive

    settings, images = structs.replace(settings.with_ports(*_OUTPUTS), intake=None), settings.folder() / "images"
    if images.exists() or (settings.folder() / FILE).exists():
        raise CellvigilError(
            f"{settings.out} holds an earlier run, which a new one would overwrite. Choose another --out."
        )
    plan, core = load_sequence(sequence), load_hardware(mm_config)
    check_plan(plan, core, settings)
    reactions = load_reactions(settings.closed_loop, core) if settings.closed_loop else None
    with _daemon(settings, Narrator(None)) as daemon, _awake():
        _greet(daemon)
        run_acquisition(daemon, core, plan, stop, keep=Archive(images).save, reactions=reactions)
    for run in daemon.summarise().runs:
        sign_off(run, settings.out)


def serve(settings: Settings) -> None:
    stop, settings = stop_signal(), settings.with_ports(*_OUTPUTS, "intake")
    with _daemon(settings, Narrator(None)) as daemon, _awake():
        _greet(daemon)
        console.print(f"Ready for cellvigil.attach(core) on {settings.intake}.")
        while not stop.wait(0.2):
            daemon.check()


def fleet(file: Path, settings: Settings) -> None:
    stop = stop_signal()
    from cellvigil.runtime.http import HttpServer
    from cellvigil.web.fleet import fleet_page, read_fleet

    address, keys = settings.http or "127.0.0.1:8751", Keys.at(settings.keys)
    with closing(HttpServer(address, keys, fleet_page(read_fleet(file)))):
        console.print(f"The fleet page is at http://{address}/ until you press Ctrl-C.")
        wait_for(stop)


def _daemon(settings: Settings, narrator: Narrator, **more: Any) -> Daemon:
    return Daemon(settings, narrator, pages=pages_for(settings), **more)


@contextmanager
def _awake() -> Iterator[None]:
    from wakepy import keep

    with keep.running(on_fail="pass") as mode:
        if not mode.active:
            console.print("This PC cannot be kept awake from here: see that it does not go to sleep.")
        yield


def _greet(daemon: Daemon) -> None:
    settings, told = daemon.settings, ", ".join(recipient.name for recipient in daemon.recipients)
    console.print(f"Alerts go to {told}." if told else "Nobody will be notified of alerts: see --notify.")
    if not settings.heartbeat_url():
        console.print("Nobody will notice if this PC dies: see --heartbeat.")
    console.print(f"Writing to {settings.out}. Publishing on {settings.publish}; replay on {settings.replay}.")
    console.print(f"The dashboard is at http://{settings.http}/. Try `cellvigil status` or `cellvigil listen event/`.")
