"""Receives the frames that `attach` sends. `sources.parcels` describes the exchange."""

import logging
import sqlite3
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

import msgspec

from cellvigil.codec import pack, unpack
from cellvigil.errors import CellvigilError
from cellvigil.runtime.run import RULES, Origin
from cellvigil.runtime.sockets import Service, Socket
from cellvigil.sources.parcels import Dispatch, Parcel, Receipt

log = logging.getLogger(__name__)
LARGEST_PARCEL_BYTES = 2**30
# The inner callable is told why a frame is turned away.
Deliver = Callable[[Parcel, Callable[[str], None], bool, Origin], Future[None]]


@dataclass
class _Sender:
    settled: int
    unsettled: deque[Future[None]] = field(default_factory=deque)
    problem: str = ""

    @property
    def received(self) -> int:
        return self.settled + len(self.unsettled)

    def complain(self, problem: str) -> None:
        if problem != self.problem:
            log.error("Frames cannot be analysed. %s", problem)
        self.problem = problem


class IntakeService(Service):
    def __init__(
        self, socket: Socket, deliver: Deliver, room: Callable[[], tuple[bool, bool]], replay_address: str
    ) -> None:
        """`room` tells whether the daemon can take another frame, and whether its disk has space."""
        super().__init__(socket)
        self._deliver, self._room, self._replay_address = deliver, room, replay_address
        self._senders: dict[str, _Sender] = {}

    def _serve(self) -> None:
        while not self._closing.is_set():
            if received := self._receive(0.1):
                envelope, data = received
                try:
                    dispatch = unpack(data, Dispatch)
                    parcel = unpack(dispatch.parcel, Parcel) if dispatch.number else None
                except msgspec.DecodeError as error:
                    log.warning("Ignored a message on the intake socket that is no frame (%s).", error)
                else:
                    self._reply(envelope, pack(self._accept(dispatch, parcel)))

    def _accept(self, dispatch: Dispatch, parcel: Parcel | None) -> Receipt:
        sender = self._senders.setdefault(dispatch.sender, _Sender(dispatch.settled))
        if parcel and dispatch.number == sender.received + 1:
            try:
                sender.unsettled.append(self._deliver(parcel, sender.complain, True, Origin(dispatch.waited_s)))
            except (CellvigilError, OSError, sqlite3.Error) as error:  # the sender keeps the parcel, and tries again
                sender.complain(str(error))
        while sender.unsettled and sender.unsettled[0].done() and not sender.unsettled[0].exception():
            sender.unsettled.popleft()
            sender.settled += 1
        return Receipt(sender.received, sender.settled, self._replay_address, sender.problem, *self._room(), RULES)
