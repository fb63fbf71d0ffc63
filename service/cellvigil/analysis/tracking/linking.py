"""Links tracks to the cells of the next frame through five hypotheses (Huh 2013, section 6.1.1).

Migration, exit, entrance, clustering and mitosis each have a gain: a log-likelihood ratio against leaving their
tracks and cells unexplained. A track left unexplained waits for a later frame; such a cell may start a track.
"""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from scipy.special import expit

from cellvigil.analysis.detection.cells import Cells, pairs_within
from cellvigil.analysis.tracking.packing import NOBODY, best_packing
from cellvigil.arrays import Bools, Floats, Ints

_REACH_PX = 15.0  # the longest step in ten minutes, unless the cell is larger
_TAIL = 2.0  # cells mostly sit still and sometimes leap, so steps follow a Student-like law with this exponent
_GAP_COST = 0.7  # per frame missed
_DYING_COST, _REVIVAL_COST = 1.0, 3.0  # keep a corpse and its living neighbour from trading tracks
_EDGE_GAIN, _EDGE_PX = 1.5, 5.0
_CLUSTER_GAIN = 0.4
_MITOSIS_GAIN = 30.0  # a validated birth outweighs any two migrations


class Heads(Struct, frozen=True):
    """Where tracks were last seen."""

    centres: Floats
    areas: Floats
    deadness: Floats
    missed: Ints  # frames since then


@dataclass(frozen=True)
class Links:
    cell: Ints  # of each head, or NOBODY
    hidden_in: Ints  # of each head: the cell that is a cluster of it and another, or NOBODY
    left: Bools  # of each head
    born: Bools  # of each birth offered


def link(heads: Heads, cells: Cells, view: Floats, interval_s: float, births: Ints, odds: Floats) -> Links:
    """`view` is the image's corners (2, 2). Only `births` (n, 3: head, cell, cell), with their log `odds`, divide."""
    count = len(heads.areas)
    head, cell, gain = _migrations(heads, cells, interval_s)
    host, guest = _clusters(heads, cells, head, cell, gain)
    # The elements are the heads, then the cells.
    members = np.vstack(
        [
            np.column_stack([head, cell + count, np.full(len(head), NOBODY)]),
            np.column_stack([head[host], cell[host] + count, head[guest]]),
            births + np.array([0, count, count]),
        ]
    )
    gains = np.concatenate([gain, gain[host] + _CLUSTER_GAIN, _MITOSIS_GAIN + odds])
    # Exit and entrance have one element each. Charging their gain to all other uses of that element gives the
    # same optimum with fewer variables.
    to_edge = np.abs(np.vstack([heads.centres, cells.centres])[:, None] - view).min(axis=(1, 2))
    crossing = np.append(_EDGE_GAIN * np.exp(-to_edge / _EDGE_PX), 0)
    chosen = best_packing(members, gains - crossing[members].sum(axis=1))
    moved, merged, born = np.split(chosen, [len(head), len(head) + len(host)])

    moved[host[merged]] = True
    linked, hidden_in = np.full(count, NOBODY), np.full(count, NOBODY)
    linked[head[moved]] = cell[moved]
    hidden_in[head[guest[merged]]] = cell[guest[merged]]
    return Links(linked, hidden_in, at_edge(heads, view) & (linked == NOBODY) & (hidden_in == NOBODY), born)


def at_edge(heads: Heads, view: Floats) -> Bools:
    inside_by = np.minimum(heads.centres - view[0], view[1] - heads.centres).min(axis=1)
    is_near: Bools = inside_by < _EDGE_PX + np.sqrt(heads.areas / np.pi)
    return is_near


def _migrations(heads: Heads, cells: Cells, interval_s: float) -> tuple[Ints, Ints, Floats]:
    """gain = ν log((σ² + reach²) / (σ² + step²)) − changes of size and of life − missed frames"""
    radii = np.sqrt(heads.areas / np.pi)
    reach = np.clip(2 * radii, _REACH_PX, 3 * _REACH_PX) * np.clip(interval_s / 600, 1, 4) ** 0.4
    head, cell, step = pairs_within(heads.centres, cells.centres + cells.motion, float(reach.max(initial=0)))
    if not len(head):
        return head, cell, step
    # The field sets its own scale: what is left of the typical step after the network's guess.
    shortest = np.full(len(cells), np.inf)
    np.minimum.at(shortest, cell, step)
    sigma = np.maximum(max(2.0, 2 * float(np.median(shortest[cell]))), 0.3 * radii[head])
    sigma = np.minimum(sigma * np.sqrt(1 + heads.missed[head]), reach[head] / 3)
    gain = _TAIL * np.log((sigma**2 + reach[head] ** 2) / (sigma**2 + step**2))
    gain -= np.minimum(np.abs(np.log(cells.areas[cell] / heads.areas[head])), 1)
    gain -= _GAP_COST * np.minimum(heads.missed[head], 2) + 2 * np.maximum(0.5 - cells.scores[cell], 0)
    dying = expit(cells.deadness[cell]) - expit(heads.deadness[head])
    gain -= np.maximum(_DYING_COST * dying, -_REVIVAL_COST * dying)
    return head[gain > 0], cell[gain > 0], gain[gain > 0]


def _clusters(heads: Heads, cells: Cells, head: Ints, cell: Ints, gain: Floats) -> tuple[Ints, Ints]:
    """Each cell's best two migrations, where it has grown enough to hold both tracks and lies close to both."""
    order = np.lexsort((-gain, cell))
    firsts = np.flatnonzero(np.diff(cell[order], prepend=-1))
    firsts = firsts[firsts < len(order) - 1]
    host, guest = order[firsts], order[firsts + 1]
    grown = cells.areas[cell[host]] > 1.2 * heads.areas[head[host]]
    close = np.linalg.norm(heads.centres[head[guest]] - cells.centres[cell[host]], axis=1) < 2 * cells.radii[cell[host]]
    keep = (cell[host] == cell[guest]) & (grown | (heads.missed[head[guest]] > 0)) & close
    return host[keep], guest[keep]
