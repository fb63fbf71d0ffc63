"""The manual against the product."""

import json
import re
import shlex
import shutil
from pathlib import Path

from cellvigil.cli.main import build_parser
from cellvigil.messages import json_schema
from cellvigil.model import shipped_model
from cellvigil.results.tables import COLUMNS
from cellvigil.runtime.acquisition import load_sequence
from cellvigil.runtime.daemon import method_of
from cellvigil.runtime.run import RULES
from cellvigil.runtime.run_config import FILE, RunConfig
from cellvigil.settings import SETTING_TYPES, make_settings, option_name
from cellvigil.sources.labelfiles import read_labels
from cellvigil.sources.platemap import read_plate_map
from cellvigil.sources.reactions import read_reactions
from cellvigil.web.fleet import read_fleet

DOCS = Path(__file__).parents[2] / "docs"


def page(name):
    return (DOCS / name).read_text(encoding="utf-8")


def example(name, language, folder, number=0):
    path = folder / f"example.{language}"
    path.write_text(re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)[number], encoding="utf-8")
    return path


def test_the_schema_is_that_of_the_types():
    def without_prose(schema):
        return json.loads(json.dumps(schema), object_hook=lambda d: {k: v for k, v in d.items() if k != "description"})

    assert without_prose(json.loads(page("messages.schema.json"))) == without_prose(json_schema())


def test_every_setting_column_and_rule_is_listed():
    assert set(re.findall(r"^\| `(--[\w-]+)`", page("settings.md"), re.MULTILINE)) == set(
        map(option_name, SETTING_TYPES)
    )
    assert all(
        f"| `{name}.csv` | `{', '.join(columns.split())}` |" in page("tables.md") for name, columns in COLUMNS.items()
    )
    assert all(f"| `{rule}` |" in page("alerts.md") for rule in RULES)


def test_the_example_files_are_read(tmp_path):
    assert make_settings({}, example("settings.md", "toml", tmp_path)).interval == 600
    assert load_sequence(example("sources.md", "yaml", tmp_path)).sizes["t"] == 432
    assert [label.kind for label in read_labels(example("teaching.md", "csv", tmp_path), None)] == ["mitosis", "death"]
    assert read_plate_map(example("alerts.md", "csv", tmp_path)).wells["A1"].control
    assert read_fleet(example("deployment.md", "toml", tmp_path))["Ti2"].keys == tmp_path / "keys" / "ti2"
    reactions = read_reactions(example("sources.md", "toml", tmp_path))
    reactions.check_triggers(RULES)
    assert [(reaction.images, reaction.pause) for reaction in reactions.react] == [(20, False), (1, False), (0, True)]


def test_the_example_of_a_runs_own_settings(tmp_path):
    example("settings.md", "toml", tmp_path, 1).rename(tmp_path / FILE)
    shutil.copytree(shipped_model("adherent"), tmp_path / "hela")
    base = make_settings({"contacts": example("settings.md", "toml", tmp_path, 2), "models": tmp_path})
    config = RunConfig(tmp_path, base, method_of(base), method_of)
    config.follow(None)
    assert (config.settings.model, list(config.addresses)) == (tmp_path / "hela", ["imaging"])


def test_links_lead_somewhere():
    for path in [*DOCS.glob("*.md"), DOCS.parent / "README.md", *DOCS.parent.glob("models/**/README.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
            target = path.parent / name if name else path
            assert target.exists(), f"{path.name}: {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                    f"{path.name}: {anchor}"
                )


def test_the_manuals_commands_are_understood():
    pages = "".join(path.read_text(encoding="utf-8") for path in [*DOCS.glob("*.md"), DOCS.parent / "README.md"])
    commands = re.findall(
        r"^cellvigil (?!\[)(.*)", "".join(re.findall(r"```sh\n(.*?)```", pages, re.DOTALL)), re.MULTILINE
    )
    assert len(commands) > 20
    for line in commands:
        options = vars(build_parser().parse_args(shlex.split(line, comments=True)))
        make_settings({name: value for name, value in options.items() if name in SETTING_TYPES})
