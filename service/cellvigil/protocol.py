"""The requests that the daemon answers on its replay and intake sockets, and the client's side of asking."""

from typing import Annotated

import msgspec
import zmq
from msgspec import Meta, Struct

from cellvigil.errors import CellvigilError
from cellvigil.keys import Keys

LONGEST_WAIT_S, LONGEST_MARK = 30.0, 500


class ReplayRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):  # for older daemons
    run: str | None = None  # None for the newest
    after: Annotated[int, Meta(ge=0, lt=2**62)] = 0
    prefixes: list[str] = []  # of topics; none for all
    wait_s: Annotated[float, Meta(ge=0, le=LONGEST_WAIT_S)] = 1.0  # for a first message, if there is none yet
    summary: bool = False  # ask for a `Summary` instead
    mark: Annotated[str, Meta(min_length=1, max_length=LONGEST_MARK)] | None = None  # journal this instead
    resume: bool = False  # end the pause of `acquire` instead


class ReplayReply(Struct, frozen=True):
    run: str | None  # None while the daemon has none
    messages: list[msgspec.Raw]
    cursor: int  # the next request's `after`
    runs: dict[str, int]  # the last `seq` of each run, oldest run first
    error: str | None = None


class RunSummary(Struct):
    run: str
    state: str = "started"
    frame: int = 0  # the newest
    time_s: float = 0.0
    frames: dict[str, int] = {}  # by status
    events: dict[str, int] = {}  # by kind
    live: dict[str, int | None] = {}  # by field; None where only a stain is seen
    firing: dict[str, str] = {}  # rule/scope -> message

    @property
    def is_going_on(self) -> bool:
        return self.state in ("started", "resumed")


class Summary(Struct, frozen=True):
    instrument: str
    workers: int
    waiting: int  # frames
    last_frame_age_s: float | None
    runs: list[RunSummary]
    free_bytes: int | None = None  # on the disk of the results


class Channel:
    """A request socket that survives a silent daemon: after a time-out it can simply ask again."""

    def __init__(self, address: str, keys: Keys | None) -> None:
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.REQ)
        for option, value in ((zmq.REQ_RELAXED, 1), (zmq.REQ_CORRELATE, 1), (zmq.LINGER, 0), (zmq.IMMEDIATE, 1)):
            self._socket.setsockopt(option, value)
        self._socket.setsockopt(zmq.SNDHWM, 2)  # or a frozen daemon would collect a copy of each retry
        try:
            if keys:
                keys.arm_client(self._socket)
            self._socket.connect(address)
        except CellvigilError:
            self._socket.close()
            raise
        except zmq.ZMQError as error:
            self._socket.close()
            raise CellvigilError(f"Cannot use the address {address!r}. Write it as tcp://HOST:PORT.") from error

    def ask(self, request: bytes, timeout_s: float) -> bytes | None:
        for option in (zmq.SNDTIMEO, zmq.RCVTIMEO):
            self._socket.setsockopt(option, round(timeout_s * 1000))
        try:
            self._socket.send(request, copy=False)
            return self._socket.recv()
        except zmq.Again:
            return None

    def close(self) -> None:
        self._socket.close()
