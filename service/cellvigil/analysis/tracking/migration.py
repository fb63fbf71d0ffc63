"""Which tracks may have moved to which cells, and how likely that is."""

import numpy as np
from msgspec import Struct
from scipy.special import expit

from cellvigil.analysis.detection.cells import Cells, pairs_within
from cellvigil.analysis.detection.heads import Trait
from cellvigil.arrays import Floats, Ints
from cellvigil.model import Perceptron

_REACH_PX = 15.0  # the longest step in ten minutes, unless the cell is larger
_TAIL = 2.0  # cells mostly sit still and sometimes leap, so steps follow a Student-like law with this exponent
_GAP_COST = 0.7  # per frame missed
_DYING_COST, _REVIVAL_COST = 1.0, 3.0  # keep a corpse and its living neighbour from trading tracks
_BENEFIT_OF_DOUBT = 3.0  # log odds; an unlikely link is still better than a track lost and another begun


class Heads(Struct, frozen=True):
    """Where tracks were last seen."""

    centres: Floats
    areas: Floats
    deadness: Floats
    missed: Ints  # frames since then


def migrations(heads: Heads, cells: Cells, interval_s: float, learned: Perceptron | None) -> tuple[Ints, Ints, Floats]:
    """The rows of heads and of cells that are worth considering, and the gain of linking each pair."""
    head, cell, features = describe_pairs(heads, cells, interval_s)
    by_rule = features[:, 0]
    gain = learned(features)[:, 0] + _BENEFIT_OF_DOUBT if learned else by_rule
    keep = (gain > 0) | (by_rule > 0)
    return head[keep], cell[keep], gain[keep]


def describe_pairs(heads: Heads, cells: Cells, interval_s: float) -> tuple[Ints, Ints, Floats]:
    """The pairs within reach, and their features. The first is the gain for a model that has learned no other:

    ν log((σ² + reach²) / (σ² + step²)) − changes of size and of life − missed frames
    """
    radii, pace = np.sqrt(heads.areas / np.pi), np.clip(interval_s / 600, 0.1, 12)
    reach = np.clip(2 * radii, _REACH_PX, 3 * _REACH_PX) * np.clip(pace, 1, 4) ** 0.4
    furthest = max(float(reach.max(initial=0)), 1.3 * _REACH_PX * max(pace, 1) ** 0.35)
    head, cell, step = pairs_within(heads.centres, cells.centres + cells.motion, furthest)
    near = step < 1.5 * reach[head] * max(pace / 4, 1) ** 0.4
    head, cell, step, missed = head[near], cell[near], step[near], heads.missed[head[near]]
    # The field sets its own scale: what is left of the typical step after the network's guess.
    typical = float(np.median(-_best(-step, cell))) if len(step) else 0.0
    sigma = np.maximum(max(2.0, 2 * typical), 0.3 * radii[head])
    sigma = np.minimum(sigma * np.sqrt(1 + missed), reach[head] / 3)
    growth, deadness = np.log(cells.areas[cell] / heads.areas[head]), (heads.deadness[head], cells.deadness[cell])
    dying = expit(deadness[1]) - expit(deadness[0])
    gain = _TAIL * np.log((sigma**2 + reach[head] ** 2) / (sigma**2 + step**2)) - np.minimum(np.abs(growth), 1)
    gain -= _GAP_COST * np.minimum(missed, 2) + 2 * np.maximum(0.5 - cells.scores[cell], 0)
    gain -= np.maximum(_DYING_COST * dying, -_REVIVAL_COST * dying)
    lengths = step, np.linalg.norm(cells.centres[cell] - heads.centres[head], axis=1), radii[head]
    features = [
        gain,
        *(np.log(length + 0.5) for length in (*lengths, np.full(len(step), typical))),
        *(part for rows in (head, cell) for part in (_best(gain, rows) - gain, _lead(gain, rows))),
        *(growth, np.abs(growth), np.minimum(missed, 4), missed > 0, np.full(len(step), np.log(pace))),
        *(np.clip(logit, -5, 4) for logit in (*deadness, *cells.traits[cell][:, [Trait.ROUNDED, Trait.SPLITTING]].T)),
        *(dying, cells.scores[cell], np.log(cells.elongations[cell])),
    ]
    return head, cell, np.column_stack(features)


def _best(values: Floats, groups: Ints) -> Floats:
    """For each value, the largest of its group."""
    best = np.full(groups.max(initial=0) + 1, -np.inf)
    np.maximum.at(best, groups, values)
    return best[groups]


def _lead(gains: Floats, groups: Ints) -> Floats:
    """The log odds of each pair against the others of its group, and against none of them."""
    odds = np.exp(gains)
    return np.asarray(gains - np.log1p(np.maximum(np.bincount(groups, odds)[groups] - odds, 0)))
