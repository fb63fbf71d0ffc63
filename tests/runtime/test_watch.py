"""`watch` on files that are being written."""

import shutil
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from msgspec import structs

import cellvigil
from cellvigil.model import load_model, shipped_model
from cellvigil.runtime import following, monitor, watching
from cellvigil.runtime.daemon import Daemon
from cellvigil.settings import make_settings
from cellvigil.simulation.scenes import plain_scene
from cellvigil.simulation.studio import FileStudio, NdTiffStudio, StackStudio
from helpers import SECRET, command, eventually, free_addresses, journalled, options, run_cli, running, table, tables


@pytest.fixture(autouse=True)
def _quick_clocks(analysis, monkeypatch):
    monkeypatch.setattr(following, "_LAST_FILES_S", 0.2)
    monkeypatch.setattr(monitor, "TICK_S", 0.05)


@contextmanager
def watched(path, out, **settings):
    messages, stop = [], threading.Event()

    def of(kind, **values):
        return [
            m for m in messages if isinstance(m, kind) and values.items() <= {k: getattr(m, k) for k in values}.items()
        ]

    def wait_for(count, kind, **values):
        eventually(lambda: len(of(kind, **values)) >= count or not thread.is_alive())
        assert len(of(kind, **values)) == count

    with Daemon(make_settings({"out": out, "workers": 1} | settings), messages.append, meets_many=True) as daemon:
        thread = threading.Thread(target=watching.Watcher(daemon, path).run, args=(stop,))
        thread.start()
        try:
            yield SimpleNamespace(of=of, wait_for=wait_for, thread=thread)
        finally:
            stop.set()
            thread.join()


def acquire(make, folder, images, times=None, close=True, **more):
    studio = make(folder, times or len(images), **more)
    for t, image in enumerate(images):
        studio.save(image, t)
    if close:
        studio.close()
    return studio


def another_culture(frames):
    scene = plain_scene((288, 320), cells=45, seed=7)
    return [scene.culture.advance(600) or scene.snap()[0] for _ in range(frames)]


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_kills_at_random_moments_end_in_the_tables_of_analyze(movie, reference, tmp_path):
    studio, rng = StackStudio(tmp_path / "acq_1", len(movie)), np.random.default_rng(0)
    addresses = free_addresses("publish", "replay", "http")
    arguments = ["watch", studio.folder, "--out", tmp_path / "out", *options(addresses)]
    with cellvigil.Subscriber(addresses["replay"]) as subscriber:
        heard = []
        for part in np.array_split(np.arange(len(movie)), 4):
            with running(command(*arguments)) as process:
                for t in part.tolist():
                    studio.save(movie[t], t)
                fatal = rng.choice(part)
                while not any(isinstance(m, cellvigil.FrameReport) and m.frame >= fatal for m in heard):
                    heard += subscriber.poll(0.1)
                    assert process.poll() is None, process.stderr.read()
                time.sleep(rng.uniform(0, 0.03))
    studio.close()
    before = {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in studio.folder.iterdir()}
    for _ in range(2):  # once to finish, and once to be told so
        result = run_cli(*arguments)
        assert (result.returncode, "The tables are in" in result.stderr) == (0, True)
    assert "Nobody will be notified" in result.stderr
    assert tables(tmp_path / "out") == tables(reference)
    messages = journalled(tmp_path / "out")
    assert [message.seq for message in messages] == list(range(1, len(messages) + 1))
    assert heard == messages[: len(heard)]
    assert before == {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in studio.folder.iterdir()}


def test_a_save_root_gives_a_run_for_each_acquisition_and_leaves_old_ones_alone(movie, tmp_path, monkeypatch, caplog):
    root, out = tmp_path / "root", tmp_path / "root/results"
    acquire(StackStudio, root / "last year_1", movie[:2])
    time.sleep(0.05)
    earlier = acquire(NdTiffStudio, root / "=é_1", movie[:2], times=3, close=False)
    monkeypatch.setattr(watching, "_RECENT_S", -1)
    with caplog.at_level("INFO", "cellvigil"), watched(root, out) as watch:
        watch.wait_for(2, cellvigil.FrameReport)
        earlier.save(movie[2], 2)
        watch.wait_for(1, cellvigil.RunStatus, state="finished")
        time.sleep(1)
        acquire(FileStudio, root / "next_1", movie[3:7])
        watch.wait_for(2, cellvigil.RunStatus, state="finished")
    assert "keep" in next(line for line in caplog.messages if line.startswith("This PC"))
    assert {path.parent.name: len(table(path.parent, "frames")) for path in out.glob("*/frames.csv")} == {
        "1-ed8c": 3,
        "next_1": 4,
    }
    with watched(root, out) as watch:
        shutil.rmtree(root / "next_1")  # Studio then uses the name again
        acquire(StackStudio, root / "next_1", another_culture(2))
        watch.wait_for(1, cellvigil.RunStatus, state="finished")
        assert [(m.run, m.frame) for m in watch.of(cellvigil.FrameReport)] == [("next_1-2", 0), ("next_1-2", 1)]


