"""Single requests to a running daemon."""

from contextlib import closing

import msgspec

from cellvigil.errors import CellvigilError
from cellvigil.protocol import LONGEST_MARK, Channel, ReplayReply, ReplayRequest, Summary
from cellvigil.settings import PORTS

_PATIENCE_S = 3.0


def fetch_summary(address: str) -> Summary:
    return msgspec.json.decode(_ask(address, ReplayRequest(summary=True)), type=Summary)


def mark(text: str, address: str = PORTS["replay"]) -> str:
    """Note a moment, such as "drug added", in the run that the daemon is analysing. Returns the run's id."""
    if not 0 < len(text.strip()) <= LONGEST_MARK:
        raise CellvigilError(f"A mark has {len(text.strip())} characters. Give it 1 to {LONGEST_MARK}.")
    reply = msgspec.json.decode(_ask(address, ReplayRequest(mark=text.strip())), type=ReplayReply)
    if reply.run is None:
        raise CellvigilError(reply.error)
    return reply.run


def _ask(address: str, request: ReplayRequest) -> bytes:
    with closing(Channel(address)) as channel:
        answer = channel.ask(msgspec.json.encode(request), _PATIENCE_S)
    if answer is None:
        raise CellvigilError(f"No daemon answers at {address}. Start one, or give the address of its --replay socket.")
    return answer
