"""`attach` with a daemon that is not there for it."""

import signal
import sys

import pytest

import cellvigil
from cellvigil.client import sender, spool
from helpers import INTERVAL, PATIENCE_S, eventually, free_addresses, replay_core, serving, table, tables


@pytest.fixture(autouse=True)
def _spool_everything(analysis, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr(spool, "_SEGMENT_BYTES", 10**6)
    monkeypatch.setattr(spool, "_LEFT_FREE_BYTES", 0)
    monkeypatch.setattr(sender, "ANSWER_S", 0.5)


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_an_acquisition_completes_while_the_daemon_is_frozen_and_loses_nothing(movie, reference, tmp_path):
    addresses, (core, sequence) = free_addresses("publish", "replay", "intake", "http"), replay_core(movie)
    with (
        serving(tmp_path, addresses, "--interval", INTERVAL) as daemon,
        cellvigil.attach(core, addresses["intake"]) as handle,
    ):
        daemon.send_signal(signal.SIGSTOP)
        core.mda.run(sequence)
        assert core.mda.status.finish_reason == "completed"
        eventually(lambda: not handle.connected)
        daemon.send_signal(signal.SIGCONT)
        assert handle.flush(PATIENCE_S)
    assert tables(tmp_path / handle.runs[0]) == tables(reference)


def test_a_spool_is_never_skipped_for_its_age_and_what_does_not_fit_is_accounted_for(movie, tmp_path, caplog):
    addresses, (core, sequence) = free_addresses("publish", "replay", "intake", "http"), replay_core(movie[:8])
    with cellvigil.attach(core, addresses["intake"], spool_gb=4.5 * movie[0].nbytes / 1e9) as handle:
        core.mda.run(sequence)
        assert not handle.flush()
        with serving(tmp_path, addresses, "--interval", INTERVAL, "--max-latency", "0.001s"):
            assert handle.flush(PATIENCE_S)
    assert [row["status"] for row in table(tmp_path / handle.runs[0], "frames")] == ["analysed"] * 5 + ["skipped"] * 3
    assert "spool is full" in caplog.text
