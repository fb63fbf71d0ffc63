"""The accuracy of divisions at other intervals and with a wrong pixel size.

    python benchmarks/divisions.py DATA [--model DIR] [PART ...]

The parts are real (frames 200-250 of psc: give the recipe's held-out model) and simulated.
"""

import csv
from collections import defaultdict
from dataclasses import replace

import numpy as np
from deaths import Bench, main, of

from cellvigil import Candidate, Mitosis
from cellvigil.learning.scoring import EVENT_FRAMES, Score, points, score
from cellvigil.simulation.culture import HOUR
from cellvigil.simulation.scenes import random_scene, wild_scene

FIRST, LAST, MARGIN, BORDER_PX = 200, 250, 15, 25


class Divisions(Bench):
    def real(self) -> None:
        images, true = self.read("psc/frames")[FIRST - MARGIN : LAST + MARGIN], self.labelled_births()
        for stride, error in ((1, 1), (2, 1), (3, 1), (1, 0.7), (1, 1.3)):
            messages = self.run(images[::stride], 1.6 * error, 10 * stride)
            kinds = {f"{10 * stride} min apart, pixel size times {error}": of(Mitosis, messages)}
            if (stride, error) == (1, 1):
                announced = [m for m in of(Candidate, messages) if (m.kind, m.status) == ("birth", "announced")]
                kinds |= {f"candidates above {p}": [m for m in announced if m.probability >= p] for p in (0, 0.5)}
            for name, events in kinds.items():
                found = points([(FIRST - MARGIN + stride * m.frame, m.x, m.y) for m in events])
                inside = ((found[:, 1:] >= BORDER_PX) & (found[:, 1:] < np.array([720, 576]) - BORDER_PX)).all(axis=1)
                listed, due = ((rows[:, 0] >= FIRST) & (rows[:, 0] <= LAST) for rows in (found, true))
                total = score(found, true, np.ones(len(true), bool), 16, EVENT_FRAMES * stride, listed & inside, due)
                print(f"psc, {name}: {total.figures()}")

    def labelled_births(self) -> np.ndarray:
        firsts, daughters = {}, defaultdict(list)
        with (self.data / "psc/cells.csv").open() as cells, (self.data / "psc/tracks.csv").open() as tracks:
            for row in sorted(csv.DictReader(cells), key=lambda row: -int(row["frame"])):
                firsts[row["track"]] = [float(row[name]) for name in ("frame", "x", "y")]
            for row in (row for row in csv.DictReader(tracks) if row["parent"]):
                daughters[row["parent"]].append(firsts[row["track"]])
        return points([(min(own)[0], *np.mean(own, axis=0)[1:]) for own in daughters.values() if len(own) > 1])

    def simulated(self) -> None:
        """Seeds that training never drew. Every other scene is a wild one."""
        for minutes, frames in ((2, 80), (10, 30), (30, 16)):
            total = Score()
            for seed in range(51_000, 51_016):
                scene, images, births = (wild_scene if seed % 2 else random_scene)(400, 12 * HOUR, seed), [], []
                culture, pixel_um = scene.culture, scene.optics.pixel_size_um
                culture.death_rate, culture.line = (
                    0.005 / HOUR,
                    replace(culture.line, arrest=min(culture.line.arrest, 0.1)),
                )
                for frame in range(frames):
                    known, daughters = set(culture.parents), defaultdict(list)
                    culture.advance(60.0 * minutes)
                    images.append(scene.snap()[0])
                    for cell in (cell for cell in culture.cells if frame and cell.track not in known):
                        daughters[cell.parent].append(cell.position / pixel_um)
                    births += [(frame, *np.mean(places, axis=0)) for places in daughters.values()]
                found = points([(m.frame, m.x, m.y) for m in of(Mitosis, self.run(images, pixel_um, minutes))])
                total += score(found, points(births), np.ones(len(births), bool), 20 / pixel_um, EVENT_FRAMES, True)
            print(f"simulated, {minutes} min apart: {total.figures()}")


if __name__ == "__main__":
    main(Divisions, ["real", "simulated"], __doc__)
