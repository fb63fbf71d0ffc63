"""Reads a daemon's messages, each once and in order."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from os import PathLike
from typing import Self

import msgspec

from cellvigil.errors import CellvigilError
from cellvigil.keys import Keys
from cellvigil.messages import Message, decode
from cellvigil.protocol import LONGEST_WAIT_S, Channel, ReplayReply, ReplayRequest
from cellvigil.settings import PORTS

_GRACE_S = 2.0  # for the reply to arrive, on top of the daemon's wait


class Subscriber:
    """Iterate over it for the messages whose topics begin with one of `prefixes`. It outlasts a daemon's restart.

    It reads `run` alone if that is given; otherwise the daemon's newest run from its start, and every later one.
    `cursors` maps each run to the last `seq` handed out. Keep it, and pass it back in to go on where you left off.
    `keys` is the folder from `cellvigil keys`, if the daemon uses one.
    """

    def __init__(
        self,
        address: str = PORTS["replay"],
        prefixes: Iterable[str] | str = (),
        run: str | None = None,
        cursors: Mapping[str, int] | None = None,
        *,
        keys: str | PathLike[str] | None = None,
    ) -> None:
        self.cursors = ({run: 0} if run else {}) | dict(cursors or {})
        self.connected = False  # whether the last request was answered
        self._prefixes = [prefixes] if isinstance(prefixes, str) else list(prefixes)
        self._only, self._heads, self._channel = run, dict[str, int](), Channel(address, Keys.at(keys))
        self._passed_over: set[str] | None = set() if run else None  # older runs; None until the daemon has listed them

    def __iter__(self) -> Iterator[Message]:
        while True:
            yield from self.poll()

    def poll(self, timeout: float = 1.0) -> Iterator[Message]:
        """The messages that there are now, waiting up to `timeout` seconds if there are none."""
        wait_s = min(timeout, LONGEST_WAIT_S)
        if self._passed_over is None and self._ask(0) is None:
            return
        while reply := self._ask(wait_s):
            for message in map(decode, reply.messages):
                self.cursors[message.run] = message.seq
                yield message
            if reply.run:
                self.cursors[reply.run] = reply.cursor
            if self._behind() is None:
                return
            wait_s = 0

    def knows(self, run: str) -> bool:
        """Whether the daemon had this followed run when it last answered."""
        return run in self._heads

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _behind(self) -> str | None:
        return next((run for run, last in self._heads.items() if self.cursors.get(run, 0) < last), None)

    def _ask(self, wait_s: float) -> ReplayReply | None:
        # No run is called "", so asking for that one only lists the runs, or waits for a first.
        run = self._only or self._behind() or next(reversed(self._heads), "")
        wait_s = 0 if self._behind() else wait_s
        request = ReplayRequest(run, self.cursors.get(run, 0), self._prefixes, wait_s)
        answer = self._channel.ask(msgspec.json.encode(request), wait_s + _GRACE_S)
        self.connected = answer is not None
        if answer is None:
            return None
        reply = msgspec.json.decode(answer, type=ReplayReply)
        if reply.error:
            raise CellvigilError(reply.error)
        if self._passed_over is None:
            self._passed_over = set(takewhile(lambda name: name not in self.cursors, list(reply.runs)[:-1]))
        followed = reply.runs.keys() & {self._only} if self._only else reply.runs.keys() - self._passed_over
        self._heads = {name: last for name, last in reply.runs.items() if name in followed}
        return reply
