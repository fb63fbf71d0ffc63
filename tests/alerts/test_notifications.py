"""Delivery, to HTTP and SMTP servers that these tests start on loopback."""

import email
import email.policy
import os

import pytest
from aiosmtpd.controller import Controller
from msgspec import structs

from cellvigil import Alert
from cellvigil.alerts.digest import GATHER_S, QUIET_S, Digest, compose
from cellvigil.runtime.daemon import Daemon
from cellvigil.settings import make_settings
from helpers import SECRET, eventually, free_addresses, run_cli

ALERT = Alert(
    rule="death_surge", scope="p0", state="firing", frame=1, time_s=0, message="Cells are dying in <b>B2</b>."
)


@pytest.fixture
def mailbox():
    class Handler:
        async def handle_DATA(self, server, session, envelope):  # noqa: N802
            controller.received.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    port = int(free_addresses("http")["http"].rpartition(":")[2])
    controller = Controller(Handler(), "127.0.0.1", port, server_hostname="localhost")
    controller.received, controller.url = [], f"mailto://127.0.0.1:{port}?from=scope@example.org&to=lab@example.org"
    controller.start()
    yield controller
    controller.stop()


def test_notify_test_reaches_every_address_and_shows_no_secret(webhook, mailbox):
    result = run_cli(
        "notify-test", "--instrument", "Ti2", env=os.environ | {"CELLVIGIL_NOTIFY": f"{webhook.url} {mailbox.url}"}
    )
    assert result.returncode == 0
    assert webhook.received[0]["title"] == mailbox.received[0]["Subject"] == "cellvigil on Ti2: test"
    webhook.is_up = False
    for arguments in (["--notify", webhook.url], ["--notify", f"nonsense://{SECRET}"], [webhook.url]):
        result = run_cli("notify-test", *arguments)
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
        assert SECRET not in result.stderr + result.stdout


def test_an_alert_outlives_a_failing_service_and_a_restart_and_arrives_once(
    analysis, webhook, mailbox, tmp_path, caplog
):
    settings = make_settings(
        {"out": tmp_path, "notify": [webhook.url, mailbox.url], **free_addresses("replay", "intake")}
    )
    with Daemon(settings) as daemon:
        (tmp_path / "run").mkdir()
        (tmp_path / "run" / "cells.jpg").write_bytes(b"picture")
        webhook.is_up = False
        daemon.run("run").commit([structs.replace(ALERT, picture="cells.jpg")])
    assert webhook.refused
    assert "will be tried again" in caplog.text
    webhook.is_up = True
    for _ in range(2):
        with Daemon(settings):
            eventually(lambda: webhook.received)
    (posted,), (mail,) = webhook.received, mailbox.received
    assert (posted["title"], posted["attachments"][0]["filename"]) == (
        "cellvigil on microscope: death surge",
        "cells.jpg",
    )
    assert posted["message"].startswith(ALERT.message)
    assert mail.get_body().get_content_type() == "text/plain"
    assert mail.get_body().get_content().startswith(ALERT.message)
    assert [part.get_filename() for part in mail.iter_attachments()] == ["cells.jpg"]
    assert SECRET not in caplog.text
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def notifications(timed_alerts):
    digest, sent, queue = Digest(), [], list(timed_alerts)
    for now in range(10**6, 10**6 + 4 * int(QUIET_S), 10):
        while queue and queue[0][0] + 10**6 <= now:
            digest.take(structs.replace(queue.pop(0)[1], published_at=now))
        if due := digest.due(now, is_last_chance=False):
            sent.append((now - 10**6, compose(due)[0].rpartition(": ")[2], len(due)))
            digest.told(due, now)
    return sent


def alert(number, **changes):
    return structs.replace(ALERT, scope=f"p{number}", **changes)


def test_a_plate_wide_surge_makes_one_notification_and_one_all_clear():
    firing = [(60 * n, alert(n, plate_wide=True)) for n in range(96)]
    resolved = [(8000 + 10 * n, alert(n, state="resolved")) for n in range(96)]
    assert notifications(firing + resolved) == [(GATHER_S, "death surge", 1), (8950 + GATHER_S, "all clear", 1)]


def test_later_wells_wait_for_a_digest_but_another_rule_does_not():
    timed = [(0, alert(0)), (600, alert(1)), (900, alert(2)), (1000, alert(3, rule="mitotic_arrest"))]
    assert notifications(timed) == [
        (GATHER_S, "death surge", 1),
        (1000 + GATHER_S, "mitotic arrest", 1),
        (QUIET_S + GATHER_S, "death surge", 2),
    ]
