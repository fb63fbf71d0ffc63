"""Single requests to a running daemon."""

from contextlib import closing
from os import PathLike

import msgspec

from cellvigil.errors import CellvigilError
from cellvigil.keys import Keys
from cellvigil.protocol import LONGEST_MARK, Channel, ReplayReply, ReplayRequest, Summary
from cellvigil.settings import PORTS

_PATIENCE_S = 3.0


def fetch_summary(address: str, keys: str | PathLike[str] | None = None) -> Summary:
    return msgspec.json.decode(_ask(address, keys, ReplayRequest(summary=True)), type=Summary)


def mark(text: str, address: str = PORTS["replay"], *, keys: str | PathLike[str] | None = None) -> str:
    """Note a moment, such as "drug added", in the run that the daemon is analysing. Returns the run's id."""
    if not 0 < len(text.strip()) <= LONGEST_MARK:
        raise CellvigilError(f"A mark has {len(text.strip())} characters. Give it 1 to {LONGEST_MARK}.")
    return _order(address, keys, ReplayRequest(mark=text.strip()))


def resume(address: str, keys: str | PathLike[str] | None = None) -> str:
    return _order(address, keys, ReplayRequest(resume=True))


def _order(address: str, keys: str | PathLike[str] | None, request: ReplayRequest) -> str:
    reply = msgspec.json.decode(_ask(address, keys, request), type=ReplayReply)
    if reply.run is None:
        raise CellvigilError(reply.error)
    return reply.run


def _ask(address: str, keys: str | PathLike[str] | None, request: ReplayRequest) -> bytes:
    with closing(Channel(address, Keys.at(keys))) as channel:
        answer = channel.ask(msgspec.json.encode(request), _PATIENCE_S)
    if answer is None:
        raise CellvigilError(f"No daemon answers at {address}. Start one, or give its --replay address and its --keys.")
    return answer
