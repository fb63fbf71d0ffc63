"""Carries frames to the daemon on a thread of its own, and keeps each until it is committed there."""

import logging
import secrets
import threading
from collections import deque

import msgspec
from msgspec import structs

from cellvigil.codec import pack, unpack
from cellvigil.protocol import Channel
from cellvigil.sources.parcels import Dispatch, Parcel, Receipt

log = logging.getLogger(__name__)
LARGEST_BUFFER_BYTES = 2**30
ANSWER_S = 2.0


class Sender:
    def __init__(self, address: str) -> None:
        self._address, self._channel, self._name = address, Channel(address), secrets.token_hex(8)
        self._changed = threading.Condition()
        self._unsettled: deque[Parcel] = deque()
        self._settled = self._received = self._bytes = 0
        self._closing, self._problem = False, ""
        self.connected, self.replay_address, self._is_refused = True, "", False
        self._exchange()
        self._thread = threading.Thread(target=self._serve, name="cellvigil-sender", daemon=True)
        self._thread.start()

    @property
    def unsettled(self) -> int:
        return len(self._unsettled)

    def send(self, parcel: Parcel) -> None:
        with self._changed:
            if parcel.frame and self._bytes + parcel.frame.nbytes > LARGEST_BUFFER_BYTES:
                self._warn("Its buffer is full, so new frames will not be analysed. The acquisition goes on.")
                missing = ("skipped", "the acquisition's buffer was full: the daemon was absent or too slow")
                parcel = Parcel(parcel.run, structs.replace(parcel.frame, channels={}, missing=missing))
            self._unsettled.append(parcel)
            self._bytes += parcel.frame.nbytes if parcel.frame else 0
            self._changed.notify_all()

    def wait(self, timeout_s: float | None) -> bool:
        """Until all is committed. Without a time-out, only for as long as a daemon answers and takes parcels."""
        with self._changed:
            self._changed.wait_for(
                lambda: not self._unsettled or (timeout_s is None and (self._is_refused or not self.connected)),
                timeout_s,
            )
            return not self._unsettled

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()
        self._channel.close()

    def _serve(self) -> None:
        while not self._closing:
            progressed = self._exchange()
            with self._changed:
                if not self._closing and not (progressed and self._next()):
                    self._changed.wait(0.02 if self._unsettled else 1.0)

    def _next(self) -> Parcel | None:
        in_daemon = self._received - self._settled
        return self._unsettled[in_daemon] if self.connected and in_daemon < len(self._unsettled) else None

    def _exchange(self) -> bool:
        """One request and its receipt. False if the daemon did not answer, or did not take the parcel."""
        with self._changed:
            dispatch = Dispatch(self._name, self._settled, self._received + 1, self._next())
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
                        "the address of its --intake. Frames are kept in memory until then.",
                        self._address,
                    )
                self.connected = False
                return False
            for _ in range(receipt.settled - self._settled):
                frame = self._unsettled.popleft().frame
                self._bytes -= frame.nbytes if frame else 0
            self._settled, self._received, self.replay_address = receipt.settled, receipt.received, receipt.replay
            if receipt.problem:
                self._warn(f"The daemon cannot analyse these frames. {receipt.problem}")
            self.connected = True
            self._is_refused = bool(dispatch.parcel and receipt.problem) and receipt.received < dispatch.number
            return not self._is_refused

    def _warn(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("cellvigil: %s", problem)
        self._problem = problem
