"""Each export, read back by a library that is not ours."""

import re
import shutil
import sys
import zipfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import cv2
import geff
import numpy as np
import pytest
import tifffile
from ctc_metrics import evaluate_sequence, validate_sequence
from geff.convert import from_trackmate_xml_to_geff
from geff.validate.data import ValidationConfig
from PIL import Image, ImageSequence
from pyarrow import parquet

from cellvigil.cli.main import main
from cellvigil.messages import FrameReport
from cellvigil.results.ctc import write_ctc
from cellvigil.results.movie import write_gif
from cellvigil.results.tables import COLUMNS
from cellvigil.runtime.daemon import method_of
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.run import Run
from cellvigil.runtime.workers import step
from cellvigil.settings import Settings
from helpers import PIXEL_UM, exposure, table
from made_up import HOSTILE, field, history, journal, myotubes

ROOT = Path(__file__).parents[2]
VALID = ValidationConfig(graph=True, sphere=True, lineage=True, tracklet=True)


@pytest.fixture
def run(reference, tmp_path):
    return shutil.copytree(reference, tmp_path / "run")


def export(folder, kind, *more):
    assert main(["export", str(folder), "--format", kind, *more]) == 0
    return folder / kind


def places(run):
    return {(int(c["track"]), int(c["frame"])): (float(c["x"]), float(c["y"])) for c in table(run, "cells")}


def links(run):
    """Pairs of (track, frame), for a run without gaps."""
    pairs = set()
    for row in table(run, "tracks"):
        track, first, last = (int(row[name]) for name in ("track", "first_frame", "last_frame"))
        pairs |= {((track, frame), (track, frame + 1)) for frame in range(first, last)}
        pairs |= {((int(row["parent"]), first - 1), (track, first))} if row["parent"] else set()
    assert any(source[0] != target[0] for source, target in pairs)
    return pairs


def read_movie(path):
    movie, frames = cv2.VideoCapture(str(path)), []
    while (frame := movie.read()[1]) is not None:
        frames.append(frame)
    return frames


def test_ctc_is_valid_and_has_each_cell_with_its_outline(run, movie):
    folder = export(run, "ctc") / "p0"
    assert validate_sequence(str(folder), threads=1) == {"Valid": 1}
    masks = np.array([tifffile.imread(path) for path in sorted(folder.glob("mask*.tif"))])
    assert (masks.shape, masks.dtype) == (movie.shape, np.uint16)
    assert all(masks[frame, round(y), round(x)] == track for (track, frame), (x, y) in places(run).items() if frame < 9)
    areas = {int(cell["track"]): float(cell["area"]) for cell in table(run, "cells") if cell["frame"] == "20"}
    assert np.median([(masks[20] == track).sum() / area for track, area in areas.items()]) == pytest.approx(1, abs=0.1)
    rows = [[t["track"], t["first_frame"], t["last_frame"], t["parent"] or "0"] for t in table(run, "tracks")]
    assert [line.split() for line in (folder / "res_track.txt").read_text().splitlines()] == rows


@pytest.mark.filterwarnings("ignore:Empty frame")
def test_ctc_with_large_ids_and_a_gap_scores_perfectly_against_a_written_truth(tmp_path):
    lives = {70_000: "ss sr", 70_001: "     s", 2**33: "     s"}
    write_ctc(history(field(lives, {70_001: 70_000, 2**33: 70_000})), tmp_path / "result")
    (tmp_path / "truth/TRA").mkdir(parents=True)
    (tmp_path / "truth/TRA/man_track.txt").write_text("1 0 1 0\n2 3 4 1\n3 5 5 2\n4 5 5 2\n")
    for frame, dots in enumerate([{10: 1}, {10: 1}, {}, {10: 2}, {10: 2}, {30: 3, 50: 4}]):
        mask = np.zeros((60, 220), np.uint16)
        mask[10, list(dots)] = list(dots.values())
        tifffile.imwrite(tmp_path / f"truth/TRA/man_track{frame:03}.tif", mask)
    scores = evaluate_sequence(str(tmp_path / "result"), str(tmp_path / "truth"), ["Valid", "TRA"], threads=1)
    assert (scores["Valid"], scores["TRA"]) == (1, 1)
    assert [int(row["track"]) for row in table(tmp_path / "result", "labels")] == [70_000, 70_000, 70_001, 2**33]
    assert tifffile.imread(tmp_path / "result/mask005.tif").dtype == np.uint16


def test_ctc_with_more_tracks_than_sixteen_bits_hold(tmp_path):
    lives = dict.fromkeys(range(1, 66_001), "s")
    write_ctc(history(field(lives, place=lambda track, _: divmod(track, 300)), (300, 221)), tmp_path / "result")
    assert np.unique(tifffile.imread(tmp_path / "result/mask000.tif")).tolist()[-66_000:] == list(lives)


def test_ctc_keeps_cells_that_coincide_or_lie_outside(tmp_path):
    write_ctc(history(field({1: "ss", 2: "ss", 3: "ss"}, place=lambda _, frame: (9 - 99 * frame, 9))), tmp_path / "r")
    assert validate_sequence(str(tmp_path / "r"), threads=1) == {"Valid": 1}


