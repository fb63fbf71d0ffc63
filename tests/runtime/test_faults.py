"""Workers that die or hang, frames and fields that poison them, and runs that an earlier release left."""

import os
import shutil
import time
from pathlib import Path

import pytest

import cellvigil
from cellvigil.runtime import scheduler
from cellvigil.runtime.daemon import Daemon
from cellvigil.runtime.workers import LocalWorkers
from cellvigil.settings import make_settings
from cellvigil.sources.parcels import Parcel
from helpers import TABLES, parcel, run_cli, table


def statuses(out, field):
    return "".join(row["status"][0] for row in table(out, "frames") if row["field"] == field)


@pytest.mark.parametrize("poison", [(os._exit, 1), (time.sleep, 600)], ids=["crashes", "hangs"])
def test_a_frame_that_ends_its_worker_is_rejected_and_costs_no_other(analysis, movie, tmp_path, monkeypatch, poison):
    submit = LocalWorkers.submit

    class Poison:
        def __reduce__(self):  # is run by the worker that receives it
            return poison[0], poison[1:]

    def poisoned(workers, method, saved, exposure):
        is_poison = exposure is not None and (exposure.stamp.field, exposure.stamp.frame) == ("p1", 1)
        monkeypatch.setattr(scheduler, "LONGEST_STEP_S", 1 if is_poison and poison[0] is time.sleep else 120)
        return submit(workers, method, Poison() if is_poison else saved, exposure)

    monkeypatch.setattr(LocalWorkers, "submit", poisoned)
    with Daemon(make_settings({"out": tmp_path, "workers": 2})) as daemon:
        for frame in range(3):
            done = [daemon.deliver(parcel(movie[frame], frame, field), live=False) for field in ("p0", "p1")]
            done[-1].result()
        daemon.deliver(Parcel("run", None)).result()
    assert (statuses(tmp_path, "p0"), statuses(tmp_path, "p1")) == ("aaa", "ara")


def test_a_field_whose_state_is_damaged_raises_an_alert_and_stops_no_other(analysis, movie, tmp_path):
    with Daemon(make_settings({"out": tmp_path})) as daemon:
        for frame in range(6):
            for field in ("p0", "p1"):
                daemon.deliver(parcel(movie[frame], frame, field), live=False).result()
            daemon.run("run").journal.put_state("p1", b"damaged", flushed=False)
        assert run_cli("export", tmp_path).returncode == 0
        daemon.deliver(Parcel("run", None)).result()
    assert (statuses(tmp_path, "p0"), statuses(tmp_path, "p1")) == ("aaaaaa", "arrrrr")
    assert [(row["rule"], row["scope"]) for row in table(tmp_path, "alerts")] == [("frames_rejected", "p1")]


@pytest.mark.parametrize(
    "release", sorted((Path(__file__).parents[1] / "released").glob("*.zip")), ids=lambda p: p.stem
)
def test_an_open_run_of_an_earlier_release_opens_whole_and_resumes(analysis, release, tmp_path):
    """Each archive has simulated frames, and the journal and tables of a run that was stopped after 22 of them."""
    shutil.unpack_archive(release, tmp_path)
    run = tmp_path / "run"
    then = {name: table(run, name) for name in (*TABLES, "marks")}
    assert run_cli("export", run).returncode == 0
    for name, rows in then.items():
        assert all(old.items() <= new.items() for old, new in zip(rows, table(run, name), strict=True))
    summary = cellvigil.analyze(tmp_path / "frames", run, pixel_size=1.3, interval="10min")
    assert (summary.state, summary.frames) == ("finished", {"analysed": 26})
    final = [row for row in then["cells"] if row["final"] == "true"]
    assert final
    assert all(old.items() <= new.items() for old, new in zip(final, table(run, "cells")[: len(final)], strict=True))
