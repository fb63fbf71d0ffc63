import json
import shutil
import socket
from pathlib import Path

import imagecodecs
import mm_test_adapters
import pytest
import tifffile

from cellvigil.model import shipped_model
from helpers import CALIBRATION, free_addresses, options, run_cli, table


def output_ports():
    return options(free_addresses("publish", "replay", "http"))


def test_the_demo_raises_the_alert_in_the_treated_well_alone(analysis, tmp_path):
    result = run_cli("demo", "--fast", "--out", "D", *output_ports(), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    frames = table(tmp_path / "D", "frames")
    assert [row["status"] for row in frames] == ["analysed"] * 4 * 72
    labels = {row["field"]: row["label"] for row in frames}
    alerts = table(tmp_path / "D", "alerts")
    assert {labels[row["scope"]] for row in alerts} == {"B2"}
    alert = alerts[0]
    assert (alert["rule"], labels[alert["scope"]], alert["state"]) == ("death_surge", "B2", "firing")
    assert 30 < int(alert["frame"]) <= 48
    assert int(alert["deaths"]) > 5 * float(alert["expected"])
    assert imagecodecs.imread(tmp_path / "D" / alert["picture"]).shape == (728, 832, 3)
    assert "Cells are dying in B2" in result.stderr


@pytest.fixture
def hardware():
    return Path(mm_test_adapters.device_adapter_path()) / "MMConfig_demo.cfg"


def test_acquire_saves_the_images_and_analyses_them(analysis, hardware, tmp_path):
    plan = "time_plan: {interval: 0.1, loops: 2}\nchannels: [DAPI, FITC]\n"
    plan += "stage_positions: [{x: 0, y: 0, name: µ1}, {x: 5, y: 5}]"
    (tmp_path / "plan.yaml").write_text(plan, encoding="utf-8-sig")
    arguments = ["acquire", "plan.yaml", "--mm-config", hardware, "--out", "R", *output_ports()]
    assert "Give --channel one of: 'DAPI', 'FITC'" in run_cli(*arguments, cwd=tmp_path).stderr
    result = run_cli(*arguments, "--channel", "FITC", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    frames = [(row["label"], row["frame"], row["status"]) for row in table(tmp_path / "R", "frames")]
    assert frames == [(label, frame, "analysed") for label in ("µ1", "p1") for frame in "01"]
    assert len(list(tmp_path.glob("R/images/*/*/*.tif"))) == 8
    assert tifffile.imread(tmp_path / "R/images/c1_FITC/p1/t000001.tif").shape == (512, 512)
    assert "holds an earlier run" in run_cli(*arguments, "--channel", "FITC", cwd=tmp_path).stderr


def test_preview_draws_each_image_and_needs_no_interval(analysis, culture, movie_folder, tmp_path):
    assert run_cli("preview", movie_folder, "--cell-diameter", 20, "--out", tmp_path).returncode == 0
    first = [row for row in table(tmp_path, "cells") if row["frame"] == "0"]
    assert len(first) == pytest.approx(len(culture[1].frames[0].tracks), abs=3)
    corpses = sum((row["frame"], row["state"]) == ("35", "dead") for row in table(tmp_path, "cells"))
    assert corpses == pytest.approx(culture[1].frames[35].dead.sum(), abs=2)
    assert len(list(tmp_path.glob("overlays/*.png"))) == 36
    picture = imagecodecs.imread(tmp_path / "overlays/p0-0000.png")
    cell = next(row for row in first if row["state"] == "spread")
    assert picture[round(float(cell["y"])), round(float(cell["x"]))].tolist() == [86, 180, 233]


BAD_INPUT = {
    "missing path": ("analyze nowhere {ok}", "nowhere does not exist"),
    "no images": ("analyze empty {ok}", "no images in empty"),
    "only damaged images": ("analyze broken {ok}", "None of the images"),
    "damaged stack": ("analyze broken/0.tif {ok}", "Cannot read broken"),
    "no pixel size": ("analyze {movie} --out R --interval 10min", "Give --pixel-size"),
    "no interval": ("analyze {movie} --out R --pixel-size 1.3", "--interval 10min"),
    "no folder": ("analyze {movie} --pixel-size 1.3 --interval 10min", "--out DIR"),
    "folder is a file": ("analyze {movie} {ok} --out typo.toml", "Cannot write to typo.toml"),
    "unknown option": ("analyze {movie} {ok} --pixels 3", "Unrecognized arguments: --pixels"),
    "unknown setting": ("analyze {movie} {ok} --config typo.toml", "Did you mean interval"),
    "ZeroMQ port in use": ("analyze {movie} {ok} --publish tcp://127.0.0.1:{taken}", "Give --publish a free address"),
    "HTTP port in use": ("analyze {movie} {ok} --http 127.0.0.1:{taken}", "Give --http a free"),
    "no plate map": ("analyze {movie} {ok} --plate-map none.csv", "Cannot read the plate map"),
    "nobody to notify": ("notify-test", "nobody to notify"),
    "no model": ("analyze {movie} {ok} --model empty", "missing or damaged"),
    "cut network": ("analyze {movie} {ok} --model cut", "fails its checksum"),
    "weights of the wrong shape": ("analyze {movie} {ok} --model misshapen", "model is damaged"),
    "no journal": ("export empty", "no journal.sqlite in empty"),
    "damaged journal": ("export broken", "Cannot open broken"),
    "no daemon": ("status --replay {silent}", "No daemon answers"),
    "misspelt sequence": ("acquire plan.yaml --mm-config none.cfg --out R", "unknown key time_plans"),
    "no hardware": ("acquire plan.json --mm-config none.cfg --out R", "Cannot load the microscope"),
}


@pytest.fixture(scope="module")
def mess(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mess")
    for name in ("empty", "broken"):
        (folder / name).mkdir()
    for name in ("cut", "misshapen"):
        shutil.copytree(shipped_model("adherent"), folder / name)
    weights = json.loads((folder / "misshapen/model.json").read_text())
    weights["births"]["state"] = [[1.0]]
    files = {
        "misshapen/model.json": json.dumps(weights),
        "cut/network.onnx": "half",
        "broken/0.tif": "text",
        "broken/journal.sqlite": "text" * 100,
        "typo.toml": "intervall = '10min'",
        "plan.yaml": "time_plans: {interval: 1, loops: 2}",
        "plan.json": '{"time_plan": {"interval": 1, "loops": 2}}',
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(("line", "complaint"), BAD_INPUT.values(), ids=BAD_INPUT)
def test_bad_input_gets_one_line(analysis, mess, movie_folder, line, complaint):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        blanks = {"movie": movie_folder, "taken": taken.getsockname()[1], "silent": free_addresses("replay")["replay"]}
        words = line.replace("{ok}", " ".join(map(str, ("--out", "R", *CALIBRATION)))).split()
        result = run_cli(*(word.format(**blanks) for word in words), cwd=mess)
    assert result.returncode == 1
    (said,) = result.stderr.splitlines()
    assert complaint in said
    assert not (mess / "R/journal.sqlite").exists()


def test_preview_says_when_the_model_does_not_know_the_cells(movie_folder, tmp_path):
    said = [
        run_cli("preview", movie_folder / "t0.tif", "--pixel-size", um, "--out", tmp_path).stderr for um in (1.3, 5)
    ]
    assert ["cellvigil train" in text for text in said] == [False, True]
