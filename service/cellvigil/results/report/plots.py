"""The kinds of plot. Each gives None if it has nothing to show."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from natsort import natsorted

from cellvigil.arrays import Floats
from cellvigil.results.files import printable
from cellvigil.results.report.statistics import describe, kaplan_meier
from cellvigil.results.report.study import Condition, Spells, Study, Well

BLUE, VERMILION, GREY = "#0072B2", "#D55E00", "#777777"
COLOURS = (BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # Okabe and Ito's
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # labels are the user's text
    "svg.fonttype": "none",
    "svg.hashsalt": "cellvigil",
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.labelsize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
WIDTH_IN, _MOST_POINTS = 9.0, 240
_MOST_NAMED = 96  # conditions in one figure: the panels for more would take minutes to lay out, and go unread
_CONTROL_DASHES = ("-", "--", ":", "-.")


def time_label(study: Study) -> str:
    return "Hours since treatment" if study.is_treated else "Hours"


def short(text: str, letters: int = 36) -> str:
    """Keeps both ends, since the dose comes last."""
    text = printable(text)
    return text if len(text) <= letters else f"{text[: letters // 2]}…{text[1 - letters // 2 :]}"


def panels(count: int, most_columns: int, height_in: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    columns = min(count, most_columns)
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH_IN, 0.4 + rows * height_in), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for at in range(count, len(axes)):
        axes[at].remove()
        axes[at - columns].tick_params(labelbottom=True)
    return figure, axes[:count]


def curves(study: Study, label: str, of: Callable[[Well], Floats]) -> Figure | None:
    """Against time: a thin line for each well, and a thick one for the mean of each condition's wells."""

    def lines(condition: Condition) -> tuple[Floats, Floats]:
        wells = np.array([of(well) for well in condition.wells])
        return describe(wells)[1], wells

    return _by_condition(study, study.hours, lines, time_label(study), label, "default")


def survival_curves(study: Study, x_label: str, label: str, of: Callable[[Well], Spells]) -> Figure | None:
    """Kaplan-Meier estimates in per cent: thin for each well, and thick for all the cells of each condition."""
    longest = max(of(well)[1].max(initial=0) for well in study.wells)
    hours = np.linspace(0, longest, _MOST_POINTS)

    def lines(condition: Condition) -> tuple[Floats, Floats]:
        wells = [of(well) for well in condition.wells]
        entry, leaving, is_event = map(np.concatenate, zip(*wells, strict=True))
        each = np.array([kaplan_meier(*spells, hours) for spells in wells])
        return 100 * kaplan_meier(entry, leaving, is_event, hours), 100 * each

    return _by_condition(study, hours, lines, x_label, label, "steps-post")


def dots(study: Study, label: str, of: Callable[[Well], float]) -> Figure | None:
    """A row for each condition: a dot for each well, and their mean with its standard deviation."""
    conditions = _nameable(study)
    values = [np.array([of(well) for well in condition.wells]) for condition in conditions]
    if not np.isfinite(np.concatenate(values)).any():
        return None
    figure, (axes,) = panels(1, 1, 0.5 + 0.22 * len(values))
    for row, own in enumerate(values):
        axes.plot(own, row + np.linspace(-0.3, 0.3, len(own) + 2)[1:-1], "o", color=BLUE, markersize=4, alpha=0.7)
        if len(own) > 1 and not np.isinf(own).any():
            _, mean, deviation = describe(own)
            axes.errorbar(mean, row, xerr=deviation, fmt="|", color="black", linewidth=1, markersize=9)
    axes.set_yticks(range(len(values)), [short(condition.name) for condition in conditions])
    axes.set(xlabel=label, ylim=(len(values) - 0.5, -0.5))
    axes.axvline(0, color=GREY, linewidth=0.5)
    axes.grid(axis="y", color="#eeeeee")
    return figure


