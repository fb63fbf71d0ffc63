"""A virtual culture of adherent cells that crawl, round up, divide and die. Lengths are µm, times seconds."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
from scipy.spatial import KDTree

from cellvigil.arrays import Floats

MINUTE, HOUR = 60.0, 3600.0
HARMONICS = 6  # terms of a cell's outline
_LONGEST_STEP = 5 * MINUTE
_ANAPHASE = 8 * MINUTE
_NEWBORN_SIZE = 0.5 ** (1 / 3)  # radius at half the volume


@dataclass(frozen=True)
class CellLine:
    """What the cells of one culture have in common."""

    round_radius: float = 8.5
    spread_radius: float = 15.0
    elongation: float = 2.2  # long over short axis of a spread cell
    branching: float = 0.6  # length of the processes, in cell radii
    packing: float = 0.9  # distance between touching neighbours over the sum of their radii
    speed: float = 0.25 / MINUTE
    cycle: float = 20 * HOUR
    mitosis: float = 40 * MINUTE  # from rounding up to the birth of the daughters
    respreading: float = 45 * MINUTE
    arrest: float = 0.0  # share of the mitoses that stall for hours
    slippage: float = 0.0  # share of the mitoses that end with one cell spreading out again
    shrinkage: float = 0.15  # of a corpse's radius
    swelling: float = 0.0  # share of the deaths that leave a pale, swollen ghost instead
    corpse_stays: float = 48 * HOUR  # mean time until a corpse floats away
    ruffling: float = 1.0  # how uneven a spread cell's edge is
    bending: float = 0.0  # how much a long cell curves
    spikes: float = 0.0  # length of the corners that make a cell a star, in cell radii
    fibres: float = 0.0  # length of the thin processes, in cell radii
    fragments: float = 0.0  # apoptotic bodies around a corpse, on average


class Phase(Enum):
    GROWING = auto()
    MITOTIC = auto()
    DYING = auto()  # retracting, still alive
    DEAD = auto()


@dataclass
class Cell:
    track: int
    parent: int | None
    position: Floats  # x, y
    heading: float
    build: float  # this cell's size relative to the line's
    slenderness: float  # likewise for its elongation
    outline: Floats  # (HARMONICS, 2) cosine and sine terms
    processes: Floats  # (3, 2) angle and relative length
    texture: Floats  # where in the shared noise image its granules come from
    remaining: float  # time until the phase ends
    age: float
    phase: Phase = Phase.GROWING
    roundness: float = 0.0  # 0 spread, 1 a sphere
    decay: float = 0.0  # 0 intact, 1 shrunken and covered in blebs
    swells: bool = False
    size: float = 1.0  # grows from birth to mitosis

    @property
    def pinch(self) -> float:
        """How far the cleavage furrow has come, from 0 to 1."""
        return max(0.0, 1 - self.remaining / _ANAPHASE) if self.phase is Phase.MITOTIC else 0.0

    def radius(self, line: CellLine) -> float:
        """The radius of a circle with the cell's area."""
        radius = line.spread_radius + (line.round_radius - line.spread_radius) * self.roundness
        return radius * self.build * self.size * (1 + (0.3 if self.swells else -line.shrinkage) * self.decay)


