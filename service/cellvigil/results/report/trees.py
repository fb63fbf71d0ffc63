"""Lineage trees."""

from itertools import chain, count, zip_longest

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cellvigil.results.report.measures import Branch
from cellvigil.results.report.plots import BLUE, GREY, VERMILION, legend, panels, short, time_label
from cellvigil.results.report.study import Study

_MOST_TREES = 12
_ENDS = {"dead": ("X", VERMILION), "left": (">", GREY), "lost": ("o", GREY)}


def trees(study: Study) -> Figure | None:
    """The largest family of each condition, then the second largest, and so on."""
    ranked = [
        sorted(
            ((condition, field, own) for well in condition.wells for field in well.fields for own in field.families),
            key=lambda each: -len(each[2]),
        )
        for condition in study.conditions
    ]
    chosen = [each for each in chain(*zip_longest(*ranked)) if each][:_MOST_TREES]
    if not chosen:
        return None
    tracks = max(len(family) for *_, family in chosen)
    figure, all_axes = panels(len(chosen), 4 if tracks < 64 else 3, min(4, 1.2 + tracks / 40), sharex=True)
    for axes, (condition, field, family) in zip(all_axes, chosen, strict=True):
        founder = _draw(axes, family, study.treated)
        names = dict.fromkeys([short(condition.name, 24), short(field.label, 16)])
        axes.set_title("\n".join(names) + f", track {founder}", loc="left")
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
    keys = [Line2D([], [], marker=marker, color=colour, linestyle="") for marker, colour in _ENDS.values()]
    legend(figure, keys, ["died", "left the image", "lost"], loc="outside upper right", ncols=len(keys))
    figure.supxlabel(time_label(study))
    return figure


def _draw(axes: Axes, family: list[Branch], origin_h: float) -> int:
    """Returns the founder's track."""
    leaves, strokes = count(), list[list[tuple[float, float]]]()

    def height(branch: Branch) -> float:
        below = [height(other) for other in family if other.parent == branch.track]
        y, start, end = sum(below) / len(below) if below else next(leaves), branch.start, branch.end
        strokes.append([(start - origin_h, y), *((end - origin_h, at) for at in [y, *below])])
        if branch.fate in _ENDS:
            axes.plot(end - origin_h, y, marker=_ENDS[branch.fate][0], color=_ENDS[branch.fate][1], markersize=3)
        return y

    height(founder := min(family, key=lambda branch: branch.start))
    points = [point for stroke in strokes for point in (*stroke, (float("nan"),) * 2)]
    axes.plot(*zip(*points, strict=True), color=BLUE, linewidth=0.9, zorder=1)
    axes.margins(y=0.12)
    return founder.track
