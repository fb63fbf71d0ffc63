"""Tells the frames that piled up while no daemon took them from those that are live."""

import time


class Backlog:
    """What arrives while a backlog is worked off is a backlog too, for as long as the daemon gains ground."""

    def __init__(self, size: int = 0) -> None:
        self._size = self._left = size
        self._ended_at = -float("inf")

    def take(self, waited_s: float, behind: int) -> float | None:
        """For the next frame, with others `behind` it: the wait that counts against it. None for the backlog."""
        if not self._left:
            return min(waited_s, time.monotonic() - self._ended_at)
        self._left = min(self._left - 1, behind)
        if not self._left:
            self._size = self._left = behind * (behind < 0.9 * self._size)
            self._ended_at = time.monotonic()
        return None
