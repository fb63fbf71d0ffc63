"""The mechanism that all rules share."""

from msgspec import Struct

_CEILING = 1.5  # times the threshold, so that the end of a long episode shows as quickly as its start did


class Alarm(Struct):
    """Evidence adds up, but never below zero. It fires at a threshold and resolves only back at zero."""

    evidence: float = 0.0
    firing: bool = False

    def add(self, gain: float, threshold: float) -> None:
        self.evidence = min(max(0.0, self.evidence + gain), _CEILING * threshold)
        self.firing = self.evidence >= threshold or (self.firing and self.evidence > 0)