def test_an_acquisition_continues_one_that_was_stopped_and_another_plate_does_not(movie, reference, tmp_path):
    root, out = tmp_path / "root", tmp_path / "out"
    first = acquire(StackStudio, root / "exp_1", movie[:12], times=100)
    with watched(root, out):
        eventually((out / "exp_1/frames.csv").exists)
    # Half an hour is missed, the plate is put back a little to the side, and the daemon has been restarted.
    with watched(root, out) as watch:
        shifted = np.roll(movie[15:], 9, axis=2)
        second = acquire(StackStudio, root / "exp_2", shifted, times=100, began_at=first.began_at + 15 * 600)
        watch.wait_for(21, cellvigil.FrameReport, status="analysed")
        third = acquire(StackStudio, root / "exp_3", another_culture(2), began_at=first.began_at + 37 * 600)
        watch.wait_for(2, cellvigil.RunStatus, state="finished")
    assert [row["frame"] for row in table(out / "exp_3", "frames")] == ["0", "1"]
    frames, cells = table(out / "exp_1", "frames"), table(out / "exp_1", "cells")
    assert [(int(r["frame"]), float(r["time_s"])) for r in frames] == [
        (t, 600 * t) for t in (*range(12), *range(15, 36))
    ]
    assert [(r["frame"], r["text"]) for r in table(out / "exp_1", "marks")] == [
        ("11", "continued by exp_2, after a pause of 40 min")
    ]
    before, after = ({row["track"] for row in cells if row["frame"] == frame} for frame in ("11", "15"))
    assert len(before & after) > 0.8 * len(before)
    deaths = [
        sum(r["kind"] == "death" and int(r["frame"]) <= 17 for r in table(f, "events"))
        for f in (out / "exp_1", reference)
    ]
    assert deaths[0] <= deaths[1]

    cellvigil.analyze([first.folder, second.folder], tmp_path / "joined")
    assert tables(tmp_path / "joined") == tables(out / "exp_1")
    for paths, cause in (((second, third), "do not show the same cells"), ((second, first), "began before")):
        with pytest.raises(cellvigil.CellvigilError, match=cause):
            cellvigil.analyze([studio.folder for studio in paths], tmp_path / "refused")


def test_plain_folders_continue_each_other_without_a_gap(movie, reference, tmp_path):
    for t, image in enumerate(movie):
        (tmp_path / "AB"[t >= 20]).mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / "AB"[t >= 20] / f"{t % 20}.tif", image)
    calibration = ["--out", tmp_path / "out", "--pixel-size", 1.3, "--interval", "10min"]
    assert run_cli("analyze", tmp_path / "A", tmp_path / "B", *calibration).returncode == 0
    assert tables(tmp_path / "out") == tables(reference)


def test_a_share_that_drops_out_only_delays_and_its_backlog_is_not_skipped(movie, reference, tmp_path, caplog):
    share, away = tmp_path / "share", tmp_path / "away"
    share.mkdir()
    for t in range(5):
        tifffile.imwrite(share / f"{t}.tif", movie[t])
    calibration = {"pixel_size": 1.3, "interval": "10min", "max_latency": "0.001s"}
    with watched(share, tmp_path / "out", **calibration) as watch:
        watch.wait_for(5, cellvigil.FrameReport)
        share.rename(away)
        share.mkdir()  # an empty mount point
        eventually(lambda: "out of reach" in caplog.text)
        (away / "0.tif").unlink()  # the numbering must not follow the files that are left
        for t in range(5, len(movie)):
            tifffile.imwrite(away / f"{t}.tif", movie[t])
        share.rmdir()
        away.rename(share)
        watch.wait_for(len(movie), cellvigil.FrameReport)
    with watched(share, tmp_path / "out", finish_after="0.1s", **calibration) as watch:
        watch.thread.join()
    assert tables(tmp_path / "out") == tables(reference)


def test_silence_is_a_stall_that_stops_the_heartbeat_and_an_end_is_not(movie, tmp_path, monkeypatch, webhook):
    monkeypatch.setattr(monitor, "GRACE_S", 1.0)
    monkeypatch.setattr(monitor, "HEARTBEAT_S", 0.02)
    studio = acquire(StackStudio, tmp_path / "root/exp_1", movie[:1], times=9, close=False, interval_s=0.1)
    with watched(tmp_path / "root", tmp_path / "out", heartbeat=f"http://127.0.0.1:{webhook.server_port}/") as watch:
        watch.wait_for(1, cellvigil.Alert, rule="acquisition_stalled", state="firing")
        time.sleep(0.3)
        beats = webhook.fetched
        time.sleep(0.3)
        assert webhook.fetched == beats > 0
        studio.save(movie[1], 1)
        studio.close()
        eventually(lambda: webhook.fetched > beats)
        eventually((tmp_path / "out/exp_1/frames.csv").exists)
        time.sleep(1.5)
        assert watch.of(cellvigil.Alert)[-1].state == "resolved"