def test_geff_is_valid_and_is_the_graph_of_the_tables(run):
    graph, metadata = geff.read(export(run, "geff") / "p0/tracks.geff", data_validation=VALID)
    names = {node: (cell["track"], cell["t"]) for node, cell in graph.nodes(data=True)}
    assert {names[node]: (cell["x"], cell["y"]) for node, cell in graph.nodes(data=True)} == places(run)
    assert {(names[source], names[target]) for source, target in graph.edges} == links(run)
    assert [axis.scale for axis in metadata.axes] == [None, PIXEL_UM, PIXEL_UM]


@pytest.mark.filterwarnings("ignore:No image path", "ignore:.*not in valid OME-Zarr units")
def test_trackmate_is_the_graph_of_the_tables_in_micrometres(run, tmp_path):
    from_trackmate_xml_to_geff(export(run, "trackmate") / "p0/tracks.xml", tmp_path / "read.geff")
    graph, _ = geff.read(tmp_path / "read.geff", node_props=["CELLVIGIL_TRACK", "FRAME", "POSITION_X", "POSITION_Y"])
    names, expected = {n: (spot["CELLVIGIL_TRACK"], spot["FRAME"]) for n, spot in graph.nodes(data=True)}, places(run)
    assert {(names[source], names[target]) for source, target in graph.edges} == links(run)
    found = {names[node]: (spot["POSITION_X"], spot["POSITION_Y"]) for node, spot in graph.nodes(data=True)}
    np.testing.assert_allclose([found[name] for name in expected], PIXEL_UM * np.array([*expected.values()]), atol=1e-3)
    spots, ratios = ElementTree.parse(run / "trackmate/p0/tracks.xml").iter("Spot"), []
    for spot in spots:
        ratios.append(cv2.contourArea(np.array(spot.text.split(), np.float32).reshape(-1, 2)) / float(spot.get("AREA")))
    assert np.median(ratios) == pytest.approx(1, abs=0.1)


def test_parquet_is_the_tables_with_types(run):
    export(run, "parquet")
    for name in COLUMNS:
        if not (run / f"{name}.csv").exists():
            continue
        rows = parquet.read_table(run / f"{name}.parquet").to_pylist()
        as_csv = [{key: "" if value is None else str(value).lower() for key, value in row.items()} for row in rows]
        assert as_csv == [{key: value.lower() for key, value in row.items()} for row in table(run, name)]
    types = parquet.read_schema(run / "tracks.parquet")
    assert [str(types.field(name).type) for name in ("field", "parent", "final")] == ["string", "int64", "bool"]


def test_the_napari_recipe_gives_what_a_tracks_layer_takes(run, monkeypatch):
    given = {}
    viewer = SimpleNamespace(add_tracks=lambda data, **more: given.update(more, data=np.asarray(data)))
    monkeypatch.setitem(sys.modules, "napari", SimpleNamespace(Viewer=lambda: viewer, run=lambda: None))
    monkeypatch.chdir(run.parent)
    exec(
        re.search(r"```python\n(import napari.*?)```", (ROOT / "docs/exports.md").read_text("utf-8"), re.DOTALL)[1], {}
    )
    assert {(track, frame): (x, y) for track, frame, y, x in given["data"]} == places(run)
    assert given["graph"] == {child[0]: [mother[0]] for mother, child in links(run) if mother[0] != child[0]}


def test_movies_show_each_frame_with_the_cells_outlined(run, movie):
    frames = read_movie(export(run, "mp4") / "p0.mp4")
    assert len(frames) == len(movie)
    shown = cv2.resize(frames[20][:-40, :, 2], movie.shape[:0:-1], interpolation=cv2.INTER_AREA)
    likeness = [np.corrcoef(shown.ravel(), image.ravel())[0, 1] for image in movie]
    assert np.argmax(likeness) == 20
    with Image.open(export(run, "gif") / "p0.gif") as gif:
        assert gif.n_frames == len(movie)
        colours = {colour: count for count, colour in gif.convert("RGB").getcolors()}
    assert colours[86, 180, 233] > 20 * 45  # sky blue, around 45 cells


def test_a_movie_draws_the_edge_of_an_assays_area(tmp_path):
    write_gif(history(myotubes([0.25, 0.5]), (100, 200)), tmp_path / "area.gif")
    with Image.open(tmp_path / "area.gif") as gif:
        rows = [np.asarray(frame.convert("L"))[120, 10:] for frame in ImageSequence.Iterator(gif)]
    assert [(10 + np.flatnonzero(row > 240).mean()) / 480 for row in rows] == pytest.approx([0.25, 0.5], abs=0.01)


