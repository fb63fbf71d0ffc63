"""How long the dashboard takes to serve each page's data for a very large run.

    python benchmarks/dashboard.py [FIELDS FRAMES]

One simulated field of 1392 x 1040 px with 500 cells is analysed for 40 frames. Its messages are then repeated in time
and entered under every field's name, as the daemon would enter them. Only the first field gets its cells and all its
pictures, which no other field's page reads. For 384 x 1,000 this takes about five minutes and 1 GB of temporary files.
"""

import argparse
import time
import urllib.request
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import msgspec
import tifffile
from msgspec import structs

import cellvigil
from cellvigil.alerts.tally import Tally
from cellvigil.alerts.watch import Policy, Watch
from cellvigil.codec import pack
from cellvigil.protocol import RunSummary
from cellvigil.runtime import catalogue
from cellvigil.runtime.http import HttpServer
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.pictures import Pictures
from cellvigil.simulation.culture import HOUR
from cellvigil.simulation.scenes import plain_scene
from cellvigil.web.app import dashboard

LOOP, ADDRESS = 40, "127.0.0.1:8759"


def one_field(scratch: Path) -> list[list]:
    """The messages of each step."""
    scene, steps = plain_scene((1040, 1392), 500, seed=0), []
    scene.culture.death_rate = 0.02 / HOUR
    (scratch / "movie").mkdir()
    for frame in range(LOOP):
        scene.culture.advance(600)
        tifffile.imwrite(scratch / f"movie/{frame}.tif", scene.snap()[0])

    def keep(message: cellvigil.Message) -> None:
        if isinstance(message, cellvigil.FrameReport):
            steps.append([])
        if hasattr(message, "field") and getattr(message, "status", "") != "announced":
            steps[-1].append(message)

    cellvigil.analyze(scratch / "movie", scratch / "run", pixel_size=1.3, interval="10min", on_message=keep)
    return steps


def enlarge(small: Path, large: Path, steps: list[list], fields: int, frames: int) -> int:
    """Returns the `seq` of an alert about a whole well."""
    seq, watch = 0, Watch(Policy())
    large.mkdir()
    with closing(Journal(large, create=True)) as journal, closing(Pictures(large)) as pictures:
        catalogue.catch_up(journal)
        with closing(Journal(small)) as source, closing(Pictures(small)) as taken:
            journal.put_record("method", source.record("method"))
            shots = [taken.get("p0", frame) for frame in range(LOOP)]
        for frame in range(frames):
            later, messages = frame - frame % LOOP, []
            for number in range(fields):
                name, well = f"p{number}", f"{chr(65 + number // 48 % 16)}{number // 4 % 12 + 1}"
                own = [
                    structs.replace(m, field=name, label=well, frame=m.frame + later, time_s=(m.frame + later) * 600.0)
                    for m in steps[frame % LOOP]
                    if not (number and isinstance(m, cellvigil.Tracks))
                ]
                if frame < LOOP:
                    watch.add(Tally.of(name, own, 600))
                if not number or frame >= frames - 4:
                    pictures.put(name, frame, shots[frame % LOOP], 4e9)
                messages += own
            if frame == frames - 1:
                alert = {"rule": "death_surge", "scope": "well-A1", "state": "firing", "message": "", "since_s": 0.0}
                messages.append(cellvigil.Alert(**alert, frame=frame, time_s=frame * 600.0))
            messages = [structs.replace(m, seq=number) for number, m in enumerate(messages, start=seq + 1)]
            with journal.transaction(writes=True):
                for message in messages:
                    if not isinstance(message, cellvigil.Candidate):  # no page reads these
                        journal.append(message.seq, message.topic, msgspec.json.encode(message))
                catalogue.enter(journal, messages, seq := seq + len(messages), 0.2)
        journal.put_record("watch", pack(watch))
        journal.put_record("summary", pack(RunSummary("run", frame=frames - 1, firing={"death_surge/well-A1": ""})))
    return seq


def main(scratch: Path, fields: int, frames: int) -> None:
    alert = enlarge(scratch / "run", scratch / "large", one_field(scratch), fields, frames)
    middle = f"fields/p0/frames/{frames // 2 + 15}"
    pages = ["plate", "alerts", "health", "fields/p0", "fields/p0/cells.svg", middle, f"{middle}.jpg?thumbnail"]
    pages += ["fields/p0/lineage/7", "events", "events?field=p0", f"events?alert={alert}", "questions", "training"]
    with closing(HttpServer(ADDRESS, None, dashboard(scratch / "large"))):
        print(f"{fields} fields x {frames} frames{'first ms':>18}{'median ms':>11}{'kB':>7}")
        for page in ["", *pages]:
            times_ms = []
            for _ in range(5):
                began = time.perf_counter()
                with urllib.request.urlopen(f"http://{ADDRESS}/api/runs" + f"/run/{page}" * bool(page)) as reply:
                    size = len(reply.read())
                times_ms.append(1000 * (time.perf_counter() - began))
            print(f"{page or 'runs':36}{times_ms[0]:6.0f}{median(times_ms):11.0f}{size / 1000:7.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fields", type=int, nargs="?", default=384)
    parser.add_argument("frames", type=int, nargs="?", default=1000)
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        main(Path(name), options.fields, options.frames)
