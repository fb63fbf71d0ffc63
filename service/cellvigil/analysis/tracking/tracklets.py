"""Global linking (Kostelec et al. 2015, section 2.3) over a sliding window.

Safe links join cells into tracklets. A linear program then joins those, across gaps and divisions, or calls them false.
A tracklet's start and its end are its elements: one that no hypothesis uses is where a track begins or ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cellvigil.analysis.detection.extremal import BRIGHTNESS
from cellvigil.analysis.observation import Observation, take
from cellvigil.analysis.tracking.packing import NOBODY, best_packing
from cellvigil.arrays import Bools, Floats, Ints
from cellvigil.model import Perceptron

LONGEST_STEP = 4  # frames that a link may span
FRAMES_AHEAD = 6
_SURE = 0.52  # the mean score of a track's first cells
_NEIGHBOURS, _REACH_PX = 3, 70.0
_SAFE, _LINK_GAIN, _GAP_COST, _DIVISION_GAIN = 4.0, 2.5, 0.4, 12.0  # log odds


@dataclass(frozen=True)
class Plan:
    """For the cells of the frame that is being decided."""

    comes_from: Ints  # (n, 2) the place in the window, and the row there; or NOBODY
    is_real: Bools  # enough to start a track
    born: Bools  # of each birth offered


def pairs(window: Sequence[Observation], first: int, second: int) -> tuple[Ints, Ints, Floats]:
    """Rows of two observations that may be one cell, and the features of each such pair."""
    old, new, gap = window[first].cells, window[second].cells, window[second].frame - window[first].frame
    if not (len(old) and len(new)):
        return np.empty(0, int), np.empty(0, int), np.empty((0, 15))
    assert old.looks is not None
    assert new.looks is not None
    (onward, to), (backward, of) = (
        KDTree(b.centres).query(a.centres, list(range(1, _NEIGHBOURS + 1)), distance_upper_bound=_REACH_PX)
        for a, b in ((old, new), (new, old))
    )
    ours, theirs = np.nonzero(np.isfinite(onward)), np.nonzero(np.isfinite(backward))
    a, b = np.divmod(np.unique(np.r_[ours[0] * len(new) + to[ours], of[theirs] * len(new) + theirs[0]]), len(new))
    step = new.centres[b] - old.centres[a]
    length, typical = np.linalg.norm(step, axis=1), np.median(np.minimum(onward[:, 0], _REACH_PX)) + 0.5
    earlier, later = window[max(first - 1, 0)], window[min(second + 1, len(window) - 1)]
    came = np.where(first > 0, window[first].back, NOBODY)
    goes = np.where(later is not window[second], later.follow(np.arange(len(new))), NOBODY)
    velocities = (
        (old.centres - take(earlier.cells.centres, came, np.nan))[a],
        (take(later.cells.centres, goes, np.nan) - new.centres)[b],
    )
    misses = [np.linalg.norm(step - gap * velocity, axis=1) for velocity in velocities]
    lighter = new.looks[b, BRIGHTNESS] - old.looks[a, BRIGHTNESS]
    lighter -= np.median(lighter[length <= onward[a, 0] + 1e-3]) if len(a) else 0
    features = [
        *(np.log(length + 1), np.log(length / typical + 0.3), np.full(len(a), np.log(gap))),
        *(np.log((length + 1) / (nearest + 1)) for nearest in (onward[a, 0], backward[b, 0])),
        *(np.log((length + 1) / np.minimum(rival, _REACH_PX).clip(1)) for rival in (onward[a, 1], backward[b, 1])),
        *(np.nan_to_num(np.log((miss + 1) / (length + 1))) for miss in misses),
        *(np.abs(np.log(getattr(new, name)[b] / getattr(old, name)[a])) for name in ("areas", "elongations")),
        *(
            np.log(np.abs(lighter) + 0.03),
            np.minimum(old.scores[a], new.scores[b]),
            np.log(length / old.radii[a] + 0.1),
        ),
        np.full(len(a), np.log(typical)),
    ]
    return a, b, np.column_stack(features)


def plan(
    linker: Perceptron, window: Sequence[Observation], ends: Sequence[Bools], births: Sequence[tuple[Ints, Floats]]
) -> Plan:
    """Decides the observation that follows those which have `ends`: the last cells of tracks that may go on.

    `births` has, for it and each later one, the families (n, 3) on offer and their log odds.
    """
    now, starts = len(ends), np.cumsum([0, *(len(seen.cells) for seen in window)])
    is_free = np.concatenate([*ends, np.ones(starts[-1] - starts[now], bool)])
    edges = [(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0, int))]
    for second in range(now, len(window)):
        for first in range(max(second - LONGEST_STEP, 0), second):
            a, b, features = pairs(window, first, second)
            keep = is_free[a + starts[first]]
            gaps = np.full(keep.sum(), second - first - 1)
            edges.append((a[keep] + starts[first], b[keep] + starts[second], linker(features[keep])[:, 0], gaps))
    tail, head, odds, gaps = map(np.concatenate, zip(*edges, strict=True))
    offered = [families + starts[[at - 1, at, at]] for at, (families, _) in enumerate(births, start=now)]
    families, birth_odds = np.vstack(offered), np.concatenate([odds for _, odds in births])

    # A link is safe if it is very likely, has no likely rival, and touches no division.
    is_likely, count = (odds > 0) & (gaps == 0), int(starts[-1])
    alone = [np.bincount(nodes[is_likely], minlength=count)[nodes] == 1 for nodes in (tail, head)]
    safe = (
        is_likely
        & (odds > _SAFE)
        & alone[0]
        & alone[1]
        & ~np.isin(tail, families[:, 0])
        & ~np.isin(head, families[:, 1:])
    )
    graph = coo_array((np.ones(safe.sum()), (tail[safe], head[safe])), shape=(count, count))
    tracklets, tracklet = connected_components(graph, directed=False) if count else (0, np.empty(0, int))
    is_open = ~safe & ~np.isin(tail, tail[safe]) & ~np.isin(head, head[safe])
    scores = np.concatenate([seen.cells.scores for seen in window])
    evidence = np.bincount(tracklet, np.where(np.arange(count) < starts[now], 99, 4 * scores - 1.5), tracklets)
    each = np.arange(tracklets)
    members = [
        np.column_stack([tracklet[tail], tracklet[head] + tracklets, np.full(len(tail), NOBODY)])[is_open],
        tracklet[families] + [0, tracklets, tracklets],
        np.column_stack([each, each + tracklets, np.full(tracklets, NOBODY)]),
    ]
    is_fertile = is_free[families[:, 0]]
    gains = [
        (np.minimum(odds, 6) + _LINK_GAIN - _GAP_COST * gaps)[is_open],
        np.where(is_fertile, _DIVISION_GAIN + birth_odds, 0),
        2 - evidence,
    ]
    chosen = best_packing(np.vstack(members), np.concatenate(gains))
    joined, born, is_false = np.split(chosen, np.cumsum([len(part) for part in gains])[:-1])
    safe[np.flatnonzero(is_open)[joined]] = True
    source = np.full(count, NOBODY)
    source[head[safe]] = tail[safe]
    own = source[starts[now] : starts[now + 1]]
    place = np.searchsorted(starts, own, side="right") - 1
    comes_from = np.where(own[:, None] == NOBODY, NOBODY, np.column_stack([place, own - starts[place]]))
    # Links that are sure would otherwise make a track of any faint spot that stays.
    chains = coo_array((np.ones(safe.sum()), (tail[safe], head[safe])), shape=(count, count))
    chain = connected_components(chains, directed=False)[1] if count else tracklet
    is_real = ~is_false[tracklet] & (np.bincount(chain, scores - _SURE)[chain] > 0)
    return Plan(comes_from, is_real[starts[now] : starts[now + 1]], born[: len(births[0][1])])