def test_a_disk_that_fills_raises_an_alert_and_pauses_the_analysis(movie, tmp_path, monkeypatch):
    studio = acquire(StackStudio, tmp_path / "exp_1", movie[:1], times=3, close=False)
    with watched(studio.folder, tmp_path / "out", max_latency="0.001s") as watch:
        watch.wait_for(1, cellvigil.FrameReport)
        with monkeypatch.context() as full:
            full.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
            watch.wait_for(1, cellvigil.Alert, rule="disk_full", state="firing")
            eventually(lambda: "0.0 GB are left" in watch.of(cellvigil.Alert)[0].message)
            time.sleep(0.2)
            for t in (1, 2):
                studio.save(movie[t], t)
            time.sleep(0.5)
            assert len(watch.of(cellvigil.FrameReport)) == 1
        watch.wait_for(3, cellvigil.FrameReport, status="analysed")


def test_an_acquisition_that_needs_a_setting_raises_an_alert_and_is_taken_up_with_it(movie, tmp_path):
    acquire(StackStudio, tmp_path / "root/exp_1", movie[:2], pixel_size_um=0)
    with watched(tmp_path / "root", tmp_path / "out") as watch:
        watch.wait_for(1, cellvigil.Alert, rule="not_analysed")
        assert "Give --pixel-size" in watch.of(cellvigil.Alert)[0].message
    with watched(tmp_path / "root", tmp_path / "out", pixel_size=1.3) as watch:
        watch.wait_for(1, cellvigil.RunStatus, state="finished")
    assert [row["status"] for row in table(tmp_path / "out/exp_1", "frames")] == ["analysed"] * 2
    assert [row["state"] for row in table(tmp_path / "out/exp_1", "alerts")] == ["firing", "resolved"]


