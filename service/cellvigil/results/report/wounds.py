"""Draws `Migration`: a row for each condition."""

import numpy as np
from matplotlib.figure import Figure

from cellvigil.arrays import Floats
from cellvigil.results.report.migration import ACROSS_UM, DIRECTIONS_DEG, FRONT_UM, SLOPES
from cellvigil.results.report.plots import BLUE, WIDTH_IN, short
from cellvigil.results.report.statistics import divide
from cellvigil.results.report.study import Study

_MOST_CONDITIONS = 12


def migration_panels(study: Study) -> Figure | None:
    rows = [
        (condition.name, fields)
        for condition in study.conditions[:_MOST_CONDITIONS]
        if (fields := [field.migration for well in condition.wells for field in well.fields if field.migration])
    ]
    if not rows:
        return None
    figure = Figure((WIDTH_IN, 2.1 * len(rows)), layout="constrained")
    for row, (name, fields) in enumerate(rows):
        density, speed, rose, slope = (
            figure.add_subplot(len(rows), 4, 4 * row + column + 1, polar=column == 2) for column in range(4)
        )
        bands = np.flatnonzero(fields[0].density.any(axis=0))
        seen = slice(bands.min(initial=len(ACROSS_UM) // 2), bands.max(initial=len(ACROSS_UM) // 2) + 1)
        mesh = density.pcolormesh(
            _middles(ACROSS_UM)[seen], fields[0].hours, fields[0].density[:, seen], cmap="cividis", rasterized=True
        )
        density.set(title=short(name), xlabel="µm across the wound", ylabel="Hours")
        figure.colorbar(mesh, label="Cells per mm²")
        for axes, edges, sums, labels in (
            (speed, FRONT_UM, [f.speed for f in fields], ("µm from the front", "µm per hour")),
            (slope, SLOPES, [f.downhill for f in fields], ("Density slope", "Mean cosine of direction")),
        ):
            total, count = np.sum(sums, axis=0)
            axes.plot(_middles(edges), divide(total, np.where(count >= 10, count, 0)), "o-", color=BLUE, ms=3)
            axes.set(xlabel=labels[0], ylabel=labels[1])
        counts = np.sum([field.rose for field in fields], axis=0)
        rose.bar(np.radians(DIRECTIONS_DEG[:-1]), counts, np.radians(15), align="edge", color=BLUE)
        rose.set(yticks=[], xticks=[0, np.pi], xticklabels=["in", "out"])
    return figure


def _middles(edges: Floats) -> Floats:
    middles: Floats = (edges[1:] + edges[:-1]) / 2
    return middles
