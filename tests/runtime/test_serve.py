"""`serve` in a process of its own, fed through `attach` by the real engine."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest
import zmq
from prometheus_client.parser import text_string_to_metric_families

import cellvigil
from cellvigil.messages import json_schema
from helpers import (
    INTERVAL,
    PATIENCE_S,
    eventually,
    fetch,
    free_addresses,
    replay_core,
    run_cli,
    running,
    serving,
    table,
    tables,
)

PLAIN_SUBSCRIBER = """
import sys, zmq
socket = zmq.Context().socket(zmq.SUB)
monitor = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
socket.subscribe("")
socket.connect(sys.argv[1])
monitor.recv_multipart()
socket.poll(200)
print("ready", flush=True)
lines = []
while not lines or '"finished"' not in lines[-1]:
    lines.append(b" ".join(socket.recv_multipart()).decode())
print(*lines, sep="\\n")
"""


def all_addresses():
    return free_addresses("publish", "replay", "intake", "http")


@pytest.fixture(scope="module")
def served(movie, analysis, tmp_path_factory):
    """A daemon that has been sent the movie, and is still up."""
    out, addresses, events = tmp_path_factory.mktemp("served"), all_addresses(), []
    core, sequence = replay_core(movie)
    with (
        serving(out, addresses, "--interval", INTERVAL, "--instrument", "Ti2", "--outlines"),
        running([sys.executable, "-c", PLAIN_SUBSCRIBER, addresses["publish"]]) as subscriber,
    ):
        assert subscriber.stdout.readline() == "ready\n"
        with cellvigil.attach(core, addresses["intake"]) as handle:
            handle.on_event(lambda _: 1 / 0)
            handle.on_event(events.append)
            core.mda.run(sequence)
            assert handle.flush()
        lines = subscriber.communicate(timeout=PATIENCE_S)[0].splitlines()
        published = [(topic, json.loads(body)) for topic, body in (line.split(" ", 1) for line in lines)]
        yield SimpleNamespace(folder=out / handle.runs[0], events=events, published=published, **addresses)


def test_the_engine_gives_the_tables_that_files_give(served, reference):
    assert tables(served.folder) == tables(reference)


def test_a_plain_subscriber_gets_every_message_under_its_topic(served, reference):
    topics = {topic for topic, _ in served.published}
    assert topics >= {"frame/p0/", "tracks/p0/", "candidate/p0/", "event/mitosis/p0/", "event/death/p0/", "status/run/"}
    assert [body["seq"] for _, body in served.published] == list(range(1, len(served.published) + 1))
    events = [
        (body["type"], body["frame"], body["x"]) for topic, body in served.published if topic.startswith("event/")
    ]
    assert sorted(events) == sorted(
        (row["kind"], int(row["frame"]), float(row["x"])) for row in table(reference, "events")
    )
    first = served.published[2][1]
    assert (first["instrument"], first["index"], len(first["outlines"])) == ("Ti2", {"t": 0}, len(first["track"]))
    assert 0 < first["acquired_at"] <= first["published_at"]


def test_messages_follow_the_schema(served):
    validator = jsonschema.Draft202012Validator(json_schema())
    examples = {body["type"]: body for _, body in served.published}
    assert all(map(validator.is_valid, examples.values()))
    assert not validator.is_valid(examples["death"] | {"x": "left"})


def test_on_event_gets_each_event_though_another_callback_fails(served):
    assert [e.seq for e in served.events] == [
        body["seq"] for topic, body in served.published if topic.startswith(("event/", "alert/"))
    ]


def test_a_late_reader_that_keeps_its_cursor_gets_each_message_once(served):
    with cellvigil.Subscriber(served.replay) as first:
        early = [message.seq for message, _ in zip(first, range(7), strict=False)]
    with cellvigil.Subscriber(served.replay, cursors={served.folder.name: early[-1]}) as second:
        assert early + [message.seq for message in second.poll(0)] == [body["seq"] for _, body in served.published]
        assert not list(second.poll(0.05))


def test_the_manuals_javascript_subscriber(served, reference):
    if not shutil.which("node") or subprocess.run(["node", "-e", "require('zeromq')"], capture_output=True).returncode:
        pytest.skip("Node.js is missing, or NODE_PATH does not lead to its package zeromq")
    page = (Path(__file__).parents[2] / "docs" / "messages.md").read_text(encoding="utf-8")
    script = re.search(r"```js\n(.*?)```", page, re.DOTALL)[1].replace("tcp://127.0.0.1:5557", served.replay)
    events = [f"{e['kind']} {e['field']} {e['frame']}\n" for e in table(reference, "events")]
    with running(["node", "-e", script]) as node:
        assert sorted(node.stdout.readline() for _ in events) == sorted(events)


def test_listen_and_status(served):
    lines = run_cli(
        "listen", "event/death/", "--replay", served.replay, "--run", served.folder.name
    ).stdout.splitlines()
    assert list(map(json.loads, lines)) == [body for topic, body in served.published if topic == "event/death/p0/"]
    assert (
        f"Run {served.folder.name}, finished. Fields: 1. Frames: 36 analysed."
        in run_cli("status", "--replay", served.replay).stdout
    )


def test_metrics_and_health(served, reference):
    families = text_string_to_metric_families(fetch(f"http://{served.http}/metrics").decode())
    samples = {(s.name.removeprefix("cellvigil_"), *s.labels.values()): s.value for f in families for s in f.samples}
    assert samples["frames_total", "analysed"] == samples["stage_seconds_count", "detection"] == 36
    assert samples["events_total", "mitosis"] + samples["events_total", "death"] == len(table(reference, "events"))
    assert samples[("queue_depth",)] == 0 < samples[("last_frame_age_seconds",)]
    assert samples["live_cells", "p0"] > 30
    assert ("info", "Ti2") in {name[:2] for name in samples}
    page = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text(encoding="utf-8")
    names = {re.sub("_(bucket|count|sum)$", "", name) for name, *_ in samples if not name.endswith("_created")}
    assert names | {"alert_firing"} == set(re.findall(r"^\| `([a-z_]+[a-z])` \|", page, re.MULTILINE))
    assert json.loads(fetch(f"http://{served.http}/healthz"))["instrument"] == "Ti2"


@pytest.mark.parametrize("request_text", [b"", b"\xff", b"[]", b'{"after": -1}', b'{"run": "\xff"}', b'{"cursor": 3}'])
def test_a_malformed_request_harms_nobody(served, request_text):
    with zmq.Context() as context, context.socket(zmq.REQ) as replay, context.socket(zmq.REQ) as intake:
        intake.connect(served.intake)
        intake.send(request_text)
        replay.connect(served.replay)
        replay.send(request_text)
        assert replay.recv_json()["error"].startswith("Bad request")
        replay.send_json({"after": 1, "prefixes": ["frame/"]})
        assert len(replay.recv_json()["messages"]) == 36
        intake.linger = 0
    with cellvigil.attach(replay_core(np.zeros((1, 8, 8), "uint8"))[0], served.intake) as handle:
        assert handle.connected


def test_attach_says_when_no_daemon_answers_and_loses_nothing_to_a_killed_one(movie, reference, tmp_path, caplog):
    addresses, (core, sequence) = all_addresses(), replay_core(movie)
    with (
        cellvigil.attach(core, addresses["intake"]) as handle,
        cellvigil.Subscriber(addresses["replay"], "frame/") as frames,
    ):
        assert "No cellvigil daemon takes frames" in caplog.text
        core.mda.run(sequence)
        assert not handle.flush()
        with serving(tmp_path, addresses, "--interval", INTERVAL):
            seen = [next(iter(frames)).frame]
        with serving(tmp_path, addresses, "--interval", INTERVAL):
            assert handle.flush(PATIENCE_S)
            assert seen + [report.frame for report in frames.poll()] == list(range(36))
    assert tables(tmp_path / handle.runs[0]) == tables(reference)


def test_each_acquisition_is_a_run_and_an_uncalibrated_one_is_reported_to_its_sender(movie, tmp_path, caplog):
    addresses, (core, sequence) = all_addresses(), replay_core(movie[:2])
    with (
        serving(tmp_path, addresses, "--interval", INTERVAL),
        cellvigil.attach(core, addresses["intake"]) as handle,
        cellvigil.Subscriber(addresses["replay"], "frame/") as subscriber,
    ):
        assert not list(subscriber.poll(0))
        core.mda.run(sequence)
        core.setPixelSizeUm("Objective", 0)
        core.mda.run(sequence)
        assert handle.flush()
        reports = [(report.run, report.status) for report in subscriber.poll()]
        assert reports == [(handle.runs[0], "analysed")] * 2 + [(handle.runs[1], "rejected")] * 2
        eventually(lambda: "The pixel size is unknown. Give --pixel-size" in caplog.text)


def test_a_restart_with_the_missing_setting_takes_up_the_run_and_another_does_not_hang(movie, tmp_path, caplog):
    addresses, (core, sequence) = all_addresses(), replay_core(movie[:3])
    restarts = iter([(), ("--interval", INTERVAL), ("--interval", "5min")])
    with cellvigil.attach(core, addresses["intake"]) as handle:
        flushed = []

        def before_each_event():
            for event in sequence:
                with serving(tmp_path, addresses, *next(restarts)):
                    eventually(lambda: handle.connected)
                    yield event
                    flushed.append(handle.flush())
                eventually(lambda: not handle.connected)

        core.mda.run(before_each_event())
    assert flushed == [True, True, False]
    assert "began with --interval 600" in caplog.text


def test_a_finished_run_can_be_moved_away_and_a_callback_can_close_its_handle(movie, tmp_path):
    addresses, (core, sequence), heard = all_addresses(), replay_core(movie[:2]), []
    with serving(tmp_path / "out", addresses, "--interval", INTERVAL):
        with cellvigil.attach(core, addresses["intake"]) as first:
            core.mda.run(sequence)
        (tmp_path / "out" / first.runs[0]).rename(tmp_path / "archive")
        second = cellvigil.attach(core, addresses["intake"])
        second.on_event(lambda report: (heard.append(report.frame), second.close()), "frame/")
        core.mda.run(sequence)
        with cellvigil.Subscriber(addresses["replay"], "frame/", cursors={first.runs[0]: 0}) as subscriber:
            assert next(iter(subscriber)).run == second.runs[0]
        eventually(lambda: heard)
        second.close()
    assert heard == [0]
