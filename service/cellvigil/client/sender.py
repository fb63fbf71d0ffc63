"""Carries frames to the daemon on a thread of its own, and keeps each until it is committed there."""

import logging
import secrets
import threading

import msgspec

from cellvigil.client.spool import Spool
from cellvigil.codec import pack, unpack
from cellvigil.keys import Keys
from cellvigil.protocol import Channel
from cellvigil.sources.backlog import Backlog
from cellvigil.sources.parcels import Dispatch, Parcel, Receipt

log = logging.getLogger(__name__)
ANSWER_S = 2.0


class Sender:
    def __init__(self, address: str, keys: Keys | None, spool_bytes: float) -> None:
        self._address, self._channel, self._name = address, Channel(address, keys), secrets.token_hex(8)
        self._changed, self._spool = threading.Condition(), Spool(spool_bytes)
        self._receipt = Receipt(0, 0, "")
        self._backlog = Backlog()
        self._closing, self._problem = False, ""
        self.connected, self._is_refused = True, False
        self._exchange()
        self._thread = threading.Thread(target=self._serve, name="cellvigil-sender", daemon=True)
        self._thread.start()

    @property
    def unsettled(self) -> int:
        return len(self._spool)

    @property
    def replay_address(self) -> str:
        return self._receipt.replay

    @property
    def rules(self) -> tuple[str, ...]:
        return self._receipt.rules

    def send(self, parcel: Parcel) -> None:
        if not self._spool.append(parcel):
            self._warn("Its spool is full, so new frames will not be analysed. The acquisition goes on.")
        with self._changed:
            self._changed.notify_all()

    def wait(self, timeout_s: float | None) -> bool:
        """Until all is committed. Without a time-out, only for as long as a daemon answers and takes parcels."""
        with self._changed:
            self._changed.wait_for(
                lambda: not self.unsettled or (timeout_s is None and (self._is_refused or not self.connected)),
                timeout_s,
            )
            return not self.unsettled

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()
        self._channel.close()
        self._spool.drop(self.unsettled)

    def _serve(self) -> None:
        while not self._closing:
            progressed = self._exchange()
            with self._changed:
                if not self._closing and not (progressed and self._has_next()):
                    self._changed.wait(0.02 if self.unsettled else 1.0)

    def _has_next(self) -> bool:
        last = self._receipt
        return self.connected and last.has_room and last.received - last.settled < self.unsettled

    def _dispatch(self) -> Dispatch:
        settled, number = self._receipt.settled, self._receipt.received + 1
        if not self._has_next():
            return Dispatch(self._name, settled)
        packed, waited_s = self._spool.read(number - settled - 1)
        behind = settled + self.unsettled - number
        return Dispatch(self._name, settled, number, msgspec.Raw(packed), self._backlog.take(waited_s, behind))

    def _exchange(self) -> bool:
        """One request and its receipt. False if the daemon did not answer, or did not take the parcel."""
        dispatch = self._dispatch()
        answer = self._channel.ask(pack(dispatch), ANSWER_S)
        try:
            receipt = unpack(answer, Receipt) if answer else None
        except msgspec.DecodeError:  # something else listens there, such as the daemon's replay socket
            receipt = None
        with self._changed:
            self._changed.notify_all()
            if receipt is None:
                if self.connected:
                    log.warning(
                        "No cellvigil daemon takes frames at %s. Start one with `cellvigil serve --out DIR`, or give "
                        "the address of its --intake and its keys. Frames are kept until then.",
                        self._address,
                    )
                self.connected = False
                return False
            self._spool.drop(receipt.settled - self._receipt.settled)
            was_away = not (self.connected and self._receipt.has_space) or receipt.received < self._receipt.received
            self._receipt, self.connected = receipt, True
            if was_away:
                self._backlog = Backlog(receipt.settled + self.unsettled - receipt.received)
            if receipt.problem:
                self._warn(f"The daemon cannot analyse these frames. {receipt.problem}")
            if dispatch.number:
                self._is_refused = bool(receipt.problem) and receipt.received < dispatch.number
            return not self._is_refused

    def _warn(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("cellvigil: %s", problem)
        self._problem = problem