@pytest.mark.skipif(sys.platform == "win32", reason="its names hold no colons")
def test_a_movie_can_be_written_into_a_folder_named_by_the_time_of_day(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export(journal(Path("12:30"), field({1: "sss"})), "mp4")
    assert len(read_movie(tmp_path / "12:30/mp4/p0.mp4")) == 3


def test_a_run_of_the_first_release_has_no_pictures_and_gets_discs(tmp_path):
    zipfile.ZipFile(ROOT / "tests/released/0.1.0.zip").extractall(tmp_path)
    run = tmp_path / "run"
    mask = tifffile.imread(export(run, "ctc") / "p0/mask000.tif")
    assert mask.shape == cv2.imread(str(tmp_path / "frames/00.png")).shape[:2]
    assert validate_sequence(str(run / "ctc/p0"), threads=1) == {"Valid": 1}
    ratios = [(mask == int(c["track"])).sum() / float(c["area"]) for c in table(run, "cells") if c["frame"] == "0"]
    assert np.median(ratios) == pytest.approx(1, abs=0.15)
    assert len(read_movie(export(run, "mp4") / "p0.mp4")) == len(table(run, "frames"))
    assert main(["report", str(run)]) == 0
    assert not (run / "pictures.sqlite").exists()


def test_an_open_run_is_exported_to_its_newest_frame_in_the_scale_of_its_pictures(analysis, movie, tmp_path):
    with closing(Run(tmp_path, "open", Settings(), method_of(Settings()), lambda *_: None)) as run:
        for frame, image in enumerate(movie[:8]):
            outcome = step(analysis, run.journal.state("p0"), exposure(image, frame))
            run.keep("p0", frame, outcome.picture)
            run.commit(outcome.messages, "p0", outcome.state, interval_s=600)
        graph, metadata = geff.read(export(tmp_path, "geff") / "p0/tracks.geff", data_validation=VALID)
        assert main(["report", str(tmp_path)]) == 0
    assert {frame for _, frame in graph.nodes(data="t")} == set(range(8))
    assert metadata.axes[1].scale == pytest.approx(PIXEL_UM, rel=0.005)
    assert "not finished" in (tmp_path / "report.html").read_text("utf-8")


def test_labels_stay_text_and_choose_fields(tmp_path):
    label = f"{HOSTILE}\n/../x"
    run = journal(tmp_path, field({1: "sr"}, label=label) + field({1: "ss"}, name="p1", label="B2"))
    export(run, "parquet")
    assert parquet.read_table(run / "frames.parquet")["label"].to_pylist() == [label, label, "B2", "B2"]
    assert [path.name for path in export(run, "gif", "--field", label).iterdir()] == ["p0.gif"]
    assert [path.name for path in export(run, "trackmate", "--field", "b2").iterdir()] == ["p1"]
    assert sorted(path.name for path in export(run, "trackmate", "--field", "p0", "--field", "p1").iterdir()) == [
        "p0",
        "p1",
    ]
    assert "<script>&\"'  µM 细胞" in ElementTree.parse(run / "trackmate/p0/tracks.xml").findtext("Log")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--format", "ctc"], "no cells to export"),
        (["--format", "mp4"], "no cells or pictures"),
        (["--format", "ctc", "--field", "B7"], "as in: p0 (A1)"),
        (["--field", "p0"], "Leave out --field"),
        (["--format", "parquet"], "pip install 'cellvigil[export]'"),
        (["--format", "geff"], "pip install 'cellvigil[export]'"),
    ],
)
def test_what_cannot_be_exported_is_explained(tmp_path, capsys, monkeypatch, arguments, advice):
    about = {"field": "p0", "label": "A1", "frame": 0, "time_s": 0.0, "acquired_at": None, "index": {}}
    run = journal(tmp_path, [FrameReport(**about, status="analysed")])
    for missing in ("pyarrow", "geff"):
        monkeypatch.setitem(sys.modules, missing, None)
    assert main(["export", str(run), *arguments]) == 1
    assert advice in capsys.readouterr().err


def test_a_run_with_nothing_to_export_does_not_hold_up_the_others(tmp_path, capsys):
    journal(tmp_path / "a", [])
    journal(tmp_path / "b", field({1: "ss"}))
    assert main(["export", str(tmp_path), "--format", "ctc"]) == 1
    assert "Of 2 runs, these are left out: a." in capsys.readouterr().err
    assert (tmp_path / "b/ctc/p0/res_track.txt").read_text() == "1 0 1 0\n"
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_long_export_lets_the_daemon_recycle_its_log_which_shrinks_after_a_reader(tmp_path, monkeypatch):
    monkeypatch.setattr("cellvigil.runtime.journal._LOG_BYTES", 2**20)
    log, reported = tmp_path / "journal.sqlite-wal", []
    with closing(Run(tmp_path, "open", Settings(), method_of(Settings()), lambda *_: None)) as run:
        for message in field({1: "ss"}):
            run.commit([message])
        run.journal.execute("PRAGMA wal_autocheckpoint = 1")

        def go_on(*_):
            for number in range(8):
                run.journal.put_state("p9", bytes([number]) * 2**19, flushed=True)
            reported.append(log.stat().st_size > 2**21)

        with closing(Journal(tmp_path)) as reader, reader.transaction():
            reader.last_seq()
            go_on()
        monkeypatch.setattr("cellvigil.results.ctc.write_ctc", lambda *given: (go_on(), write_ctc(*given)))
        export(tmp_path, "ctc")
    assert reported == [True, False]
