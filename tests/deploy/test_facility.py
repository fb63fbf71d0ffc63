"""Two daemons with a token each, watched by real Prometheus and Alertmanager and by the fleet page."""

import json
import re
import shutil
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.parse import urlencode

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from cellvigil import CellvigilError
from cellvigil.keys import Keys
from cellvigil.web.fleet import Member, fleet_page, read_fleet
from helpers import PATIENCE_S, SECRET, command, eventually, fetch, free_addresses, options

DEPLOY = Path(__file__).parents[2] / "deploy"
DEMO, IDLE = "Ti2", '<b>"IX83"</b>'


def ask(url):
    with suppress(OSError):
        return json.loads(fetch(url))


def monitoring_files(folder, daemons, alertmanager):
    """Those of deploy/, with other addresses and shorter times."""
    config = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())
    config["global"] = dict.fromkeys(config["global"], "500ms")
    config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [alertmanager]
    (job,) = config["scrape_configs"]
    config["scrape_configs"] = [
        {
            "job_name": f"{job['job_name']}-{keys.name}",
            "authorization": dict.fromkeys(job["authorization"], str(keys / "token")),
            "static_configs": [{"targets": [http]}],
        }
        for http, keys in daemons
    ]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "rules.yml").write_text((DEPLOY / "prometheus" / "rules.yml").read_text().replace("for: 2m", "for: 1s"))


@pytest.fixture(scope="module")
def facility(analysis, tmp_path_factory):
    """After the demo has raised its surge and been killed. The other daemon is still up."""
    alertmanager = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
    if not (alertmanager and shutil.which("prometheus")):
        pytest.skip("Prometheus and Alertmanager are not on the PATH")
    folder, began = tmp_path_factory.mktemp("facility"), time.time()
    ports = iter(free_addresses(*map(str, range(10))).values())

    def address(name="http"):
        return next(ports).removeprefix("tcp://" * (name == "http"))

    demo, idle = ({name: address(name) for name in ("publish", "replay", "http")} for _ in range(2))
    prometheus, alerts, fleet = address(), address(), address()
    for name in ("demo", "idle"):
        Keys(folder / name).create()
    monitoring_files(folder, [(demo["http"], folder / "demo"), (idle["http"], folder / "idle")], alerts)
    members = (DEMO, demo, "demo"), ("IX83", idle, "idle"), ("mixed-up", idle, "demo")
    (folder / "fleet.toml").write_text(
        "".join(f"[{name}]\nurl = 'http://{own['http']}'\nkeys = '{keys}'\n" for name, own, keys in members)
    )

    def fired(name, instrument):
        labels = [alert["labels"] for alert in ask(f"http://{alerts}/api/v2/alerts") or []]
        return [one for one in labels if (one["alertname"], one["instrument"]) == (name, instrument)]

    with ExitStack() as stack:

        def start(*arguments):
            process = stack.enter_context(subprocess.Popen(arguments, cwd=folder, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start(
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=series",
            f"--web.listen-address={prometheus}",
        )
        routes = f"--config.file={DEPLOY / 'alertmanager' / 'alertmanager.yml'}"
        start(
            alertmanager, routes, "--storage.path=alerts", f"--web.listen-address={alerts}", "--cluster.listen-address="
        )
        idle["intake"] = address("intake")
        start(*command("serve", "--out", "served", "--keys", "idle", "--instrument", IDLE, *options(idle)))
        start(*command("fleet", "fleet.toml", "--http", fleet))
        eventually(lambda: (reply := ask(f"http://{prometheus}/api/v1/query?query=up")) and reply["data"]["result"])
        plate = start(
            *command("demo", "--fast", "--workers", 1, "--keys", "demo", "--instrument", DEMO, *options(demo))
        )
        surge = eventually(lambda: fired("CellvigilDeathSurge", DEMO))
        surveyed = fetch(f"http://{fleet}/api/fleet").decode()
        plate.kill()
        yield SimpleNamespace(
            folder=folder, began=began, prometheus=prometheus, fleet=fleet, fired=fired, surge=surge, surveyed=surveyed
        )


def test_the_demos_surge_reaches_alertmanager(facility):
    assert [(labels["scope"], labels["severity"]) for labels in facility.surge] == [("p3", "critical")]


def test_the_daemon_that_died_is_reported_by_name(facility):
    assert len(eventually(lambda: facility.fired("CellvigilDown", DEMO))) == 1
    assert not facility.fired("CellvigilDown", IDLE)


def test_every_grafana_query_finds_data(facility):
    board = json.loads((DEPLOY / "grafana" / "dashboards" / "cellvigil.json").read_text())
    (source,) = yaml.safe_load((DEPLOY / "grafana/provisioning/datasources/prometheus.yml").read_text())["datasources"]
    span, api = {"start": facility.began, "end": time.time()}, f"http://{facility.prometheus}/api/v1"
    (variable,) = board["templating"]["list"]
    metric, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
    assert {DEMO, IDLE} <= set(ask(f"{api}/label/{label}/values?{urlencode({'match[]': metric} | span)}")["data"])
    assert {panel["datasource"]["uid"] for panel in board["panels"]} == {source["uid"]}
    for target in (target for panel in board["panels"] for target in panel["targets"]):
        query = {"query": target["expr"].replace("$instrument", DEMO), "step": 0.25} | span
        series = json.loads(fetch(f"{api}/query_range?{urlencode(query)}"))["data"]["result"]
        assert {one["metric"]["instrument"] for one in series} == {DEMO}, target["expr"]
        assert any(value != "NaN" for one in series for _, value in one["values"]), target["expr"]
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= series[0]["metric"].keys()


def test_the_fleet_has_each_daemons_state_and_gives_no_token_away(facility):
    demo, idle, mixed_up = json.loads(facility.surveyed)["daemons"]
    assert "death_surge/p3" in demo["runs"][0]["firing"]
    assert (idle["trouble"], idle["instrument"], mixed_up["trouble"]) == (None, IDLE, "refuses the token")
    assert not any(Keys(facility.folder / name).token in facility.surveyed for name in ("demo", "idle"))
    with pytest.raises(HTTPError, match="403"):
        fetch(f"http://{facility.fleet}/api/fleet", headers={"Host": "another-page.example"})


def test_the_fleet_page_puts_trouble_first_and_keeps_names_as_text(facility):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium is on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser, args=["--no-proxy-server"]).new_page()
        page.goto(f"http://{facility.fleet}/")
        states = ["▲ does not answer", "▲ refuses the token", "idle"]
        expect(page.locator("td:nth-child(2)")).to_have_text(states, timeout=PATIENCE_S * 1000)
        expect(page.locator("td small")).to_have_text(IDLE)


@pytest.mark.parametrize("text", ["", "url = 'http://127.0.0.1'", f"[a]\nurl = 'http://me:{SECRET}@127.0.0.1'"])
def test_a_faulty_fleet_file_is_refused_without_its_secrets(tmp_path, text):
    (tmp_path / "fleet.toml").write_text(text)
    with pytest.raises(CellvigilError, match="a table for each microscope") as refusal:
        read_fleet(tmp_path / "fleet.toml")
    assert SECRET not in str(refusal.value)


def test_a_malformed_address_costs_the_fleet_one_row_and_not_the_page():
    (daemon,) = fleet_page({"a": Member("http://[127.0.0.1")}).test_client().get("/api/fleet").json["daemons"]
    assert daemon["trouble"] == "is no cellvigil daemon"
