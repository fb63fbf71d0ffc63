"""How frames travel from `attach` to `serve`.

A sender numbers its parcels, and keeps each until the daemon has settled it: committed it to the journal. It always
sends the one after the last that the daemon has received. A restarted daemon thereby gets every unsettled one again.
"""

from msgspec import Struct

from cellvigil.frames import Frame, SafeName


class Parcel(Struct, frozen=True):
    run: SafeName
    frame: Frame | None  # None at the end of the run


class Dispatch(Struct, frozen=True):
    sender: SafeName
    settled: int  # as far as the sender knows
    number: int = 0
    parcel: Parcel | None = None  # None to ask only


class Receipt(Struct, frozen=True):
    received: int
    settled: int
    replay: str  # the address of the replay socket
    problem: str = ""  # the latest reason why this sender's frames could not be analysed
