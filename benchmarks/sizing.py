"""What a frame costs a worker, the daemon and a cluster, and what follows from that for 96 to 1,536 fields.

    python benchmarks/sizing.py [--simulate WIDTH HEIGHT CELLS]

One simulated field is analysed until its windows are full. Its last frame is then committed to runs whose alert rules
have followed that many fields for as long. Needs the `cluster` extra and an otherwise idle machine.
"""

import argparse
import math
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from distributed import LocalCluster
from msgspec import structs
from threadpoolctl import threadpool_limits

from cellvigil.alerts.tally import Tally
from cellvigil.alerts.watch import Policy, replay
from cellvigil.codec import pack
from cellvigil.frames import Exposure, Stamp
from cellvigil.plate import PlateMap
from cellvigil.protocol import RunSummary
from cellvigil.runtime.cluster import Cluster
from cellvigil.runtime.daemon import method_of
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.run import Run
from cellvigil.runtime.workers import Outcome, run_step
from cellvigil.settings import Settings
from cellvigil.simulation.scenes import plain_scene

FIELDS, INTERVALS_MIN = (96, 384, 768, 1536), (10, 2)
FRAMES, REPEATS, LOAD = 24, 30, 0.7  # the load leaves room to catch up


def timed(action: Callable[[int], object], repeats: int = REPEATS) -> list[float]:
    seconds = []
    for number in range(repeats):
        began = time.perf_counter()
        action(number)
        seconds.append(time.perf_counter() - began)
    return seconds


def commit_seconds(fields: int, outcome: Outcome, tallies: list[Tally], folder: Path) -> float:
    """The mean, since every few commits pay for a checkpoint of SQLite."""
    names = [f"p{number}" for number in range(fields)]
    history = (structs.replace(tally, field=name) for tally in tallies for name in names)
    with closing(Journal(folder, create=True)) as journal:
        journal.put_record("watch", pack(replay(Policy(), PlateMap(), history)[0]))
        journal.put_record("summary", pack(RunSummary("sizing", live=dict.fromkeys(names, 500))))
    with closing(Run(folder, "sizing", Settings(), method_of(Settings()), lambda *_: None)) as run:
        for name in names[:REPEATS]:
            run.journal.put_state(name, outcome.state[::-1], flushed=False)

        def commit(number: int) -> None:
            assert outcome.picture
            messages = [structs.replace(message, field=names[number]) for message in outcome.messages]
            run.journal.state(names[number])
            run.keep(names[number], FRAMES, outcome.picture)
            run.commit(messages, names[number], outcome.state, interval_s=600.0)

        return sum(timed(commit)) / REPEATS


def dask_seconds(method: bytes, saved: bytes, exposure: Exposure) -> float:
    """From sending a task to having its outcome, less the analysis."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as local,
        closing(Cluster(local.scheduler_address, method, 1)) as cluster,
    ):
        cluster.wait_until_ready()
        outcomes: list[Outcome] = []
        walls = timed(lambda _: outcomes.append(cluster.submit(method, saved, exposure).result()), 10)
    return median(wall - sum(outcome.seconds.values()) for wall, outcome in zip(walls, outcomes, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--simulate", type=int, nargs=3, default=(1392, 1040, 500), metavar=("WIDTH", "HEIGHT", "CELLS")
    )
    width, height, cells = parser.parse_args().simulate
    scene, method = plain_scene((height, width), cells, seed=0), pack(method_of(Settings()))
    outcomes: list[Outcome] = []
    for frame in range(FRAMES):
        scene.culture.advance(600)
        exposure = Exposure(Stamp("p0", "p0", frame, 600.0 * frame), scene.snap()[0], scene.optics.pixel_size_um, 600.0)
        outcomes.append(run_step(method, outcomes[-1].state if outcomes else None, exposure))
    last, step_s = outcomes[-1], median(sum(outcome.seconds.values()) for outcome in outcomes[-6:])
    tallies = [tally for outcome in outcomes[:-1] if (tally := Tally.of("p0", outcome.messages, 600.0))]
    dask_s = dask_seconds(method, outcomes[-2].state, exposure)
    sent = len(method) + 2 * len(last.state) + exposure.planes[0].nbytes + len(pack(last.picture))
    print(f"A frame of {width} x {height} px with {cells} cells: {1000 * step_s:.0f} ms on a worker, ", end="")
    print(
        f"{1000 * dask_s:.0f} ms more through Dask; {sent / 1e6:.1f} MB sent; {len(last.state) / 1e6:.1f} MB of state"
    )
    print(
        "\n| Fields | Commit | Interval | Local workers | Cluster workers | Daemon busy | Network |\n"
        + "|---" * 7
        + "|"
    )
    for fields in FIELDS:
        with TemporaryDirectory() as scratch:
            commit_s = commit_seconds(fields, last, tallies, Path(scratch))
        for minutes in INTERVALS_MIN:
            rate = fields / (60 * minutes)  # frames a second
            local, remote = (math.ceil(rate * seconds / LOAD) for seconds in (step_s, step_s + dask_s))
            print(
                f"| {fields:,} | {1000 * commit_s:.0f} ms | {minutes} min | {local} | {remote} "
                f"| {rate * commit_s:.0%} | {8 * rate * sent / 1e6:,.0f} Mbit/s |"
            )


if __name__ == "__main__":
    threadpool_limits(1)  # as in a worker
    main()
