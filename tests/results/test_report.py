import re
import shutil
from base64 import b64decode
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from PIL import Image
from playwright.sync_api import sync_playwright

from cellvigil.cli.main import main
from cellvigil.messages import Alert, Death, FrameReport
from cellvigil.results.report.figures import TOPICS
from helpers import SECRET, table
from made_up import HOSTILE, field, journal, myotubes

MARKS = [(0, "model 1234abcd takes over"), (0, "continued by day2"), (1, HOSTILE), (3, "washed")]


def report(run, *more):
    assert main(["report", str(run), *map(str, more)]) == 0
    return (run / "report.html").read_text(encoding="utf-8")


def drawn(run):
    return {path.stem for path in (run / "figures").iterdir()}


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("cellvigil.results.report.page.TOPICS", [])


@pytest.fixture
def plate(tmp_path):
    growing = field({1: "ssr", 2: "   ss s", 3: "   ss s"}, {2: 1, 3: 1})
    dying = field({1: "sssssss", 2: "sssd"}, name="p1", label=f"B1 {HOSTILE}", lost=[2])
    alert = Alert(rule="death_surge", scope="p1", state="firing", frame=3, time_s=0, message=HOSTILE, picture="a.jpg")
    settings = {"notify": [f"json://lab:{SECRET}@127.0.0.1/"], "heartbeat": f"http://127.0.0.1/{SECRET}"}
    run = journal(tmp_path / "run", [*growing, *dying, alert], MARKS, pixel_size=1.3, **settings)
    Image.new("L", (64, 48)).save(run / "a.jpg")
    condition = HOSTILE.replace('"', '""')
    (tmp_path / "map.csv").write_text(f'well,condition,control\nA1,DMSO,yes\nB1,"{condition}",no\n', encoding="utf-8")
    return run, "--plate-map", tmp_path / "map.csv"


