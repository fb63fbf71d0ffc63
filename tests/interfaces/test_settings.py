from datetime import timedelta

import pytest

from cellvigil import CellvigilError
from cellvigil.runtime.calibration import choose_channel, choose_pixel_size
from cellvigil.settings import make_settings


@pytest.mark.parametrize("written", ["90min", "1.5h", "5400s", " 90 Minutes ", "1.5 hours", timedelta(minutes=90)])
def test_an_interval_in_any_unit(written):
    assert make_settings({"interval": written}).interval == 5400


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("interval", "10"),
        ("interval", 600),
        ("interval", "0s"),
        ("interval", "10ms"),
        ("pixel_size", "1600"),
        ("pixel_size", "nan"),
        ("pixel_size", "1,6"),
        ("workers", "0"),
        ("profile", "yeast"),
    ],
)
def test_a_value_that_is_wrong_or_ambiguous_names_its_option(name, value):
    with pytest.raises(CellvigilError, match=f"Use --{name.replace('_', '-')}"):
        make_settings({name: value})


def test_a_file_from_notepad_and_options_that_overrule_it(tmp_path):
    config = tmp_path / "lab.toml"
    config.write_text(
        "pixel-size = 2\r\ndeath_lag = '2h'\r\nout = 'µ results'\r\nworkers = 3\r\n", encoding="utf-8-sig", newline=""
    )
    settings = make_settings({"workers": "1", "channel": None}, config)
    assert (settings.pixel_size, settings.death_lag, settings.out, settings.workers) == (
        2,
        7200,
        tmp_path / "µ results",
        1,
    )
    assert choose_pixel_size(0.5, make_settings({"pixel_size": 0.65})) == 0.65
    assert choose_pixel_size(0.5, make_settings({"cell_diameter": 20}, config)) == 1.3


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("pixelsize = 1", "Did you mean pixel_size"),
        ("interval = 10min", "not valid TOML"),
        ('out = "D:\\results"', "single quotes"),
        ("pixel-size = 1\npixel_size = 2", "twice"),
    ],
)
def test_a_faulty_file(tmp_path, text, complaint):
    (tmp_path / "lab.toml").write_text(text)
    with pytest.raises(CellvigilError, match=complaint):
        make_settings({}, tmp_path / "lab.toml")


@pytest.mark.parametrize(
    ("names", "wanted", "chosen"),
    [
        (("DAPI",), None, "DAPI"),
        (("GFP", "10x_Ph1"), None, "10x_Ph1"),
        (("Phalloidin", "BF"), None, "BF"),
        (("GFP", "Phase"), "gfp", "GFP"),
    ],
)
def test_the_channel(names, wanted, chosen):
    assert choose_channel(names, wanted) == chosen


@pytest.mark.parametrize(("names", "wanted"), [(("GFP", "RFP"), None), (("BF", "Phase"), None), (("BF",), "Phase")])
def test_a_channel_in_doubt_is_asked_for(names, wanted):
    with pytest.raises(CellvigilError, match="Give --channel one of"):
        choose_channel(names, wanted)
