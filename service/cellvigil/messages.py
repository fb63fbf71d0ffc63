"""Everything that cellvigil publishes. docs/messages.md describes it for readers in other languages."""

from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct

SCHEMA = 1
State = Literal["spread", "rounded", "dead"]
Unanalysed = Literal["rejected", "skipped"]
STATES: tuple[State, ...] = ("spread", "rounded", "dead")


class Envelope(Struct, frozen=True, kw_only=True, tag_field="type"):
    """What every message has. The journal fills it in."""

    schema: int = SCHEMA
    instrument: str = ""
    run: str = ""
    seq: int = 0  # counts a run's messages from 1, without holes
    published_at: float = 0.0  # Unix time


class AboutFrame(Envelope, frozen=True, kw_only=True):
    field: str
    label: str
    frame: int
    time_s: float
    acquired_at: float | None  # Unix time; None for files that do not tell it
    index: dict[str, int]


class FrameReport(AboutFrame, frozen=True, kw_only=True, tag="frame"):
    """What became of a frame. The counts are provisional, and None unless it was analysed."""

    status: Literal["analysed", "rejected", "skipped"]
    reason: str = ""
    live: int | None = None
    dead: int | None = None
    rounded: int | None = None
    confluence: float | None = None  # the share of the image that cells cover
    brightness: float | None = None  # the median pixel value; also of a frame that its looks got rejected
    focus: float | None = None  # sharpness, as a share of the field's best of late
    decided_through: int | None = None  # the newest frame for which events can have been decided
    doubt: float | None = None  # the share of what was found that the model is unsure of; None among few cells

    @property
    def is_unfamiliar(self) -> bool:
        """On cells that a model knows, `doubt` is mostly under a half."""
        return (self.doubt or 0) > 0.68

    @property
    def topic(self) -> str:
        return f"frame/{self.field}/"


class Tracks(AboutFrame, frozen=True, kw_only=True, tag="tracks"):
    """The cells of one frame, as lists of equal length. Sent at once, and again when final."""

    final: bool
    track: list[int]
    x: list[float]
    y: list[float]
    area: list[float]  # square pixels
    state: list[State]
    outlines: list[list[tuple[float, float]]] | None = None  # provisional only, with --outlines
    left: list[int] = []  # final only: tracks given up at the image's edge
    lost: list[int] = []  # final only: tracks given up elsewhere
    compensated: list[tuple[float, float]] | None = None  # fluorescence and wound: x, y without drift or breathing

    @property
    def topic(self) -> str:
        return f"tracks/{self.field}/"


class Area(AboutFrame, frozen=True, kw_only=True, tag="area"):
    """The open part of a wound, or what myotubes cover."""

    kind: Literal["wound", "myotube"]
    fraction: float  # of the image
    area_um2: float
    size: tuple[int, int]  # the image's width and height
    pixel_size_um: float
    outlines: list[list[tuple[float, float]]]  # of its parts and their holes; a wound's are its fronts
    # A wound's, once there are enough frames for the last two:
    width_um: float | None = None  # its area over its length
    angle_deg: float | None = None  # of its long axis, from x towards y
    closure_um_per_h: float | None = None  # how fast the width shrinks
    closes_at_s: float | None = None  # forecast

    @property
    def topic(self) -> str:
        return f"area/{self.field}/"


class Located(AboutFrame, frozen=True, kw_only=True):
    x: float
    y: float
    stage_um: tuple[float, float] | None
    probability: float
    decided_frame: int  # the newest frame that had been seen
    model: str = ""  # the id of the model that decided it


class Candidate(Located, frozen=True, kw_only=True, tag="candidate"):
    """A cell that is rounding up or has likely divided. Announced at once; confirmed or retracted later."""

    id: str
    kind: Literal["rounding", "birth"]
    status: Literal["announced", "confirmed", "retracted"]
    track: int | None = None  # of a confirmed rounding
    deadness: float | None = None  # likewise: how dead the cell looked from then on, 0 to 1; None if it divided

    @property
    def topic(self) -> str:
        return f"candidate/{self.field}/"


class Mitosis(Located, frozen=True, kw_only=True, tag="mitosis"):
    """`frame` is the daughters' first, and x, y lies between them."""

    kind: ClassVar = "mitosis"
    track: int  # the mother
    daughters: tuple[int, int]
    candidate: str

    @property
    def topic(self) -> str:
        return f"event/mitosis/{self.field}/"


class Death(Located, frozen=True, kw_only=True, tag="death"):
    """`frame` is the track's first in the state `dead`."""

    kind: ClassVar = "death"
    track: int | None  # None for a stained nucleus where no cell was tracked
    deadness: float | None = None  # how dead it looked, 0 to 1, apart from the logic of its track; None by a stain

    @property
    def topic(self) -> str:
        return f"event/death/{self.field}/"


class Alert(Envelope, frozen=True, kw_only=True, tag="alert"):
    rule: str
    scope: str
    state: Literal["firing", "resolved"]
    frame: int
    time_s: float
    message: str
    since_s: float | None = None  # when its cause began
    deaths: int | None = None  # death_surge: since then
    expected: float | None = None
    plate_wide: bool = False  # most fields show signs of the same
    picture: str | None = None  # a file, relative to the run's folder
    past: bool = False  # raised by a backlog of images, not as they were taken

    @property
    def topic(self) -> str:
        return f"alert/{self.scope}/"


class Mark(Envelope, frozen=True, kw_only=True, tag="mark"):
    """A moment that the user named, such as "drug added". It falls just after `frame`."""

    text: str
    frame: int
    time_s: float

    @property
    def topic(self) -> str:
        return "status/mark/"


class RunStatus(Envelope, frozen=True, kw_only=True, tag="status"):
    state: Literal["started", "resumed", "stopped", "finished"]

    @property
    def topic(self) -> str:
        return "status/run/"


Message = FrameReport | Tracks | Area | Candidate | Mitosis | Death | Alert | Mark | RunStatus
decode = msgspec.json.Decoder(Message).decode


def json_schema() -> dict[str, Any]:
    return msgspec.json.schema(Message)
