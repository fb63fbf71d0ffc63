"""Plate maps, marks and restarts in a real daemon, on a stain that lights up in one well of two."""

from contextlib import closing
from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace

import cellvigil
from cellvigil.alerts.watch import Policy, replay
from cellvigil.frames import Frame, Stamp
from cellvigil.plate import PlateMap
from cellvigil.runtime.alerting import saved_watch, tallies
from cellvigil.runtime.daemon import Daemon, method_of
from cellvigil.runtime.run import Run
from cellvigil.settings import Settings, make_settings
from cellvigil.sources.parcels import Parcel
from helpers import PIXEL_UM, free_addresses, run_cli, stain_image, table, tables

LABELS = ("Pos0", "Pos1", "Pos2")
MAP = "field;condition;control\nPos0;DMSO;yes\nPos1;drug;no\nPos2;drug;no\n"


@cache
def parcels(frame):
    grid = np.random.default_rng(0).permutation([(20 + 30 * x, 20 + 30 * y) for x in range(7) for y in range(7)])
    nuclei = [(6 + number // 5, x, y) for number, (x, y) in enumerate(grid)]
    images = [stain_image((220, 220), nuclei if number else [], frame) for number in range(3)]
    frames = [Frame(Stamp(f"p{n}", LABELS[n], frame), {"PI": images[n]}, ("PI",), PIXEL_UM, 600.0) for n in range(3)]
    return [Parcel("run", frame) for frame in frames]


def feed(daemon, frames):
    for done in [daemon.deliver(parcel, live=False) for frame in frames for parcel in parcels(frame)]:
        done.result()


def daemon_in(out, observer=None, **settings):
    return Daemon(make_settings({"out": out, "death_stain": "pi"} | settings), observer)


def scopes(out):
    return sorted(row["scope"] for row in table(out, "alerts"))


@pytest.fixture(scope="module")
def mapped(analysis, tmp_path_factory):
    out = tmp_path_factory.mktemp("mapped")
    (out / "map.csv").write_text(MAP)
    with daemon_in(out, plate_map=out / "map.csv", workers=1) as daemon:
        feed(daemon, range(16))
        daemon.deliver(Parcel("run", None)).result()
    return out


def test_a_stain_alone_gives_events_and_alerts_with_pictures(mapped):
    assert scopes(mapped) == ["group-drug", "p1", "p2"]
    assert len(table(mapped, "events")) == 2 * 49
    assert all((mapped / row["picture"]).read_bytes().startswith(b"\xff\xd8") for row in table(mapped, "alerts"))
    assert [table(mapped, "frames")[-1][column] for column in ("live", "dead")] == ["", "45"]


def test_more_workers_and_a_restart_during_the_alert_change_nothing(mapped, tmp_path):
    for frames in (range(12), range(16)):
        with daemon_in(tmp_path, plate_map=mapped / "map.csv", workers=3) as daemon:
            feed(daemon, frames)
            if len(frames) == 16:
                daemon.deliver(Parcel("run", None)).result()
    assert tables(tmp_path) == tables(mapped)


def test_the_rules_of_a_large_plate_are_saved_now_and_then_and_are_whole_after_any_frame(tmp_path):
    method, saved = method_of(Settings()), set()
    for frame in range(2):
        with closing(Run(tmp_path, "run", Settings(), method, lambda *_: None)) as run:
            for field in (f"p{number}" for number in range(64)):
                about = Stamp(field, field, frame, 600.0 * frame).header()
                report = cellvigil.FrameReport(**about, status="analysed", live=50, decided_through=frame)
                run.commit([report], field, b"state", interval_s=600)
                saved.add(run.journal.record("watch"))
                whole, _ = replay(Policy(), PlateMap(), tallies(run.journal))
                assert replace(saved_watch(run.journal), saved_after=None) == whole
    assert len(saved) < 64


def words(out):
    return [(row["scope"], row["frame"], row["message"]) for row in table(out, "alerts")]


def test_a_map_can_be_corrected_during_the_run_and_a_faulty_one_harms_nothing(mapped, tmp_path, caplog):
    plate, heard = tmp_path / "map.csv", []
    plate.write_text(MAP.replace("drug", "typo").replace("Pos0", "Pos9"))
    with daemon_in(tmp_path, heard.append, plate_map=plate) as daemon:
        feed(daemon, range(13))
        assert "pos9, which no field matches" in caplog.text
        plate.write_text("half saved")
        feed(daemon, [13])
        assert "stays as it was" in caplog.text
        plate.write_text(MAP)
        feed(daemon, [14, 15])
        daemon.deliver(Parcel("run", None)).result()
    groups = [(m.scope, m.state) for m in heard if isinstance(m, cellvigil.Alert) and m.scope.startswith("group")]
    assert groups == [("group-typo", "firing"), ("group-drug", "firing"), ("group-typo", "resolved")]
    assert words(tmp_path) == words(mapped)


def test_a_map_can_be_given_afterwards_and_a_mark_is_published_and_tabled(mapped, tmp_path):
    addresses, heard = free_addresses("replay"), []
    with daemon_in(tmp_path, heard.append, **addresses) as daemon:
        with pytest.raises(cellvigil.CellvigilError, match="No run is going on"):
            cellvigil.mark("too early", addresses["replay"])
        feed(daemon, range(6))
        assert run_cli("mark", "+1 µM drug", "--replay", addresses["replay"]).returncode == 0
        feed(daemon, range(6, 16))
        daemon.deliver(Parcel("run", None)).result()
    assert [(m.topic, m.text) for m in heard if isinstance(m, cellvigil.Mark)] == [("status/mark/", "+1 µM drug")]
    assert table(tmp_path, "marks") == [{"frame": "5", "time_s": "3000.0", "text": "'+1 µM drug"}]
    assert scopes(tmp_path) == ["p1", "p2"]
    for arguments in (["--plate-map", mapped / "map.csv"], []):
        assert run_cli("export", tmp_path, *arguments).returncode == 0
        assert words(tmp_path) == words(mapped)
