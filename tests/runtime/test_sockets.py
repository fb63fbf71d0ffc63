"""Keys, and clients that are late, slow or malformed."""

import base64
import shutil
import urllib.error
import urllib.request
from contextlib import closing, suppress

import msgspec
import numpy as np
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

import cellvigil
from cellvigil.client import sender
from cellvigil.codec import pack, unpack
from cellvigil.keys import DAEMON_SECRET, Keys
from cellvigil.runtime.daemon import Daemon
from cellvigil.runtime.http import HttpServer
from cellvigil.settings import make_settings
from cellvigil.sources.parcels import Parcel
from cellvigil.web.app import dashboard
from helpers import INTERVAL, eventually, fetch, free_addresses, parcel, replay_core, run_cli


@pytest.mark.parametrize(
    ("option", "address"),
    [
        ("--publish", "tcp://*:0"),
        ("--replay", "tcp://0.0.0.0:0"),
        ("--intake", "tcp://[::]:0"),
        ("--http", "0.0.0.0:0"),
    ],
)
def test_off_loopback_the_daemon_does_not_start_without_keys(tmp_path, option, address):
    others = [
        word
        for name, free in free_addresses("publish", "replay", "intake", "http").items()
        for word in (f"--{name}", free)
    ]
    result = run_cli("serve", "--out", tmp_path / "out", *others, option, address)
    assert result.returncode == 1
    assert f"{option} would be open to other computers" in result.stderr
    assert not (tmp_path / "out").exists()


def test_with_keys_only_their_holders_get_in(analysis, movie, tmp_path, monkeypatch):
    ours, theirs, copy = (tmp_path / name for name in ("ours", "theirs", "copy"))
    assert [run_cli("keys", folder).returncode for folder in (ours, theirs, ours)] == [0, 0, 1]
    shutil.copytree(ours, copy, ignore=shutil.ignore_patterns(DAEMON_SECRET))
    shutil.copy(ours / "daemon.key", theirs)  # the daemon's public key is no secret
    monkeypatch.setattr(sender, "ANSWER_S", 0.5)
    addresses, (core, sequence) = free_addresses("publish", "replay", "intake", "http"), replay_core(movie[:2])
    with Daemon(make_settings({"out": tmp_path / "out", "keys": ours, "interval": INTERVAL} | addresses)):
        for keys in (None, theirs):
            with cellvigil.attach(core, addresses["intake"], keys=keys) as handle:
                assert not handle.connected
        with cellvigil.attach(core, addresses["intake"], keys=copy) as handle:
            heard = []
            handle.on_event(heard.append, "frame/")
            core.mda.run(sequence)
            eventually(lambda: len(heard) == 2)
        assert "2 analysed" in run_cli("status", "--replay", addresses["replay"], "--keys", copy).stdout

        token, page = Keys(copy).token, f"http://{addresses['http']}/metrics"
        password = base64.b64encode(f"anyone:{token}".encode()).decode()
        for header in (f"Bearer {token}", f"Basic {password}"):
            assert b"cellvigil_frames_total" in fetch(page, headers={"Authorization": header})
        for headers in ({}, {"Authorization": f"Bearer {Keys(theirs).token}"}, {"Authorization": "Basic \xe9"}):
            with pytest.raises(urllib.error.HTTPError, match="401"):
                fetch(page, headers=headers)


@pytest.mark.parametrize("path", ["healthz", "metrics", "api/runs"])
def test_without_keys_http_answers_only_under_the_names_of_loopback(tmp_path, path):
    address = free_addresses("http")["http"]
    pages = Daemon(make_settings({"out": tmp_path})).metrics.before(dashboard(tmp_path))
    with closing(HttpServer(address, None, pages)):
        assert fetch(f"http://{address}/{path}", headers={"Host": "localhost:8750"})
        with pytest.raises(urllib.error.HTTPError, match="403"):
            fetch(f"http://{address}/{path}", headers={"Host": "rebound.example"})


def test_a_subscriber_that_sleeps_through_100_000_messages_or_joins_late_gets_each_once(analysis, tmp_path):
    addresses, marks = free_addresses("publish", "replay"), [cellvigil.Mark(text="m", frame=0, time_s=0)] * 10_000
    with (
        Daemon(make_settings({"out": tmp_path} | addresses)) as daemon,
        cellvigil.Subscriber(addresses["replay"]) as sleeper,
        zmq.Context() as context,
        context.socket(zmq.SUB) as deaf,
        context.socket(zmq.DEALER) as greedy,
    ):
        deaf.linger = greedy.linger = 0
        deaf.subscribe("")
        deaf.connect(addresses["publish"])
        run = daemon.run("run")
        slept = [message.seq for message in sleeper.poll()]
        for _ in range(10):
            run.commit(marks)
        greedy.connect(addresses["replay"])
        for _ in range(100):  # and never reads a reply
            greedy.send(b"{}")
        slept += (message.seq for message in sleeper.poll())
        with cellvigil.Subscriber(addresses["replay"]) as latecomer:
            assert slept == [message.seq for message in latecomer.poll()] == list(range(1, 100_002))


@settings(max_examples=400)
@given(st.data())
def test_the_wire_decoder_gives_a_parcel_or_its_own_error(data):
    packed = bytearray(pack(parcel(np.ones((2, 3), np.uint16), 0)))
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(packed) - 1))
        packed[at : at + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=9))
    with suppress(msgspec.DecodeError):
        frame = unpack(bytes(packed), Parcel).frame
        assert frame is None or all(
            image.dtype.kind in "buif" and image.nbytes < 99 for image in frame.channels.values()
        )
