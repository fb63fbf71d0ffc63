"""The integer program behind linking (Huh 2013, equation 6.7):

maximise gains · x  over x ∈ {0, 1}^M,  with each element in at most one chosen hypothesis.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp
from scipy.sparse.csgraph import connected_components

from cellvigil.arrays import Bools, Floats, Ints, kernel

NOBODY = -1
LARGEST_COMPONENT = 2000  # hypotheses; a larger one is solved greedily, so that time is bounded without a clock
_MOST_NODES = 200  # of branch and bound, for the same reason


def best_packing(members: Ints, gains: Floats) -> Bools:
    """Which hypotheses to choose. `members` (M, 3) lists the elements of each, padded with NOBODY."""
    elements = int(members.max(initial=0)) + 1
    chosen, undecided = _settle_the_obvious(members, gains, elements)
    rows = np.flatnonzero(undecided)
    chosen[rows] = _greedy(members[rows], gains[rows], elements)  # stands where a component is too large to solve
    if not len(rows):
        return chosen
    hypothesis, slot = np.nonzero(members[rows] != NOBODY)
    uses = sparse.csc_array((np.ones(len(slot)), (members[rows[hypothesis], slot], hypothesis)))
    _, component = connected_components(uses.T @ uses, directed=False)
    for batch in _batches(component):
        if len(batch) <= LARGEST_COMPONENT and (exact := _solve(uses[:, batch], gains[rows[batch]])) is not None:
            chosen[rows[batch]] = exact
    return chosen


def _batches(component: Ints) -> list[Ints]:
    """The hypotheses of whole components. Small ones share a call to the solver, whose set-up outweighs them."""
    batches: list[Ints] = []
    for rows in np.split(np.argsort(component, kind="stable"), np.cumsum(np.bincount(component))[:-1]):
        if batches and len(batches[-1]) + len(rows) <= LARGEST_COMPONENT // 4:
            batches[-1] = np.concatenate([batches[-1], rows])
        else:
            batches.append(rows)
    return batches


def _solve(uses: sparse.csc_array, gains: Floats) -> Bools | None:
    at_most_once = LinearConstraint(uses[np.unique(uses.indices)], ub=1)
    # The relaxation is nearly always whole already, and several times quicker.
    for integrality in (0, 1):
        x = milp(-gains, integrality=integrality, constraints=at_most_once, options={"node_limit": _MOST_NODES}).x
        if x is not None and np.abs(x - x.round()).max() < 1e-5:
            return np.asarray(x > 0.5)
    return None


@kernel
def _settle_the_obvious(members: Ints, gains: Floats, elements: int) -> tuple[Bools, Bools]:
    """Choose each hypothesis that gains more than its best rivals together: some optimum must hold it.

    Returns those, and the hypotheses that are still open.
    """
    chosen, undecided = np.zeros(len(gains), np.bool_), gains > 0
    taken, progress = np.zeros(elements + 1, np.bool_), True  # the spare last entry is NOBODY's
    while progress:
        progress = False
        best, second = np.zeros(elements + 1), np.zeros(elements + 1)
        for h in np.flatnonzero(undecided):
            for e in members[h]:
                if e != NOBODY:
                    best[e], second[e] = max(best[e], gains[h]), max(second[e], min(best[e], gains[h]))
        for h in np.flatnonzero(undecided):
            rivals = 0.0
            for e in members[h]:
                rivals += second[e] if gains[h] == best[e] else best[e]
            if gains[h] >= rivals and _take(members[h], taken):
                chosen[h] = progress = True
        for h in np.flatnonzero(undecided):
            undecided[h] = not (taken[members[h, 0]] or taken[members[h, 1]] or taken[members[h, 2]])
    return chosen, undecided


@kernel
def _greedy(members: Ints, gains: Floats, elements: int) -> Bools:
    chosen, taken = np.zeros(len(gains), np.bool_), np.zeros(elements + 1, np.bool_)
    for h in np.argsort(-gains, kind="mergesort"):
        chosen[h] = _take(members[h], taken)
    return chosen


@kernel
def _take(elements: Ints, taken: Bools) -> bool:
    for e in elements:
        if taken[e]:
            return False
    for e in elements:
        taken[e] = e != NOBODY
    return True
