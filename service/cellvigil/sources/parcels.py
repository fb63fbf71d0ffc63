"""How frames travel from `attach` to `serve`.

A sender numbers its parcels, and keeps each until the daemon has settled it: committed it to the journal. It always
sends the one after the last that the daemon has received. A restarted daemon thereby gets every unsettled one again.
"""

from typing import Annotated

from msgspec import Meta, Raw, Struct

from cellvigil.frames import Frame, SafeName
from cellvigil.protocol import LONGEST_MARK
from cellvigil.settings import LARGEST_RUN_FILE

_NOTHING = Raw(b"\xc0")


class Parcel(Struct, frozen=True):
    run: SafeName
    frame: Frame | None  # None for a mark, and at the end of the run
    mark: Annotated[str, Meta(max_length=LONGEST_MARK)] = ""
    config: Annotated[bytes, Meta(max_length=LARGEST_RUN_FILE)] = b""  # the run's own settings file


class Dispatch(Struct, frozen=True):
    sender: SafeName
    settled: Annotated[int, Meta(ge=0, lt=2**62)]  # as far as the sender knows
    number: int = 0  # 0 to ask only
    parcel: Raw = _NOTHING  # packed
    waited_s: Annotated[float, Meta(ge=0)] | None = 0.0  # at the sender; None for a backlog


class Receipt(Struct, frozen=True):
    received: int
    settled: int
    replay: str  # the address of the replay socket
    problem: str = ""  # the latest reason why this sender's frames could not be analysed
    has_room: bool = True  # for another parcel
    has_space: bool = True  # on its disk
    rules: tuple[str, ...] = ()  # of alerts; none from a daemon that is too old to take marks