def test_if_no_files_come_studios_save_setting_is_named(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(watching, "HINT_S", 0)
    with watched(tmp_path, tmp_path / "out"):
        eventually(lambda: '"Save images"' in caplog.text)
    assert not list(tmp_path.rglob("*.sqlite"))


def test_a_backlog_is_told_once_and_as_past(movie, tmp_path, webhook):
    images = [image * (not 2 <= t < 7) for t, image in enumerate(movie[:9])]
    studio = acquire(StackStudio, tmp_path / "exp_1", images)
    with watched(studio.folder, tmp_path / "out", notify=webhook.url) as watch:
        watch.thread.join()
    assert [(alert.rule, alert.past) for alert in watch.of(cellvigil.Alert)] == [("frames_rejected", True)] * 2
    (told,) = webhook.received
    assert told["title"].endswith("past: frames rejected")
    assert "It was over at the backlog's end" in told["message"]


def test_a_share_that_comes_back_is_not_analysed_twice_and_a_reused_name_is(movie, tmp_path):
    root, away, out = tmp_path / "root", tmp_path / "away", tmp_path / "out"
    first = acquire(StackStudio, root / "exp_1", movie[:3], times=100)
    acquire(StackStudio, root / "drug_1", movie[3:6], began_at=first.began_at + 1800)
    (root / "dangling").symlink_to(tmp_path / "nowhere")
    with watched(root, out) as watch:
        watch.wait_for(1, cellvigil.RunStatus, state="finished")
        root.rename(away)
        root.mkdir()
        time.sleep(1.2)
        root.rmdir()
        away.rename(root)
        time.sleep(1.2)
        assert [m.run for m in watch.of(cellvigil.FrameReport)] == ["exp_1"] * 6
    shutil.rmtree(root)
    acquire(StackStudio, root / "exp_1", another_culture(2))
    with watched(root, out) as watch:
        watch.wait_for(1, cellvigil.RunStatus, run="exp_1-2", state="finished")


def test_an_acquisition_that_crashed_in_its_first_round_does_not_hide_the_next(movie, tmp_path):
    root, labels = tmp_path / "root", ["a", "b"]
    first = StackStudio(root / "exp_1", 100, labels)
    for position in range(2):
        first.save(movie[position * 20], 0, position)
    with watched(root, tmp_path / "out") as watch:
        watch.wait_for(2, cellvigil.FrameReport)
        StackStudio(root / "exp_2", 100, labels, began_at=first.began_at + 1800).save(movie[10][::-1], 0, 0)
        acquire(StackStudio, root / "exp_3", another_culture(2), began_at=first.began_at + 3600)
        watch.wait_for(2, cellvigil.FrameReport, run="exp_3")


def test_snapshots_and_fijis_files_and_a_long_pause_do_not_end_a_run(movie, tmp_path, caplog):
    root = tmp_path / "root"
    root.mkdir()
    with watched(root, tmp_path / "out", finish_after="0.2s") as watch:
        time.sleep(0.3)
        tifffile.imwrite(root / "Snap.tif", movie[0])
        eventually(lambda: "pixel size is unknown" in caplog.text)
        studio = acquire(StackStudio, root / "exp_1", movie[:2], times=3, close=False)
        watch.wait_for(2, cellvigil.FrameReport)
        tifffile.imwrite(studio.folder / "MAX_exp_1_MMStack_Pos0.ome.tif", movie[0])
        eventually(lambda: "is left out" in caplog.text)
        time.sleep(0.5)
        studio.save(movie[2], 2)
        watch.wait_for(3, cellvigil.FrameReport)


def test_stray_images_at_the_start_do_not_end_the_watch_but_a_movie_that_needs_a_setting_does(movie, tmp_path, caplog):
    (root := tmp_path / "root").mkdir()
    for name in ("Snap_1", "Snap_2", "overview"):
        tifffile.imwrite(root / f"{name}.tif", movie[0])
    with watched(root, tmp_path / "out") as watch:
        eventually(lambda: "itself are not analysed" in caplog.text or not watch.thread.is_alive())
        acquire(StackStudio, root / "exp_1", movie[:2])
        watch.wait_for(2, cellvigil.FrameReport, run="exp_1")
    (plain := tmp_path / "plain").mkdir()
    for frame in range(5):
        tifffile.imwrite(plain / f"{frame}.tif", movie[frame])
    with (
        Daemon(make_settings({"out": tmp_path / "out2", "workers": 1})) as daemon,
        pytest.raises(cellvigil.CellvigilError, match="pixel size is unknown"),
    ):
        watching.Watcher(daemon, plain).run(threading.Event())


def test_a_settings_file_sets_a_runs_model_and_recipients_without_a_restart(movie, webhook, tmp_path):
    root, out, contacts = tmp_path / "root", tmp_path / "out", tmp_path / "contacts.toml"
    shipped = load_model(shipped_model("adherent"))
    own = structs.replace(shipped, weights=structs.replace(shipped.weights, zoom=1.01))
    own.save(tmp_path / "models" / "hela")
    contacts.write_text("")
    offers = {"contacts": contacts, "models": tmp_path / "models"}
    images, dark = list(movie[:8]), [movie[n] * 0 for n in range(4)]
    studio = acquire(StackStudio, root / "exp_1", images, times=13, close=False)
    file = studio.folder / "cellvigil-run.toml"
    with watched(root, out, **offers) as watch:
        watch.wait_for(8, cellvigil.FrameReport)
        file.write_text("model = 'hela'\nnotify = 'imaging'")
        watch.wait_for(1, cellvigil.Mark)
        assert "is not used. notify takes names" in watch.of(cellvigil.Mark)[0].text
        contacts.write_text(f"imaging = '{webhook.url}'")
        watch.wait_for(8, cellvigil.FrameReport, run="exp_1-2")
        watch.wait_for(1, cellvigil.RunStatus, run="exp_1", state="finished")
        assert {(m.run, m.model) for m in watch.of(cellvigil.Candidate)} == {("exp_1", shipped.id), ("exp_1-2", own.id)}
    file.unlink()
    with watched(root, out, **offers) as watch:
        for t, image in enumerate([movie[8], *dark], start=8):
            studio.save(image, t)
        acquire(StackStudio, root / "other_1", [*dark, dark[0]], began_at=2e9)
        watch.wait_for(2, cellvigil.Alert, rule="frames_rejected")
        watch.wait_for(2, cellvigil.RunStatus, state="finished")
    assert {m.model for m in watch.of(cellvigil.Candidate)} == {own.id}
    assert [body["message"].splitlines()[-1] for body in webhook.received] == ["Run exp_1-2."]
    assert not any(SECRET.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_a_settings_file_lifts_a_refusal(movie, tmp_path):
    studio = StackStudio(tmp_path / "root" / "exp_1", 1, channels=("A", "B"))
    for channel in range(2):
        studio.save(movie[channel], 0, channel=channel)
    with watched(tmp_path / "root", tmp_path / "out") as watch:
        watch.wait_for(1, cellvigil.Alert, rule="not_analysed", state="firing")
        (studio.folder / "cellvigil-run.toml").write_text("channel = 'B'")
        watch.wait_for(1, cellvigil.FrameReport, run="exp_1", status="analysed")
        watch.wait_for(1, cellvigil.Alert, rule="not_analysed", state="resolved")
