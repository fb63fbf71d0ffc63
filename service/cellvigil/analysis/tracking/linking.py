"""Links tracks to the cells of the next frame through five hypotheses (Huh 2013, section 6.1.1).

Migration, exit, entrance, clustering and mitosis each have a gain: a log-likelihood ratio against leaving their
tracks and cells unexplained. A track left unexplained waits for a later frame; such a cell may start a track.
"""

from dataclasses import dataclass

import numpy as np

from cellvigil.analysis.detection.cells import Cells
from cellvigil.analysis.tracking.migration import Heads, migrations
from cellvigil.analysis.tracking.packing import NOBODY, best_packing
from cellvigil.arrays import Bools, Floats, Ints
from cellvigil.model import Perceptron

_EDGE_GAIN, _EDGE_PX = 1.5, 5.0
_CLUSTER_GAIN = 0.4
_MITOSIS_GAIN = 30.0  # a validated birth outweighs any two migrations


@dataclass(frozen=True)
class Links:
    cell: Ints  # of each head, or NOBODY
    hidden_in: Ints  # of each head: the cell that is a cluster of it and another, or NOBODY
    left: Bools  # of each head
    born: Bools  # of each birth offered


def link(
    heads: Heads, cells: Cells, view: Floats, interval_s: float, births: Ints, odds: Floats, learned: Perceptron | None
) -> Links:
    """`view` is the image's corners (2, 2). Only `births` (n, 3: head, cell, cell), with their log `odds`, divide."""
    count = len(heads.areas)
    head, cell, gain = migrations(heads, cells, interval_s, learned)
    host, guest = _clusters(heads, cells, head, cell, gain)
    # The elements are the heads, then the cells.
    members = np.vstack(
        [
            np.column_stack([head, cell + count, np.full(len(head), NOBODY)]),
            np.column_stack([head[host], cell[host] + count, head[guest]]),
            births + np.array([0, count, count]),
        ]
    )
    gains = np.concatenate([gain, np.maximum(gain[host], 0) + _CLUSTER_GAIN, _MITOSIS_GAIN + odds])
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