class Culture:
    """The cells in one field of view. Its edges turn cells back, so that none leaves unseen."""

    def __init__(self, line: CellLine, size: tuple[float, float], count: int, seed: int) -> None:
        self.line, self.size = line, np.array(size)
        self.death_rate = 0.002 / HOUR  # per live cell; a drug raises it
        self.time = 0.0
        self.parents: dict[int, int | None] = {}
        self.deaths: list[tuple[float, int]] = []  # time, track
        self._rng = np.random.default_rng(seed)
        self.cells = [self._new_cell(self._rng.uniform(0, 1, 2) * self.size, None) for _ in range(count)]
        for cell in self.cells:
            cell.age = self._rng.uniform(0.05, 1) * cell.remaining
            cell.remaining -= cell.age
        for _ in range(30):
            self._jostle(1.0)

    def advance(self, duration: float) -> None:
        steps = math.ceil(duration / _LONGEST_STEP)
        for _ in range(steps):
            self.time += duration / steps
            self.cells = [after for cell in self.cells for after in self._live(cell, duration / steps)]
            self._jostle(duration / steps / _LONGEST_STEP)

    def _new_cell(self, position: Floats, parent: int | None) -> Cell:
        rng, track = self._rng, len(self.parents) + 1
        self.parents[track] = parent
        angles = np.array([0, np.pi, 0]) + rng.normal(0, 1, 3) * [0.3, 0.3, 3]
        return Cell(
            track,
            parent,
            position,
            heading=rng.uniform(0, 2 * np.pi),
            build=rng.lognormal(0, 0.1),
            slenderness=rng.lognormal(0, 0.45),
            outline=rng.normal(0, 1, (HARMONICS, 2)),
            processes=np.column_stack([angles, rng.exponential(1, 3).clip(0, 2)]),
            texture=rng.uniform(0, 1000, 2),
            remaining=self.line.cycle * rng.lognormal(0, 0.15),
            age=0.0,
        )

    def _live(self, cell: Cell, dt: float) -> list[Cell]:
        """What the cell is `dt` later: itself, two daughters or nothing."""
        line, rng = self.line, self._rng
        cell.age += dt
        cell.remaining -= dt
        if cell.phase is Phase.GROWING:
            cell.roundness = max(0.0, cell.roundness - dt / line.respreading * (cell.age > 10 * MINUTE))
            cell.size = _NEWBORN_SIZE + (1 - _NEWBORN_SIZE) * min(1.0, 1.5 * cell.age / line.cycle)
        else:
            cell.roundness = min(1.0, cell.roundness + dt / (15 * MINUTE))
        if cell.phase is Phase.DEAD:
            cell.decay = min(1.0, cell.decay + dt / HOUR)
        elif cell.phase is not Phase.DYING and rng.random() < self.death_rate * dt:
            cell.phase, cell.remaining = Phase.DYING, rng.uniform(10, 40) * MINUTE
        self._crawl(cell, dt)
        return [cell] if cell.remaining > 0 else self._end_phase(cell)

    def _crawl(self, cell: Cell, dt: float) -> None:
        rng, grip, root_hours = self._rng, 1 - cell.roundness, math.sqrt(dt / HOUR)
        cell.heading += rng.normal(0, 0.6 * root_hours) * grip
        stride = self.line.speed * dt * grip * np.array([math.cos(cell.heading), math.sin(cell.heading)])
        cell.position = cell.position + stride + rng.normal(0, 1.2 * root_hours, 2)
        # The outline is an Ornstein-Uhlenbeck process; blebs boil while a cell dies and then freeze.
        memory = math.exp(-dt / HOUR * (0.05 if cell.decay == 1 else 1))
        cell.outline = memory * cell.outline + math.sqrt(1 - memory**2) * rng.normal(0, 1, cell.outline.shape)
        cell.texture = cell.texture + rng.normal(0, root_hours * (0.5 if cell.decay == 1 else 2), 2)

    def _end_phase(self, cell: Cell) -> list[Cell]:
        line, rng = self.line, self._rng
        match cell.phase:
            case Phase.GROWING:
                stall = rng.uniform(2, 12) * HOUR if rng.random() < line.arrest else 0
                cell.phase, cell.remaining = Phase.MITOTIC, line.mitosis * rng.lognormal(0, 0.2) + stall
            case Phase.MITOTIC if line.slippage and rng.random() < line.slippage:
                cell.phase, cell.remaining = Phase.GROWING, line.cycle
            case Phase.MITOTIC:
                reach = 0.85 * cell.radius(line) * np.array([math.cos(cell.heading), math.sin(cell.heading)])
                return [
                    replace(
                        self._new_cell(cell.position + side * reach, cell.track),
                        heading=cell.heading + (side < 0) * np.pi + rng.normal(0, 0.6),
                        roundness=1.0,
                        size=_NEWBORN_SIZE,
                        build=cell.build * rng.lognormal(0, 0.02),
                    )
                    for side in (1, -1)
                ]
            case Phase.DYING:
                cell.phase, cell.decay = Phase.DEAD, 0.6
                cell.swells = bool(line.swelling and rng.random() < line.swelling)
                cell.remaining = HOUR + rng.exponential(line.corpse_stays)
                self.deaths.append((self.time, cell.track))
            case Phase.DEAD:
                return []
        return [cell]

    def _jostle(self, stiffness: float) -> None:
        """Push overlapping cells apart, and turn back those at an edge."""
        if not self.cells:
            return
        positions = np.array([cell.position for cell in self.cells])
        reach = np.array([c.radius(self.line) * max(self.line.packing, c.roundness) for c in self.cells])
        first, second = KDTree(positions).query_pairs(2 * reach.max(), output_type="ndarray").T
        apart = positions[first] - positions[second]
        distance = np.linalg.norm(apart, axis=1) + 1e-6
        overlap = np.maximum(reach[first] + reach[second] - distance, 0)
        push = apart * (0.2 * stiffness * overlap / distance)[:, None]
        np.add.at(positions, first, push)
        np.add.at(positions, second, -push)
        inside = positions.clip(2, self.size - 2)
        for cell, position, turned in zip(self.cells, inside, (inside != positions).any(axis=1), strict=True):
            cell.position = position
            if turned:
                dx, dy = self.size / 2 - position
                if math.cos(cell.heading) * dx + math.sin(cell.heading) * dy < 0:
                    # The same long axis and processes, pointing the other way.
                    cell.heading += np.pi
                    cell.processes[:, 0] += np.pi
                    cell.outline[1::2] *= -1
