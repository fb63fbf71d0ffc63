"""`--cluster` on a real Dask scheduler and workers, with TLS, on loopback."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import dask
import distributed  # noqa: F401 - its defaults must be in place before the configuration is changed
import psutil
import pytest
import trustme

import cellvigil
from cellvigil.runtime import cluster, scheduler
from cellvigil.runtime.daemon import Daemon
from cellvigil.settings import make_settings
from cellvigil.sources.parcels import Parcel
from helpers import eventually, free_addresses, parcel, table

FIELDS = ("p0", "p1")


@contextmanager
def dask_process(*arguments, cwd, env):
    # Even without a dashboard, Dask serves its health over HTTP, by default on every interface.
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "dask", *arguments, *quiet]
    with psutil.Popen(command, cwd=cwd, env=os.environ | env, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


@pytest.fixture
def facility(analysis, tmp_path):
    authority, port = trustme.CA(), free_addresses("http")["http"].rpartition(":")[2]
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    files = {"ca-file": "ca.pem"} | {f"{role}.cert": "own.pem" for role in ("scheduler", "worker", "client")}
    config = {f"distributed.comm.tls.{key}": str(tmp_path / name) for key, name in files.items()}
    env = {"DASK_" + key.replace(".", "__").replace("-", "_").upper(): path for key, path in config.items()}
    address = f"tls://127.0.0.1:{port}"
    with ExitStack() as stack:

        def start(*arguments):
            return stack.enter_context(dask_process(*arguments, "--protocol", "tls", cwd=tmp_path, env=env))

        def add_worker():
            return start("worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", str(tmp_path))

        head, workers = start("scheduler", "--port", port), [add_worker(), add_worker()]
        stack.enter_context(dask.config.set(config))
        eventually(lambda: any(c.laddr.port == int(port) for c in head.net_connections()))
        yield SimpleNamespace(address=address, head=head, workers=workers, add_worker=add_worker)


def test_lost_workers_and_a_lost_scheduler_cost_no_frame(facility, movie, reference, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(scheduler, "LONGEST_STEP_S", 0.3)
    monkeypatch.setattr(cluster, "_CENSUS_S", 0.1)
    out = tmp_path / "out"

    def feed(daemon, frames):
        return [daemon.deliver(parcel(movie[t], t, field), live=False) for t in frames for field in FIELDS][-1]

    def lose_the_scheduler():
        with Daemon(make_settings({"out": out, "cluster": facility.address})) as daemon:
            eventually(lambda: daemon.summarise().workers == 2)
            listening = [c for p in (facility.head, *facility.workers) for c in p.net_connections() if not c.raddr]
            assert {c.laddr.ip for c in listening} == {"127.0.0.1"}
            feed(daemon, range(10))
            facility.workers[0].kill()
            feed(daemon, range(10, 20))
            facility.workers[1].kill()
            caplog.clear()
            facility.add_worker()
            feed(daemon, range(20, 33)).result()
            assert "Waiting for one" in caplog.text
            facility.head.kill()
            feed(daemon, [33]).result()

    monkeypatch.setattr(cluster, "CONNECT_S", 3)
    with pytest.raises(cellvigil.CellvigilError, match=r"scheduler at .* is gone"):
        lose_the_scheduler()
    monkeypatch.undo()
    with Daemon(make_settings({"out": out})) as daemon:
        feed(daemon, range(33, len(movie)))
        daemon.deliver(Parcel("run", None)).result()
    for name in ("cells", "tracks", "events"):
        assert table(out, name) == [row | {"field": field} for field in FIELDS for row in table(reference, name)]


def test_a_task_that_hangs_ends_its_worker_and_another_version_is_refused():
    hang = "import time; from cellvigil.runtime import cluster as c; c._guarded(c._VERSION, 0.1, time.sleep, 600)"
    ended = subprocess.run([sys.executable, "-c", hang], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (1, b"")
    with pytest.raises(ImportError, match="a worker has"):
        cluster._guarded("0.0", 1, time.sleep, 0)


def test_a_scheduler_that_is_unprotected_or_absent_is_an_error(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_S", 0.2)
    absent = free_addresses("cluster")["cluster"]
    with pytest.raises(cellvigil.CellvigilError, match="Cannot join"):
        cluster.Cluster(absent, b"", 1)
    with pytest.raises(cellvigil.CellvigilError, match="certificates"):
        cluster.Cluster(absent.replace("tcp", "tls"), b"", 1)
    monkeypatch.setattr(cluster, "is_loopback", lambda _: False)
    with pytest.raises(cellvigil.CellvigilError, match="runs any code"):
        cluster.Cluster(absent, b"", 1)
