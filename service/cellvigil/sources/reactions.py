"""The closed loop's file: what the microscope does about which messages."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from cellvigil.errors import CellvigilError
from cellvigil.messages import Alert, Candidate, Death, Message, Mitosis
from cellvigil.settings import Duration, parse_value, read_toml

_KINDS = ("rounding", "birth", "mitosis", "death")


class Reaction(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    on: str  # a kind of candidate or event, or a rule
    probability: Annotated[float, Meta(ge=0, le=1)] = 0.5  # the least, of a candidate or an event
    pause: bool = False
    images: Annotated[int, Meta(ge=0, le=1000)] = 0
    every: Duration = Duration(60)
    channel: str | None = None  # None for the field's first
    group: str = "Channel"  # the configuration group that `channel` is a preset of
    exposure_ms: Annotated[float, Meta(gt=0, le=60_000)] | None = None  # None for that of the regular image

    def __post_init__(self) -> None:
        if self.pause == bool(self.images):
            raise ValueError("give either images or pause = true")

    def answers(self, message: Message) -> bool:
        match message:
            case Candidate(status="announced") | Mitosis() | Death():
                return message.kind == self.on and message.probability >= self.probability
            case Alert(state="firing", past=False):
                return message.rule == self.on
        return False


class Reactions(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    react: Annotated[list[Reaction], Meta(min_length=1)]
    light_budget_ms: Annotated[float, Meta(gt=0, le=3_600_000)] = 500.0  # of extra exposure, for a field in any hour

    def check_triggers(self, rules: Collection[str]) -> None:
        if unknown := {reaction.on for reaction in self.react} - {*_KINDS, *rules}:
            known = ", ".join((*_KINDS, *rules))
            raise CellvigilError(f"The closed loop cannot react on {min(unknown)!r}. Give one of: {known}.")


def read_reactions(path: Path) -> Reactions:
    try:
        return msgspec.convert(read_toml(path, "--closed-loop"), Reactions, dec_hook=parse_value)
    except msgspec.ValidationError as error:
        example = "[[react]] tables with lines such as on = 'rounding' and images = 10"
        raise CellvigilError(f"{path} will not do for the closed loop ({error}). Write {example}.") from error
