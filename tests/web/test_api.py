"""The dashboard's API on a finished run."""

import csv
import shutil
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from cellvigil.frames import Picture
from cellvigil.runtime.daemon import method_of
from cellvigil.runtime.pictures import Pictures
from cellvigil.runtime.run import Run
from cellvigil.settings import Settings
from cellvigil.web.app import dashboard
from helpers import table
from made_up import field, journal, myotubes


class Api:
    def __init__(self, folder):
        self.client = dashboard(folder).test_client()
        self.root = f"/api/runs/{self.client.get('/api/runs').json['runs'][0]['run']}/"

    def get(self, path, **more):
        return self.client.get(self.root + path, **more)

    def post(self, path, body, **more):
        return self.client.post(self.root + path, json=body, **more)


@pytest.fixture
def api(reference, tmp_path):
    return Api(shutil.copytree(reference, tmp_path / "run"))


def test_the_pages_say_what_the_tables_say(api, reference):
    frames, events, curves = table(reference, "frames"), table(reference, "events"), api.get("fields/p0").json
    assert curves["live"] == [int(row["live"]) for row in frames]
    assert curves["deaths"][-1] + curves["divisions"][-1] == len(events)
    assert api.get("plate").json["fields"][0]["live"] == int(frames[-1]["live"])
    assert api.get("health").json["frames"] == {"analysed": len(frames)}
    listed = api.get("events").json["events"]
    assert {(e["kind"], e["frame"], e["x"], e["model"]) for e in listed} == {
        (row["kind"], int(row["frame"]), float(row["x"]), row["model"]) for row in events
    }
    assert api.get(f"events/{listed[0]['seq']}.jpg").data.startswith(b"\xff\xd8")

    cells = {int(row["track"]): row for row in table(reference, "cells") if row["frame"] == "20"}
    shown, size = map(api.get("fields/p0/frames/20").json.get, ("cells", "size"))
    assert size == [320, 288]
    assert {cell["track"] for cell in shown} == cells.keys()
    shares = [area_of(cell["outline"]) / float(cells[cell["track"]]["area"]) for cell in shown]
    assert 0.85 < np.median(shares) < 1.15

    daughter = next(row for row in table(reference, "tracks") if row["parent"])
    family = api.get(f"fields/p0/lineage/{daughter['track']}").json["tracks"]
    assert [(life["track"], life["fate"]) for life in family[:1]] == [(int(daughter["parent"]), "divided")]
    assert [life["first"] for life in family[1:3]] == [int(daughter["first_frame"])] * 2


def test_curves_follow_a_run_that_goes_on_and_a_folder_shows_its_own_run_and_those_in_it(tmp_path):
    settings = Settings(profile="myotube")
    journal(tmp_path, field({1: "s"}))
    with closing(Run(tmp_path / "below", "open", settings, method_of(settings), lambda *_: None)) as run:
        api, messages = Api(tmp_path), list(myotubes([0.1, 0.25]))
        assert [one["run"] for one in api.client.get("/api/runs").json["runs"]] == ["open", "made-up"]
        for shares in ([0.1], [0.1, 0.25]):
            run.commit(messages[2 * len(shares) - 2 :][:2])
            curves = api.get("fields/p0").json
            assert (curves["differentiated_fraction"], list(curves["charts"])) == (shares, ["myotube"])
    assert api.get("fields/p0/frames/1").json["area"]["fraction"] == 0.25


def area_of(outline):
    x, y = np.transpose(outline)
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def test_an_answer_is_kept_exported_and_taken_back(api, tmp_path):
    first, second = api.get("questions").json["events"][:2]
    label = {name: first[name] for name in ("field", "frame", "x", "y", "kind")}
    assert api.post("labels", label | {"answer": False}).json["labels"] == 1
    again = Api(tmp_path / "run")
    assert first["seq"] not in [case["seq"] for case in again.get("questions").json["events"]]
    assert list(csv.DictReader(again.get("labels.csv").text.splitlines())) == [
        {name: str(value) for name, value in label.items()} | {"answer": "no"}
    ]
    assert again.post("labels", label).json["labels"] == 0
    assert [case["seq"] for case in again.get("questions").json["events"][:2]] == [first["seq"], second["seq"]]


def test_other_web_pages_cannot_change_anything(api):
    label = {"field": "p0", "frame": 3, "x": 9, "y": 9, "kind": "cell", "answer": True}
    for origin in ("http://elsewhere.example", "http://localhost:1234", "null"):
        assert api.post("labels", label, headers={"Origin": origin}).status_code == 403
    assert api.client.post(api.root + "training", data="{}", content_type="text/plain").status_code == 415
    assert api.get("training").json["labels"] == 0
    assert api.post("labels", label, headers={"Origin": "http://localhost"}).json["labels"] == 1


@pytest.mark.parametrize(
    "path",
    [
        "alerts/..%2Fjournal.sqlite",
        "alerts/..",
        "fields/p0' OR '1",
        "fields/p0/frames/99",
        f"fields/p0/frames/{10**30}",
        "events?alert=1",
        "events?before=x",
        "events?kind=dance",
        "events/0.jpg",
    ],
)
def test_what_is_not_there_is_refused_with_a_reason(api, path):
    reply = api.get(path)
    assert (reply.status_code in (400, 404), list(reply.json)) == (True, ["error"])


@pytest.mark.parametrize(
    "change", [{"field": "p9"}, {"frame": 99}, {"x": 1e30}, {"x": 400}, {"kind": "<b>"}, {"more": 1}]
)
def test_a_bad_label_is_refused(api, change):
    label = {"field": "p0", "frame": 3, "x": 9, "y": 9, "kind": "cell", "answer": True}
    assert api.post("labels", label | change).status_code in (400, 404)
    assert api.get("training").json["labels"] == 0


def test_a_run_of_the_first_release_is_shown(tmp_path):
    zipfile.ZipFile(Path(__file__).parents[1] / "released/0.1.0.zip").extractall(tmp_path)
    api = Api(next(tmp_path.rglob("journal.sqlite")).parent)
    frame = api.get("fields/p0/frames/1").json
    assert (len(frame["cells"]) > 0, frame["has_picture"]) == (True, False)
    assert api.get("plate").json["fields"][0]["live"] == api.get("fields/p0").json["live"][-1]


def test_pictures_keep_to_their_budget_and_thin_out_with_age(tmp_path):
    picture = Picture(bytes(20_000), (1, 1), np.empty((0, 2)), np.empty((0, 0)))
    with closing(Pictures(tmp_path)) as pictures:
        pictures.put("rare", 1, picture, 2e6)
        for frame in range(1000):
            pictures.put("p0", frame, picture, 2e6)
            pictures.pin("p0", [7])
        kept = pictures.frames("p0")
        assert pictures.frames("rare") == [1]
    assert (tmp_path / "pictures.sqlite").stat().st_size < 2.1e6
    assert {0, 7, 256, 512, *range(970, 1000)} <= set(kept)
