"""The commands that talk to a running daemon: listen, status, mark and resume; and keys and notify-test."""

import sys
from pathlib import Path

import msgspec

from cellvigil.alerts.digest import title
from cellvigil.cli.terminal import console, describe, stop_signal
from cellvigil.client import control
from cellvigil.client.subscriber import Subscriber
from cellvigil.errors import CellvigilError
from cellvigil.keys import DAEMON_SECRET, Keys
from cellvigil.messages import RunStatus
from cellvigil.settings import PORTS, Settings


def listen(prefixes: list[str], run: str | None, after: int, settings: Settings) -> None:
    if after and not run:
        raise CellvigilError("--after counts the messages of one run. Name it with --run ID.")
    address, stop, was_connected = settings.replay or PORTS["replay"], stop_signal(), True
    asked = [*prefixes, "status/"] if prefixes else []
    with Subscriber(address, asked, run, {run: after} if run else None, keys=settings.keys) as subscriber:
        while not stop.is_set():
            for message in subscriber.poll(0.5):
                if message.topic.startswith(tuple(prefixes) or ""):
                    sys.stdout.buffer.write(msgspec.json.encode(message) + b"\n")
                    sys.stdout.buffer.flush()
                if stop.is_set() or (run and isinstance(message, RunStatus) and message.state == "finished"):
                    return
            if run and subscriber.connected and not subscriber.knows(run):
                raise CellvigilError(f"The daemon has no run {run}. `cellvigil status` lists its runs.")
            if was_connected and not subscriber.connected:
                console.print(f"No daemon answers at {address}. Waiting for one.")
            was_connected = subscriber.connected


def status(json: bool, settings: Settings) -> None:
    summary = control.fetch_summary(settings.replay or PORTS["replay"], settings.keys)
    if json:
        sys.stdout.buffer.write(msgspec.json.encode(summary) + b"\n")
        return
    age = "none yet" if summary.last_frame_age_s is None else f"{summary.last_frame_age_s:.0f} s ago"
    print(f"{summary.instrument}. Workers: {summary.workers}. Frames waiting: {summary.waiting}. Last frame: {age}.")
    for run in summary.runs:
        print(f"Run {run.run}, {run.state}. Fields: {len(run.live)}. {describe(run)}")
        for alert, text in run.firing.items():
            print(f"  FIRING {alert}: {text}")


def mark(text: str, settings: Settings) -> None:
    console.print(f"Marked in run {control.mark(text, settings.replay or PORTS['replay'], keys=settings.keys)}.")


def resume(settings: Settings) -> None:
    console.print(f"Run {control.resume(settings.replay or PORTS['replay'], settings.keys)} goes on.")


def keys(folder: Path) -> None:
    Keys(folder).create()
    console.print(f"Give the daemon --keys {folder}. Its clients need a copy of that folder without {DAEMON_SECRET}.")


def notify_test(settings: Settings) -> None:
    from cellvigil.runtime.notifier import recipients

    if not (everyone := recipients(settings.notify_urls())):
        raise CellvigilError("There is nobody to notify. Give --notify URL, or set CELLVIGIL_NOTIFY.")
    failed = []
    for recipient in everyone:
        if recipient.send(title(settings.instrument, "test"), "Alerts will arrive here."):
            console.print(f"Sent to {recipient.name}.")
        else:
            failed.append(recipient.name)
    if failed:
        raise CellvigilError(f"Could not send to {', '.join(failed)}. Check the host, port and credentials.")
