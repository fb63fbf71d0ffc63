"""The reliable way to read: long polls for the messages after a cursor, straight from the journals."""

import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import structs

from cellvigil.errors import CellvigilError
from cellvigil.protocol import ReplayReply, ReplayRequest, Summary
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.sockets import Service, Socket

log = logging.getLogger(__name__)
_MOST_ROWS, _MOST_BYTES = 1000, 2**20  # of one reply
_MOST_WAITING = 1000
_FAREWELL_S, _LONGEST_FAREWELL_S = 0.3, 5.0
Heads = dict[str, tuple[Path, int]]  # run -> its folder and last seq, oldest run first


@dataclass
class _Poll:
    envelope: list[bytes]
    request: ReplayRequest
    deadline: float
    runs: int  # how many there were: a new one ends the wait, so that readers of all runs hear of it


class ReplayService(Service):
    def __init__(
        self,
        socket: Socket,
        heads: Callable[[], Heads],
        summarise: Callable[[], Summary],
        mark: Callable[[str], str],
        resume: Callable[[], str],
    ) -> None:
        """`mark` and `resume` return the id of the run that they concerned."""
        super().__init__(socket)
        self._heads, self._summarise, self._mark, self._resume = heads, summarise, mark, resume
        self._polls: list[_Poll] = []
        self._last_gave = self._last_asked = -float("inf")
        self._has_read = False  # in the last turn, so that a poll may have more of its journal to search

    def _serve(self) -> None:
        while not self._closing.is_set():
            self._turn()
        # Readers that are keeping up get the last messages too, before the daemon goes.
        began = time.monotonic()
        if self._polls or began - self._last_asked < _LONGEST_FAREWELL_S:
            self._last_gave = began
            while time.monotonic() < min(self._last_gave + _FAREWELL_S, began + _LONGEST_FAREWELL_S):
                self._turn()

    def _turn(self) -> None:
        if received := self._receive(0 if self._has_read else 0.005 if self._polls else 0.1):
            self._admit(*received)
        heads, self._has_read = self._heads(), False
        self._polls = [poll for poll in self._polls if not self._answer(poll, heads)]

    def _admit(self, envelope: list[bytes], text: bytes) -> None:
        try:
            request = msgspec.json.decode(text, type=ReplayRequest)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            self._reply(envelope, msgspec.json.encode(ReplayReply(None, [], 0, {}, error=f"Bad request: {error}")))
            return
        if request.summary:
            self._reply(envelope, msgspec.json.encode(self._summarise()))
        elif request.mark or request.resume:
            try:
                reply = ReplayReply(self._mark(request.mark) if request.mark else self._resume(), [], 0, {})
            except (CellvigilError, sqlite3.Error) as error:
                reply = ReplayReply(None, [], 0, {}, error=str(error))
            self._reply(envelope, msgspec.json.encode(reply))
        else:
            self._last_asked = time.monotonic()
            deadline = self._last_asked + request.wait_s * (len(self._polls) < _MOST_WAITING)
            self._polls.append(_Poll(envelope, request, deadline, len(self._heads())))

    def _answer(self, poll: _Poll, heads: Heads) -> bool:
        request, bodies = poll.request, list[bytes]()
        run = next(reversed(heads), None) if request.run is None else request.run
        folder, last = heads.get(run or "", (None, 0))
        if folder and request.after < last:
            try:
                with closing(Journal(folder)) as journal:
                    bodies, cursor = journal.page(request.after, tuple(request.prefixes), _MOST_ROWS, _MOST_BYTES)
            except (CellvigilError, sqlite3.Error) as error:  # moved away or damaged; the reader goes on to later runs
                log.warning("Run %s cannot be replayed. %s", run, error)
                cursor = last
            request = poll.request = structs.replace(request, run=run, after=cursor)
            self._last_gave, self._has_read = time.monotonic(), True
        if not bodies and time.monotonic() < poll.deadline and len(heads) == poll.runs:
            return False
        runs = {name: seq for name, (_, seq) in heads.items()}
        reply = ReplayReply(run, [msgspec.Raw(body) for body in bodies], request.after, runs)
        self._reply(poll.envelope, msgspec.json.encode(reply))
        return True