def plate(study: Study, shown: Mapping[str, str], label: str) -> Figure | None:
    """A small panel for each well, with the mean of its fields for each curve in `shown`, by the name to give it."""
    wells = natsorted(study.wells, key=lambda well: well.name)
    lines = _thinned(np.array([[well.mean(curve) for curve in shown.values()] for well in wells]))
    if np.isnan(lines).all():
        return None
    columns = min(len(wells), 4 if len(wells) <= 16 else 6 if len(wells) <= 36 else 12)
    rows, hours, top = math.ceil(len(wells) / columns), _thinned(study.hours), np.nanmax(lines) or 1
    # One pair of axes holds all the panels, each in a unit square: hundreds of axes would take minutes to lay out.
    figure, (axes,) = panels(1, 1, 0.4 + rows * min(2.6, 7.5 / columns))
    width, height, size = 0.88, 0.78, 9 if columns < 12 else 6
    x = width * (hours - hours[0]) / (np.ptp(hours) or 1)
    for at, (well, own) in enumerate(zip(wells, lines * height / top, strict=True)):
        left, bottom = at % columns, rows - 1 - at // columns
        axes.plot(
            [left, left, left + width], [bottom + height, bottom, bottom], color=GREY, linewidth=0.6, clip_on=False
        )
        axes.set_prop_cycle(color=COLOURS)
        keys = axes.plot(left + x, bottom + own.T, linewidth=1.2, clip_on=False)
        axes.text(left + 0.02, bottom + height + 0.04, short(well.name, 100 // columns + 4), fontsize=size)
    axes.set_xticks([0, width], [f"{hours[0]:.3g}", f"{hours[-1]:.3g}"], fontsize=size)
    axes.set_yticks([0, height], ["0", f"{top:.4g}"], fontsize=size)
    axes.set(xlim=(0, columns), ylim=(0, rows), xlabel=time_label(study), ylabel=label, frame_on=False)
    legend(figure, keys, list(shown), loc="outside upper right", ncols=len(shown))
    return figure


def _nameable(study: Study) -> list[Condition]:
    """If there are too many, the wells of all but the controls are shown as those of one."""
    if len(study.conditions) <= _MOST_NAMED:
        return study.conditions
    others = [well for condition in study.conditions if not condition.is_control for well in condition.wells]
    groups = Condition("controls", True, study.controls), Condition(f"{len(others)} wells", False, others)
    return [group for group in groups if group.wells]


def _thinned(values: Floats) -> Floats:
    """Along the last axis, to as many points as a plot can show."""
    return values[..., np.unique(np.linspace(0, values.shape[-1] - 1, _MOST_POINTS).round().astype(int))]


def legend(owner: Axes | Figure, lines: Sequence[Line2D], names: Sequence[str], **place: Any) -> None:
    """The names are set afterwards, since matplotlib would drop one that begins with an underscore."""
    for text, name in zip(owner.legend(lines, ["x"] * len(lines), **place).get_texts(), names, strict=True):
        text.set_text(textwrap.fill(short(name, 60), 24))


def _by_condition(
    study: Study, x: Floats, lines: Callable[[Condition], tuple[Floats, Floats]], x_label: str, label: str, steps: str
) -> Figure | None:
    """Each panel has as many conditions as there are colours, and the controls in black."""
    drawn = [(condition, *lines(condition)) for condition in _nameable(study)]
    drawn = [each for each in drawn if np.isfinite(each[1]).any()]
    if not drawn:
        return None
    controls = [each for each in drawn if each[0].is_control][: len(_CONTROL_DASHES)]
    others = drawn[len(controls) :]
    pages = [others[at : at + len(COLOURS)] for at in range(0, len(others), len(COLOURS))] or [[]]
    figure, all_axes = panels(len(pages), 2, 3.0 if len(pages) == 1 else 2.0, sharex=True, sharey=True)
    pens = [("black", dashes) for dashes in _CONTROL_DASHES[: len(controls)]] + [(colour, "-") for colour in COLOURS]
    for axes, page in zip(all_axes, pages, strict=True):
        thick = []
        for (_, middle, wells), (colour, dashes) in zip(controls + page, pens, strict=False):
            pen: dict[str, Any] = {"color": colour, "drawstyle": steps, "marker": "o" if len(x) == 1 else ""}
            if len(wells) > 1 and (colour != "black" or axes is all_axes[0]):
                axes.plot(_thinned(x), _thinned(wells).T, linewidth=0.6, alpha=0.55, **pen)
            thick += axes.plot(_thinned(x), _thinned(middle), linewidth=1.6, linestyle=dashes, zorder=3, **pen)
        names = [condition.name for condition, *_ in controls + page]
        legend(axes, thick, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, handlelength=1.5)
        if x[0] < 0:
            axes.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    top = max(np.nanmax(wells) for *_, wells in drawn)
    all_axes[0].set_ylim(min(0, *(np.nanmin(wells) for *_, wells in drawn)), 1.05 * top if top > 0 else 1)
    figure.supxlabel(x_label)
    figure.supylabel(label)
    return figure
