"""What the settings file of one run may set. test_watch.py and test_closed_loop.py have it in running daemons."""

import pytest

from cellvigil.model import shipped_model
from cellvigil.runtime.daemon import Daemon
from cellvigil.runtime.run_config import FILE
from cellvigil.settings import make_settings
from helpers import SECRET, run_cli


def config_from(folder, text, **base):
    (folder / FILE).write_text(text)
    config = Daemon(make_settings({"out": folder} | base)).config(folder)
    config.follow(None)
    return config


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("out = 'elsewhere'", "cannot set 'out'"),
        (f"heartbeat = 'http://127.0.0.1/{SECRET}'", "cannot set 'heartbeat'"),
        (f"notify = ['json://127.0.0.1/{SECRET}']", "notify takes names"),
        (f"notify = json://127.0.0.1/{SECRET}", "not valid TOML"),
        (f"model = '{shipped_model('adherent')}'", "model takes the name of a folder"),
        ("model = '../models/adherent'", "model takes the name of a folder"),
        ("model = ['adherent']", "will not do for model"),
        ("profile = 'yeast'", "will not do for profile"),
        ("pixel-size = 1\ncell-diameter = 20", "Give only one"),
        ("#" * 20_000, "bytes at most"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_oversteps_or_errs_changes_nothing(tmp_path, caplog, text, complaint):
    config = config_from(tmp_path, f"channel = 'B'\n{text}", models=shipped_model("adherent").parent)
    assert (config.settings.channel, config.addresses) == (None, {})
    assert complaint in caplog.text
    assert SECRET not in caplog.text


def test_its_scale_replaces_the_daemons(tmp_path):
    settings = config_from(tmp_path, "Cell-Diameter = 20\nprofile = 'adherent'", pixel_size=2).settings
    assert (settings.pixel_size, settings.cell_diameter) == (None, 20)


def test_a_faulty_contact_stops_the_start_and_is_not_quoted(tmp_path):
    (tmp_path / "contacts.toml").write_text(f"lab = 'nonsense://{SECRET}'")
    stderr = run_cli("serve", "--out", tmp_path, "--contacts", tmp_path / "contacts.toml").stderr
    assert "Address 'lab' of --contacts" in stderr
    assert SECRET not in stderr
