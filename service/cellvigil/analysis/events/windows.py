"""The sliding window around each birth candidate, and its validation."""

import math
from collections.abc import Sequence

import numpy as np

from cellvigil.analysis.crf.hidden import birth_probability
from cellvigil.analysis.detection.cells import Cells
from cellvigil.analysis.events.cascade import Births
from cellvigil.analysis.observation import Observation, follow_ahead, take
from cellvigil.analysis.timing import Timing
from cellvigil.analysis.tracking.packing import NOBODY
from cellvigil.arrays import Bools, Floats, Ints, kernel
from cellvigil.model import BirthCrf, BirthModel

STEPS_BEFORE, STEPS_FROM = 4, 6  # the birth is the first of the latter
VALID = 0.3  # P(birth). Below a half, since a birth that is missed also costs a daughter her track
_DUPLICATE_STEPS = 3
_NEIGHBOURHOOD_PX = 18.0


def birth_windows(
    observations: Sequence[Observation], at: int, births: Births, stride: int, kind: BirthModel = "tl-hcrf"
) -> Floats:
    """(n, steps, features) for the candidates of `observations[at]`: the mother before it, the daughters from it on.

    Where the observations end, the nearest one stands in for those beyond.
    """
    stride = min(stride, 2) if kind == "four-hcrfs" else stride  # loose cells are hard to follow for long
    mothers = [births.cells[:, 0]]
    for index in range(at - 1, max(at - 1 - (STEPS_BEFORE - 1) * stride, 0), -1):
        mothers.append(take(observations[index].back, mothers[-1], NOBODY))
    daughters = follow_ahead(observations[at:], births.cells[:, 1:])
    backs = [min(step * stride, len(mothers) - 1) for step in reversed(range(STEPS_BEFORE))]
    aheads = [min(step * stride, len(daughters) - 1) for step in range(STEPS_FROM)]
    shown = [observations[at - 1 - back].cells for back in backs] + [observations[at + ahead].cells for ahead in aheads]
    rows = [np.column_stack([mothers[back]] * 2) for back in backs] + [daughters[ahead] for ahead in aheads]
    # A birth adds a cell to the neighbourhood; cells that only part again do not. This needs no link to be right.
    places = births.places(observations[at])
    crowds = np.column_stack([_crowd(cells.centres, cells.scores, places) for cells in shown])
    crowds = 2 * (crowds - crowds[:, :STEPS_BEFORE].mean(axis=1, keepdims=True))
    if kind == "four-hcrfs":
        return np.dstack([_radius_chains(shown, rows, births.scores), np.hstack([crowds, crowds[:, STEPS_BEFORE:]])])
    windows = _describe(shown, np.stack(rows, axis=1))
    windows[:, STEPS_BEFORE, -1] = births.scores / 2
    return np.dstack([windows, crowds])


def validate(
    crf: BirthCrf, observations: Sequence[Observation], births: Sequence[Births], at: int, timing: Timing
) -> Floats:
    """The probability of each candidate of `observations[at]`, or 0 where a later one tells the same birth better.

    Daughters often part, seem one again and part for good. Earlier duplicates need no search: once a birth is
    final, the lineage lets neither daughter divide so soon.
    """

    def probabilities(index: int, rows: Bools | slice) -> Floats:
        some = Births(births[index].cells[rows], births[index].scores[rows])
        return birth_probability(crf, birth_windows(observations, index, some, timing.stride, crf.kind), STEPS_BEFORE)

    if at == 0:
        return np.empty(0)
    own = probabilities(at, slice(None))
    # A later candidate must have half of the lag behind it before it may overrule one that has all of it.
    reach = min(_DUPLICATE_STEPS * timing.stride, (len(observations) - 1 - at) // 2)
    daughters = follow_ahead(observations[at : at + reach + 1], births[at].cells[:, 1:])
    overruled = np.zeros(len(own), bool)
    for ahead in range(1, reach + 1):
        same = (daughters[ahead - 1, :, :, None] == births[at + ahead].cells[:, 0]).any(axis=1)
        if (rivals := same[own >= VALID].any(axis=0)).any():
            overruled |= (same[:, rivals] & (probabilities(at + ahead, rivals) > own[:, None])).any(axis=1)
    return np.where(overruled, 0, own)


def _radius_chains(shown: Sequence[Cells], rows: Sequence[Ints], scores: Floats) -> Floats:
    """The mother's steps, then one daughter's, then the other's. Radii count against the mother's."""
    radii = np.log(np.stack([take(cells.radii, own, np.nan) for cells, own in zip(shown, rows, strict=True)], axis=1))
    mother = radii[:, :STEPS_BEFORE, 0]
    chains = np.hstack([mother, radii[:, STEPS_BEFORE:, 0], radii[:, STEPS_BEFORE:, 1]])
    change = 8 * (chains - np.nanmedian(mother, axis=1, keepdims=True)) if len(scores) else chains
    cascade = np.outer(scores / 2, np.arange(chains.shape[1]) == STEPS_BEFORE)
    return np.nan_to_num(
        np.dstack([change, np.minimum(change**2, 9) / 2, np.isnan(chains), np.ones_like(chains), cascade])
    )


@kernel
def _crowd(centres: Floats, scores: Floats, places: Floats) -> Floats:
    """The number of cells around each place, with a soft edge so that one passing by changes it gradually."""
    crowd, order = np.zeros(len(places)), np.argsort(centres[:, 0])
    xs = centres[order, 0]
    for n in range(len(places)):
        first, last = np.searchsorted(xs, places[n, 0] + np.array([-2.0, 2.0]) * _NEIGHBOURHOOD_PX)
        for cell in order[first:last]:
            squared = (centres[cell, 0] - places[n, 0]) ** 2 + (centres[cell, 1] - places[n, 1]) ** 2
            if squared < 4 * _NEIGHBOURHOOD_PX**2:
                crowd[n] += math.exp(-((squared / _NEIGHBOURHOOD_PX**2) ** 2)) * min(2 * scores[cell], 1)
    return crowd


def _describe(shown: Sequence[Cells], rows: Ints) -> Floats:
    """`rows` (n, steps, 2) has two cells for each step (the mother twice). Features are roughly of unit size."""
    seen = rows != NOBODY
    rows = np.where(seen, rows + np.cumsum([0, *map(len, shown[:-1])])[:, None], NOBODY)
    traits, scores, elongations, centres, areas = (
        take(np.concatenate([getattr(cells, name) for cells in shown]), rows, absent)
        for name, absent in (("traits", 0), ("scores", 0), ("elongations", 1), ("centres", 0), ("areas", np.pi))
    )
    looks = [np.clip(traits, -6, 4) / 3 + 1, 3 * scores[..., None] - 2, np.log(elongations)[..., None]]
    values, radii = np.concatenate(looks, axis=3) * seen[..., None], np.sqrt(areas / np.pi)
    are_daughters = np.broadcast_to(np.arange(len(shown)) >= STEPS_BEFORE, rows.shape[:2])
    both = seen.all(axis=2) & are_daughters
    apart = np.linalg.norm(centres[:, :, 0] - centres[:, :, 1], axis=2) / radii.sum(axis=2)
    return np.dstack(
        [
            values.sum(axis=2) / np.maximum(seen.sum(axis=2), 1)[..., None],
            np.abs(values[:, :, 0] - values[:, :, 1]) * both[..., None],
            both * np.log(apart + 0.2),
            both * 3 * np.abs(np.log(radii[..., 0] / radii[..., 1])),
            both,
            ~seen.all(axis=2),
            are_daughters,
            np.zeros(both.shape),  # the cascade's score, at the birth alone
        ]
    )
