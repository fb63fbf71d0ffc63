import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellvigil.analysis.detection.heads import Trait
from cellvigil.analysis.observation import Observation, View
from cellvigil.analysis.timing import Timing
from cellvigil.analysis.tracking.lineage import Lineage
from cellvigil.analysis.tracking.linking import link
from cellvigil.analysis.tracking.migration import Heads
from cellvigil.analysis.tracking.packing import LARGEST_COMPONENT, NOBODY, best_packing
from cellvigil.frames import Stamp
from cellvigil.model import load_model, shipped_model
from helpers import cells_at

A, B, NEAR_A = (100, 100), (150, 100), (108, 100)
DAUGHTERS = [(95, 100, 70), (105, 100, 70)]

# name: the cells of each frame, the validated births {frame: (mother, daughter, daughter)}, each cell's track
SCENARIOS = {
    "no cells": ([[], []], {}, [[], []]),
    "empty at first": ([[], [A], [A]], {}, [[], [1], [1]]),
    "migration": ([[A, B], [(153, 102), (104, 99)]], {}, [[1, 2], [2, 1]]),
    "neighbours move in step": ([[A, (112, 100)], [(107, 100), (119, 100)]], {}, [[1, 2], [1, 2]]),
    "size tells neighbours apart": (
        [[(100, 96, 60), (100, 104, 160)], [(96, 100, 160), (104, 100, 60)]],
        {},
        [[1, 2], [2, 1]],
    ),
    "too far to be the same cell": ([[A], [B]], {}, [[1], [2]]),
    "gap": ([[A], [], [], [(103, 100)]], {}, [[1], [], [], [1]]),
    "gap too long": ([[A], *[[]] * 5, [A]], {}, [[1], *[[]] * 5, [2]]),
    "entrance": ([[A], [A, (2, 50)]], {}, [[1], [1, 2]]),
    "a cluster outlasts a gap": (
        [[A, NEAR_A], *[[(103, 100, 240)]] * 8, [(99, 100), (110, 100)]],
        {},
        [[1, 2], *[[1]] * 8, [1, 2]],
    ),
    "division": ([[A], DAUGHTERS, DAUGHTERS], {1: (0, 0, 1)}, [[1], [2, 3], [2, 3]]),
    "a split without a birth": ([[A], [(99, 100), NEAR_A]], {}, [[1], [1, 2]]),
    "a newborn cannot divide": (
        [[A], DAUGHTERS, [(94, 100, 70), (105, 100, 70), (90, 106, 70)]],
        {1: (0, 0, 1), 2: (0, 0, 2)},
        [[1], [2, 3], [2, 3, 4]],
    ),
}


def track(frames, births):
    lineage, timing, tracks, advances = Lineage(), Timing.of(600, 3600, 10800), [], []
    for frame, points in enumerate(frames):
        view = View(Stamp("p0", "", frame), np.zeros(2), np.array([200, 200]), np.ones(2))
        anyone = np.full(len(points), NOBODY)
        offered = np.array(births.get(frame, []), int).reshape(-1, 3)
        advances.append(
            lineage.advance(Observation(view, cells_at(points), anyone), anyone, offered, np.ones(len(offered)), timing)
        )
        tracks.append(lineage.track_of.tolist())
    return tracks, advances


@pytest.mark.parametrize(("frames", "births", "expected"), SCENARIOS.values(), ids=SCENARIOS)
def test_scenario(frames, births, expected):
    assert track(frames, births)[0] == expected


def test_a_track_ends_as_left_at_the_edge_and_as_lost_elsewhere():
    ended = track([[A, (3, 50)], *[[]] * 5], {})[1][-1].ended
    assert dict(zip(ended.ids.tolist(), ended.left.tolist(), strict=True)) == {1: False, 2: True}


def test_three_generations():
    granddaughters = [(95, 95, 70), (95, 105, 70), DAUGHTERS[1]]
    tracks, advances = track([[A], *[DAUGHTERS] * 30, granddaughters], {1: (0, 0, 1), 31: (0, 0, 1)})
    assert [advance.mothers.tolist() for advance in advances if len(advance.mothers)] == [[1], [2]]
    assert tracks[-1] == [4, 5, 3]


def is_packing(members):
    used = members[members != NOBODY]
    return len(set(used)) == len(used)


@given(st.lists(st.tuples(st.sets(st.integers(0, 7), min_size=1, max_size=3), st.integers(-2, 9)), max_size=9))
def test_the_packing_is_the_best_of_all(hypotheses):
    members = np.array([[*group, NOBODY, NOBODY][:3] for group, _ in hypotheses], int).reshape(-1, 3)
    gains = np.array([gain for _, gain in hypotheses], float)
    choices = (np.array(choice, bool) for choice in itertools.product([False, True], repeat=len(gains)))
    chosen = best_packing(members, gains)
    assert is_packing(members[chosen])
    assert gains[chosen].sum() == max(gains[choice].sum() for choice in choices if is_packing(members[choice]))


def test_an_oversize_component_is_still_packed():
    count = 2 * LARGEST_COMPONENT
    ring = np.column_stack([np.arange(count), (np.arange(count) + 1) % count, np.full(count, NOBODY)])
    chosen = best_packing(ring, np.ones(count))
    assert is_packing(ring[chosen])
    assert chosen.sum() == count // 2


def test_the_learned_gains_keep_a_corpse_and_its_living_neighbour_apart():
    """The cell that crawled away would be the nearer match for the corpse, and the corpse for it."""
    before, now = cells_at([(100, 100), (108, 100)]), cells_at([(105, 100), (103, 104)])
    for cells in (before, now):
        cells.traits[:, [Trait.ROUNDED, Trait.DEAD]] = [[4], [-5]]
    heads = Heads(before.centres, before.areas, before.deadness, np.zeros(2, int))
    learned = load_model(shipped_model("adherent")).weights.knows("migration")
    assert learned
    links = link(heads, now, np.array([[0, 0], [200, 200]]), 1800, np.empty((0, 3), int), np.empty(0), learned)
    assert links.cell.tolist() == [0, 1]
