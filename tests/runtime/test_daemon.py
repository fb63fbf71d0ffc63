import shutil
import signal
import sys
import tracemalloc
from contextlib import closing

import psutil
import pytest
import tifffile

import cellvigil
from cellvigil.runtime.daemon import Daemon, method_of
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.run import Run
from cellvigil.settings import Settings, make_settings
from cellvigil.sources.parcels import Parcel
from helpers import (
    CALIBRATION,
    INTERVAL,
    PIXEL_UM,
    command,
    eventually,
    free_addresses,
    journalled,
    options,
    parcel,
    run_cli,
    running,
    table,
    tables,
)


def analyze(path, out, **more):
    return cellvigil.analyze(path, out, **{"pixel_size": PIXEL_UM, "interval": INTERVAL} | more)


def test_each_of_several_fields_on_two_workers_gets_the_results_that_it_gets_alone(movie_folder, reference, tmp_path):
    for name in "abc":
        shutil.copytree(movie_folder, tmp_path / "plate" / name)
    analyze(tmp_path / "plate", tmp_path / "out", workers=2)
    for name in ("cells", "tracks", "events"):
        alone = table(reference, name)
        assert table(tmp_path / "out", name) == [row | {"field": f"p{n}"} for n in range(3) for row in alone]


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(("stop", "code"), [("SIGINT", 0), ("SIGTERM", 0), ("SIGKILL", -9)])
def test_the_same_command_resumes_a_stopped_run(movie_folder, reference, tmp_path, stop, code):
    addresses = free_addresses("replay")
    arguments = ["analyze", movie_folder, "--out", tmp_path, *CALIBRATION]
    with (
        running(command(*arguments, *options(addresses))) as process,
        cellvigil.Subscriber(addresses["replay"], "frame/") as frames,
    ):
        next(report for report in frames if report.frame >= 3)
        workers = psutil.Process(process.pid).children()
        process.send_signal(getattr(signal, stop))
        assert process.wait() == code
    eventually(lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers))
    assert run_cli(*arguments).returncode == 0
    assert tables(tmp_path) == tables(reference)
    messages = journalled(tmp_path)
    assert [message.seq for message in messages] == list(range(1, len(messages) + 1))
    assert "resumed" in [message.state for message in messages if isinstance(message, cellvigil.RunStatus)]


def test_a_killed_worker_is_replaced_and_a_repeated_frame_ignored(movie, reference, tmp_path):
    others = set(psutil.Process().children())
    with Daemon(make_settings({"out": tmp_path, "workers": 1})) as daemon:
        for frame in [*range(20), 18, 19, *range(20, len(movie))]:
            daemon.deliver(parcel(movie[frame], frame), live=False)
            if frame == 10:
                (worker,) = (
                    p for p in set(psutil.Process().children()) - others if "popen_loky" in " ".join(p.cmdline())
                )
                worker.kill()
        daemon.deliver(Parcel("run", None)).result()
    assert tables(tmp_path) == tables(reference)


def test_export_of_an_open_run_marks_what_is_undecided_and_decides_nothing(movie, reference, tmp_path):
    with Daemon(make_settings({"out": tmp_path})) as daemon:
        for frame, image in enumerate(movie):
            daemon.deliver(parcel(image, frame), live=False).result()
        assert run_cli("export", tmp_path).returncode == 0
        early = table(tmp_path, "cells")
        assert {int(row["frame"]) for row in early if row["final"] == "false"} == set(range(18, 36))
        assert [row | {"final": "true"} for row in early] == table(reference, "cells")
        daemon.deliver(Parcel("run", None)).result()
    assert tables(tmp_path) == tables(reference)


def test_overload_skips_fairly_and_accounts_for_every_frame(movie, tmp_path):
    with Daemon(make_settings({"out": tmp_path, "workers": 1, "max_latency": "0.3s"})) as daemon:
        for frame in range(6):
            burst = [daemon.deliver(parcel(movie[frame].repeat(3, 0).repeat(3, 1), frame, f"p{n}")) for n in range(24)]
            burst[-1].result()
        daemon.deliver(Parcel("run", None)).result()
    frames = table(tmp_path, "frames")
    assert len(frames) == 6 * 24
    assert {(row["status"], row["reason"]) for row in frames} == {
        ("analysed", ""),
        ("skipped", "overload: waited longer than 0.3 s"),
    }
    assert ("overload", "run", "firing") in [(r["rule"], r["scope"], r["state"]) for r in table(tmp_path, "alerts")]
    turns = [sum(row["status"] == "analysed" for row in frames if row["field"] == f"p{n}") for n in range(24)]
    # First come, first served would give all the turns to the same few fields. The first two may find the worker idle.
    assert 2 * sum(map(bool, turns)) >= min(24, sum(turns[2:]))


def test_the_end_decides_every_field_of_a_plate_that_is_larger_than_the_schedulers_room(movie, tmp_path):
    fields = [f"p{number}" for number in range(40)]
    with Daemon(make_settings({"out": tmp_path, "workers": 1})) as daemon:
        for field in fields:
            daemon.deliver(parcel(movie[0][:128, :128], 0, field), live=False)
        daemon.deliver(Parcel("run", None)).result()
    assert [(row["field"], row["final"]) for row in table(tmp_path, "frames")] == [(field, "true") for field in fields]


def test_runs_that_are_over_hold_no_model(tmp_path):
    method = method_of(Settings())
    tracemalloc.start()
    runs = [Run(tmp_path / name, name, Settings(), method, lambda *_: None) for name in "abc"]
    for run in runs:
        run.close()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < len(method.model.network)


def test_nothing_is_published_before_it_is_committed(movie_folder, tmp_path):
    committed = []

    def look(message):
        with closing(Journal(tmp_path)) as journal:
            committed.append(journal.last_seq() >= message.seq)

    analyze(movie_folder / "t0.tif", tmp_path, on_message=look)
    assert committed == [True] * 5


def test_a_finished_run_can_be_asked_for_again_but_not_mixed_with_another(movie, movie_folder, reference, tmp_path):
    out = shutil.copytree(reference, tmp_path / "out")
    assert analyze(movie_folder, out).frames == {"analysed": 36}
    tifffile.imwrite(tmp_path / "other.tif", movie[::-1])
    with pytest.raises(cellvigil.CellvigilError, match="results of other images"):
        analyze(tmp_path / "other.tif", out)
    with pytest.raises(cellvigil.CellvigilError, match=r"began with --pixel-size 1\.3"):
        analyze(movie_folder, out, pixel_size=1.0)
    assert journalled(out) == journalled(reference)


def test_two_daemons_cannot_share_a_folder(movie_folder, tmp_path):
    with Daemon(make_settings({"out": tmp_path})):
        assert (
            "Another cellvigil is writing" in run_cli("analyze", movie_folder, "--out", tmp_path, *CALIBRATION).stderr
        )


def test_a_label_stays_text_and_a_damaged_image_is_accounted_for(movie, tmp_path):
    folder = tmp_path / "=SUM(1,2) 'µ'"
    folder.mkdir()
    for frame in (0, 2):
        tifffile.imwrite(folder / f"{frame}.tif", movie[frame])
    (folder / "1.tif").write_bytes(b"II*\0")
    analyze(folder, tmp_path / "out")
    frames = table(tmp_path / "out", "frames")
    assert [row["status"] for row in frames] == ["analysed", "rejected", "analysed"]
    assert frames[0]["label"] == "'=SUM(1,2) 'µ'"
