"""Counts what was found against what is true."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from cellvigil.analysis.detection.cells import pairs_within
from cellvigil.arrays import Bools, Floats, Ints

EVENT_FRAMES = 3  # by which an event may be off


class Score(Struct, frozen=True):
    hits: int = 0
    false: int = 0
    missed: int = 0
    passed_over: int = 0  # places that a label says are nothing, and where nothing was found

    def __add__(self, other: "Score") -> "Score":
        return Score(*(getattr(self, name) + getattr(other, name) for name in self.__struct_fields__))

    @classmethod
    def of(cls, said: Bools, true: Bools) -> "Score":
        return cls(*(int(part.sum()) for part in (said & true, said & ~true, ~said & true)))

    @property
    def errors(self) -> int:
        return self.false + self.missed

    @property
    def right(self) -> int:
        return self.hits + self.passed_over

    def figures(self) -> dict[str, float]:
        shares = {
            "f1": 2 * self.hits / max(2 * self.hits + self.errors, 1),
            "precision": self.hits / max(self.hits + self.false, 1),
            "recall": self.hits / max(self.hits + self.missed, 1),
        }
        return {name: round(share, 4) for name, share in shares.items()} | {"right": self.right, "errors": self.errors}


def match(found: Floats, true: Floats, radius: float, frames: float = 0) -> tuple[Ints, Ints]:
    """The rows of a largest one-to-one pairing of points (frame, x, y) that are near in both space and time."""
    # Time is stretched so that one search finds all that could be near, and little else.
    stretch = [radius / (frames + 0.25), 1, 1]
    first, second, _ = pairs_within(found * stretch, true * stretch, 1.5 * radius)
    apart = found[first] - true[second]
    near = (np.abs(apart[:, 0]) <= frames) & (np.hypot(apart[:, 1], apart[:, 2]) <= radius)
    graph = csr_array((np.ones(near.sum()), (first[near], second[near])), shape=(len(found), len(true)))
    partner = maximum_bipartite_matching(graph, perm_type="column")
    return np.flatnonzero(partner >= 0), partner[partner >= 0]


def score(
    found: Floats,
    true: Floats,
    answers: Bools,
    radius: float,
    frames: float = 0,
    is_listed: Bools | bool = False,
    counts: Bools | bool = True,
) -> Score:
    """`answers` says of each true point whether something is there. A found point without a partner is false where
    everything `is_listed`. Only the true points that `counts` are scored; the others merely take their partners.
    """
    counts = np.broadcast_to(counts, len(true))
    rows, partners = match(found, true[answers], radius, frames)
    is_hit, is_spare = np.isin(np.arange(answers.sum()), partners), ~np.isin(np.arange(len(found)), rows)
    denied = true[~answers & counts]
    wrong = len(match(found[is_spare & ~np.asarray(is_listed)], denied, radius, frames)[0])
    return Score(
        int((is_hit & counts[answers]).sum()),
        wrong + int((is_spare & is_listed).sum()),
        int((~is_hit & counts[answers]).sum()),
        len(denied) - wrong,
    )


def points(rows: Sequence[Sequence[float]]) -> Floats:
    return np.array(rows, float).reshape(-1, 3)
