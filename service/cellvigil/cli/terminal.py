"""What the commands share at the terminal: telling the user what happens, and hearing them say stop."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.logging import RichHandler
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from cellvigil.messages import Alert, FrameReport, Mark, Message, RunStatus
from cellvigil.protocol import RunSummary

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)  # labels are the user's text
logging.getLogger("cellvigil").addHandler(RichHandler(console=console, show_path=False))
logging.getLogger("cellvigil").setLevel(logging.INFO)


def stop_signal() -> threading.Event:
    """Set by SIGINT or SIGTERM. A second signal ends the program at once; what is committed stays."""
    stop, numbers = threading.Event(), (signal.SIGINT, signal.SIGTERM)

    def handle(*_: object) -> None:
        stop.set()
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)

    for number in numbers:
        signal.signal(number, handle)
    return stop


def wait_for(stop: threading.Event) -> None:
    while not stop.wait(0.2):  # on Windows, a wait without an end cannot be interrupted
        pass


class Narrator:
    """A progress bar if the number of frames is known, and a line for each message that needs attention."""

    def __init__(self, frames: int | None) -> None:
        columns = BarColumn(), MofNCompleteColumn(), "frames", TimeRemainingColumn()
        hidden = frames is None or not console.is_terminal
        self._bar = Progress(*columns, console=console, transient=True, refresh_per_second=4, disable=hidden)
        self._task, self._is_daemon = self._bar.add_task("", total=frames), frames is None
        self._last_reasons, self._has_doubted = dict[str, str](), False

    @contextmanager
    def shown(self) -> Iterator["Narrator"]:
        with self._bar:
            yield self

    def __call__(self, message: Message) -> None:
        match message:
            case FrameReport():
                self._bar.advance(self._task)
                kind = message.reason.partition(":")[0]
                if kind and kind != self._last_reasons.get(message.field):
                    console.print(
                        f"{message.label}, frame {message.frame}: {message.status}, {message.reason}", style="yellow"
                    )
                self._last_reasons[message.field] = kind
                if message.is_unfamiliar and not self._has_doubted:
                    self._has_doubted = True
                    remedy = "Check the pixel size and --profile, or teach it with `cellvigil train`."
                    console.print(
                        f"{message.label} looks unlike anything that the model knows. {remedy}", style="yellow"
                    )
            case Alert():
                style = "bold red" if message.state == "firing" else "green"
                console.print(
                    f"{message.rule} {message.state} at frame {message.frame}. {message.message}", style=style
                )
            case Mark():
                console.print(f"Marked after frame {message.frame}: {message.text}")
            case RunStatus() if self._is_daemon:
                console.print(f"Run {message.run} {message.state}.")


def describe(run: RunSummary) -> str:
    frames = ", ".join(f"{count} {status}" for status, count in sorted(run.frames.items())) or "none"
    events = f"Divisions: {run.events.get('mitosis', 0)}. Deaths: {run.events.get('death', 0)}."
    counts = [live for live in run.live.values() if live is not None]
    return f"Frames: {frames}. {events}" + f" Live cells at last count: {sum(counts)}." * bool(counts)


def sign_off(run: RunSummary, folder: object) -> None:
    console.print(describe(run))
    if run.state == "finished":
        console.print(f"The tables are in {folder}. To see the run: cellvigil view {folder}")
    else:
        console.print(f"Stopped and saved. For the tables so far, run: cellvigil export {folder}")
