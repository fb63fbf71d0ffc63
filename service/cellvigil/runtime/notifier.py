"""Delivers alerts through Apprise. It reads them from the journals, so it holds nothing up and forgets nothing."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import apprise

from cellvigil.alerts.digest import Digest, compose
from cellvigil.codec import pack, unpack
from cellvigil.errors import CellvigilError
from cellvigil.messages import Alert, decode
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.replay import Heads

log = logging.getLogger(__name__)
# Addresses hold passwords and tokens, and the logs of Apprise and of its HTTP library quote them.
for _name in ("apprise", "urllib3.connectionpool", "urllib3.connection"):
    logging.getLogger(_name).disabled = True
_FIRST_RETRY_S, _LONGEST_RETRY_S = 2.0, 300.0


class Recipient:
    def __init__(self, url: str, name: str, option: str) -> None:
        self._service = apprise.Apprise()
        if not self._service.add(url):
            example = "mailto://user:password@example.org or slack://TOKEN/channel"
            raise CellvigilError(f"Address {name} of {option} is not one that Apprise knows. Write it as in {example}.")
        self.name = f"address {name} ({self._service[0].service_name})"
        self.record = "notified/" + hashlib.scrypt(url.encode(), salt=b"cellvigil", n=2**14, r=8, p=1, dklen=8).hex()

    def send(self, title: str, body: str, picture: Path | None = None, is_alarm: bool = False) -> bool:
        kind = apprise.NotifyType.FAILURE if is_alarm else apprise.NotifyType.INFO

        def attempt(attach: str | None) -> bool:
            return bool(self._service.notify(body, title, kind, apprise.NotifyFormat.TEXT, attach=attach))

        # A service that refuses the picture must still get the words.
        return bool(picture and picture.exists() and attempt(picture.resolve().as_uri())) or attempt(None)


def recipients(urls: Sequence[str]) -> list[Recipient]:
    return [Recipient(url, str(number), "--notify") for number, url in enumerate(urls, start=1)]


class Notifier:
    """A thread for one recipient, so that one which hangs delays no other."""

    def __init__(
        self, recipient: Recipient, heads: Callable[[], Heads], earlier: Heads, backlog_at: Callable[[str], float]
    ) -> None:
        """`backlog_at` gives the Unix time at which a run last had a frame of a backlog committed."""
        self._recipient, self._heads, self._earlier, self._backlog_at = recipient, heads, earlier, backlog_at
        self._digests: dict[str, Digest] = {}
        self._retry_at, self._retry_s = 0.0, _FIRST_RETRY_S
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="cellvigil-notifier", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """What is waiting gets one more try. If that fails, it goes out when the run's folder is next opened."""
        self._closing.set()
        self._thread.join()

    def _serve(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(0.5)
            if time.time() < self._retry_at and not is_last:
                continue
            for run, (folder, last_seq) in self._heads().items():
                try:
                    self._attend(run, folder, last_seq, is_last)
                except Exception as error:  # its text might quote the address
                    self._failed(type(error).__name__)

    def _attend(self, run: str, folder: Path, last_seq: int, is_last: bool) -> None:
        digest = self._digests.get(run)
        if (digest and digest.cursor >= last_seq and not digest.waiting) or not folder.exists():
            return
        with closing(Journal(folder)) as journal:
            saved = journal.record(self._recipient.record)
            if digest is None:
                # A recipient who is new hears nothing of runs that were over before this daemon began.
                start = Digest(self._earlier[run][1] if run in self._earlier else 0)
                digest = self._digests[run] = unpack(saved, Digest) if saved else start
            bodies = journal.alerts(digest.cursor, last_seq)
            for alert in map(decode, bodies):
                assert isinstance(alert, Alert)
                digest.take(alert)
            digest.cursor = max(digest.cursor, last_seq)
            if bodies or not saved:
                journal.put_record(self._recipient.record, pack(digest))
            while due := digest.due(time.time(), is_last, self._backlog_at(run)):
                picture = next((folder / alert.picture for alert in due if alert.picture), None)
                if not self._recipient.send(*compose(due), picture, any(alert.state == "firing" for alert in due)):
                    self._failed("it was refused or not reached")
                    return
                digest.told(due, time.time())
                journal.put_record(self._recipient.record, pack(digest))
                self._retry_s = _FIRST_RETRY_S

    def _failed(self, cause: str) -> None:
        log.warning("A notification to %s failed (%s), and will be tried again.", self._recipient.name, cause)
        self._retry_at, self._retry_s = time.time() + self._retry_s, min(2 * self._retry_s, _LONGEST_RETRY_S)