def test_the_page_stands_alone_and_the_users_text_stays_text(plate, tmp_path):
    run, html = plate[0], report(*plate)
    assert SECRET not in html
    assert {"viability", "wells", "survival", "cell-cycle", "mitosis-duration", "speed", "lineages"} <= drawn(run)
    for name in drawn(run):
        assert Image.open(run / f"figures/{name}.png").width == 1800
        assert ElementTree.parse(run / f"figures/{name}.svg").getroot().tag.endswith("svg")
    assert "=_a $\\nosuch$" in "".join(ElementTree.parse(run / "figures/growth.svg").getroot().itertext())
    last = table(run, "summary")[-1]
    assert [last[name] for name in ("condition", "hours", "viability")] == [f"'{HOSTILE}", "5.0", "0.25"]

    if not (browser := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("there is no Chromium to show the page")
    with sync_playwright() as playwright:
        page, fetched = playwright.chromium.launch(executable_path=browser).new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((alone := shutil.copy(run / "report.html", tmp_path / "alone.html")).as_uri())
        widths, text = page.evaluate("[...document.images].map(image => image.naturalWidth)"), page.inner_text("body")
        assert page.evaluate("document.scripts.length") == 0
    assert [url for url in fetched if not url.startswith("data:")] == [alone.as_uri()]
    assert (len(widths), widths[-1], all(widths)) == (len(drawn(run)) + 1, 64, True)
    assert text.count("<script>&") == 3  # the condition, the alert and the mark
    assert "A1\trejected\tdark\t1\t5" in text
    assert "--pixel-size\t1.3" in text


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(("when", "hours"), [(None, 5), ("Washed", 3), ("240min", 2), ("0h", 6)])
def test_the_treatment_is_the_users_first_mark_unless_named(plate, when, hours):
    report(*plate, *(["--treated-at", when] if when else []))
    assert [float(row["hours"]) for row in table(plate[0], "summary")] == [*range(hours + 1)] * 2


@pytest.mark.usefixtures("no_figures")
def test_a_users_mark_may_begin_as_the_daemons_do(tmp_path):
    report(journal(tmp_path, field({1: "ssss"}), [MARKS[0], (2, "model compound added")]))
    assert [row["hours"] for row in table(tmp_path, "summary")] == ["0.0", "1.0"]


@pytest.mark.usefixtures("no_figures")
def test_myotubes_are_summarised_with_wells_as_replicates(tmp_path):
    fields = {"A1_0": 0.1, "A1_1": 0.3, "A2": 0.4}
    messages = [m for n, (label, end) in enumerate(fields.items()) for m in myotubes([0, end], f"p{n}", label)]
    (tmp_path / "map.csv").write_text("well,condition\nA1,serum\nA2,serum\n")
    html = report(journal(tmp_path, messages, profile="myotube"), "--plate-map", tmp_path / "map.csv")
    names = "wells", "viability", "differentiated_fraction", "differentiated_fraction_sd"
    assert [[row[name] for name in names] for row in table(tmp_path, "summary")] == [
        ["2", "", "0.0", "0.0"],
        ["2", "", "0.3", "0.1414"],
    ]
    assert "30.0 ± 14.1" in html


@pytest.mark.parametrize("stain", [None, "PI"])
def test_a_profile_that_cannot_see_deaths_does_not_report_that_none_died(tmp_path, monkeypatch, stain):
    of_deaths = {"deaths", "survival", "apoptotic-index"}
    monkeypatch.setattr("cellvigil.results.report.page.TOPICS", [t for t in TOPICS if t.name in of_deaths])
    report(journal(tmp_path, field({1: "ss"}), profile="fluorescence", death_stain=stain))
    assert (drawn(tmp_path), table(tmp_path, "summary")[-1]["dead_fraction"]) == (
        (of_deaths, "0.0") if stain else (set(), "")
    )


@pytest.mark.parametrize(("when", "advice"), [("drug", "or 'washed'"), ("7h", "only 6.0 h long")])
def test_an_unknown_treatment_time_is_explained(plate, capsys, when, advice):
    assert main(["report", str(plate[0]), "--treated-at", when]) == 1
    assert advice in capsys.readouterr().err


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize("status", ["analysed", "rejected"])
def test_a_run_without_cells_has_no_figures_of_cells(tmp_path, status):
    about = {"field": "p0", "label": "p0", "acquired_at": None, "index": {}, "status": status}
    run = journal(tmp_path, [FrameReport(**about, frame=frame, time_s=600.0 * frame) for frame in range(3)])
    (run / "figures").mkdir()
    (run / "figures/growth.png").touch()
    assert f"3 {status}" in report(run)
    assert (drawn(run), table(run, "summary")) == (set(), [])


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_a_stain_alone_gives_deaths_and_says_nothing_of_the_living(tmp_path):
    corpses = field({1: "ddd", 2: " dd"})
    death = next(message for message in field({2: "ssd"}) if isinstance(message, Death))
    report(
        run := journal(
            tmp_path, [replace(m, live=None) if isinstance(m, FrameReport) else m for m in [*corpses, death]]
        )
    )
    assert (drawn(run), table(run, "summary")) == ({"deaths", "wells"}, [])


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_an_analysed_movie(reference, tmp_path, monkeypatch):
    run = shutil.copytree(reference, tmp_path / "run")
    alert = Alert(rule="death_surge", scope="p0", state="firing", frame=30, time_s=18000, message="", since_s=0)
    monkeypatch.setattr("cellvigil.runtime.reading.revised_alerts", lambda *_: [alert])
    html, frames = report(run), table(run, "frames")
    assert {"growth", "deaths", "doubling", "mitotic-index", "apoptotic-index"} < drawn(run) < {t.name for t in TOPICS}
    folds = [int(frame["live"]) / int(frames[0]["live"]) for frame in frames]
    assert [float(row["live_fold"]) for row in table(run, "summary")] == pytest.approx(folds, abs=1e-4)
    assert table(run, "events")[0]["model"] in html
    assert len(b64decode(re.search(r'image/jpeg;base64,([^"]+)', html)[1])) > 10_000
