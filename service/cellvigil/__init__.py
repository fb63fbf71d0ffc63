"""cellvigil watches a running microscope: it tracks cells, detects division and death, and raises alerts."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cellvigil.api import analyze
    from cellvigil.client.attachment import attach
    from cellvigil.client.control import mark
    from cellvigil.client.subscriber import Subscriber
    from cellvigil.errors import CellvigilError
    from cellvigil.messages import Alert, Candidate, Death, FrameReport, Mark, Message, Mitosis, RunStatus, Tracks

__all__ = [
    "Alert",
    "Candidate",
    "CellvigilError",
    "Death",
    "FrameReport",
    "Mark",
    "Message",
    "Mitosis",
    "RunStatus",
    "Subscriber",
    "Tracks",
    "analyze",
    "attach",
    "mark",
]
_HOMES = {
    "analyze": "api",
    "attach": "client.attachment",
    "mark": "client.control",
    "Subscriber": "client.subscriber",
    "CellvigilError": "errors",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that a subscriber or `--help` does not load the numerical libraries."""
    if name not in __all__:
        raise AttributeError(f"module 'cellvigil' has no attribute {name!r}")
    return getattr(import_module(f"cellvigil.{_HOMES.get(name, 'messages')}"), name)
