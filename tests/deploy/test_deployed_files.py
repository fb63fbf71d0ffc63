"""The files in deploy/, each read by the program that it is for where that can be had."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from cellvigil.cli.main import build_parser
from cellvigil.runtime.run import RULES
from cellvigil.settings import make_settings

DEPLOY = Path(__file__).parents[2] / "deploy"


def check(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on the PATH")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stderr


def test_the_unit_is_valid_and_confined(tmp_path):
    text, unit = (DEPLOY / "systemd" / "cellvigil.service").read_text(), tmp_path / "cellvigil.service"
    program, *arguments = shlex.split(re.search("ExecStart=(.*)", text)[1])
    assert build_parser().parse_args(arguments).command == ("live", "watch")
    unit.write_text(text.replace(program, Path(sys.executable).as_posix()))
    assert "cellvigil" not in check("systemd-analyze", "verify", unit)  # a misspelt key is only a warning
    check("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_the_rules_pass_their_cases_and_name_rules_that_exist():
    named = re.findall(r'rule[=!]~?"(.*?)"', (DEPLOY / "prometheus" / "rules.yml").read_text())
    assert {"death_surge"} <= set("|".join(named).split("|")) <= set(RULES)
    check("promtool", "test", "rules", DEPLOY / "prometheus" / "rules.test.yml")


def test_compose_publishes_on_loopback_only_and_mounts_what_exists():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    assert {port.partition(":")[0] for one in services.values() for port in one.get("ports", [])} == {"127.0.0.1"}
    mounted = [volume.partition(":")[0] for one in services.values() for volume in one["volumes"]]
    assert {(DEPLOY / path).exists() for path in mounted if path.startswith(".")} == {True}
    assert build_parser().parse_args(services["cellvigil"]["command"]).keys == "/keys"
    assert make_settings({}, DEPLOY / "cellvigil.toml").instrument
