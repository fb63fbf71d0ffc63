"""The report's figures, in order. To add one, write a function under `@shows`: its docstring is the caption."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from matplotlib.figure import Figure

from cellvigil.results.report.plots import curves, dots, plate, survival_curves, time_label
from cellvigil.results.report.statistics import divide
from cellvigil.results.report.study import Study, Well, pooled
from cellvigil.results.report.summary import control_growth
from cellvigil.results.report.trees import trees
from cellvigil.results.report.wounds import migration_panels

Draw = Callable[[Study], Figure | None]  # None leaves the figure out


@dataclass(frozen=True)
class Topic:
    name: str  # of its files
    title: str
    caption: str
    draw: Draw


TOPICS: list[Topic] = []


def shows(title: str) -> Callable[[Draw], Draw]:
    def enter(draw: Draw) -> Draw:
        TOPICS.append(Topic(draw.__name__.replace("_", "-"), title, inspect.getdoc(draw) or "", draw))
        return draw

    return enter


@shows("Wound closure")
def wound(study: Study) -> Figure | None:
    """The share of the image that is open."""
    return curves(study, "% open", lambda well: 100 * well.mean("open_fraction"))


@shows("Migration into the wound")
def migration(study: Study) -> Figure | None:
    """The density of each condition's first field; then, for all its fields, speed by distance from the front, the
    directions of the steps, and their direction against the slope of the density (cells per mm² per 100 µm). Where the
    last falls to the right, cells move from crowded places to empty ones."""
    return migration_panels(study)


@shows("Differentiation")
def differentiation(study: Study) -> Figure | None:
    """The share of the image that myotubes cover."""
    return curves(study, "% myotubes", lambda well: 100 * well.mean("differentiated_fraction"))


@shows("Viability")
def viability(study: Study) -> Figure | None:
    """Live cells as a multiple of their number at hour 0, relative to the mean of the control wells. A cell that
    detaches is lost, whether or not it was seen to die. Slower growth lowers this too."""
    usual = control_growth(study)[1]
    return curves(study, "% of controls", lambda well: 100 * divide(well.live_fold(), usual))


@shows("Growth")
def growth(study: Study) -> Figure | None:
    """Live cells as a multiple of their number at hour 0."""
    return curves(study, "Live cells, fold", Well.live_fold)


@shows("Deaths")
def deaths(study: Study) -> Figure | None:
    """Deaths seen since the first frame. A corpse that floats away still counts."""
    return curves(study, "Deaths per field", lambda well: well.mean("deaths"))


@shows("Growth and deaths by well")
def wells(study: Study) -> Figure | None:
    """Live cells, and deaths since the first frame, as the mean of each well's fields. All panels have one scale."""
    return plate(study, {"live": "live", "deaths so far": "deaths"}, "Cells per field")


@shows("Survival")
def survival(study: Study) -> Figure | None:
    """Kaplan-Meier estimate of the chance of not having died. Cells that divide, leave the image or are lost are
    censored, and daughters enter at birth."""
    if not any("deaths" in field.curves for field in study.fields):
        return None
    return survival_curves(study, time_label(study), "% not dead", lambda well: well.survival(b"dead"))


@shows("Survival, with lost cells as dead")
def survival_with_lost(study: Study) -> Figure | None:
    """As above, but a cell that vanishes away from the image's edge counts as dead. That takes in those that detach,
    and also the tracker's mistakes, so compare with the controls."""
    label = "% neither dead nor lost"
    return survival_curves(study, time_label(study), label, lambda well: well.survival(b"dead", b"lost"))


@shows("Doubling")
def doubling(study: Study) -> Figure | None:
    """From an exponential fit to the live cells, from hour 0 until 80% confluence. Below zero, their number falls."""
    return dots(study, "Doublings per day", Well.doublings_per_day)


@shows("Cell cycle")
def cell_cycle(study: Study) -> Figure | None:
    """Kaplan-Meier estimate of the time from birth to division. Cells that die, leave, are lost or outlast the run
    are censored, so that a short run does not make the cycle look short."""
    return survival_curves(study, "Hours since birth", "% not yet divided", Well.cycles)


@shows("Mitotic index")
def mitotic_index(study: Study) -> Figure | None:
    """The share of live cells that are rounded. It includes cells in arrest, and those that round up before dying."""
    return curves(study, "% of live cells", lambda well: 100 * pooled(well.each("rounded"), well.each("live")))


@shows("Apoptotic index")
def apoptotic_index(study: Study) -> Figure | None:
    """The share of the cells in view that are dead, by whatever cause. It falls when corpses float away."""
    return curves(study, "% of cells", lambda w: 100 * pooled(w.each("dead"), w.each("dead") + w.each("live")))


@shows("Duration of mitosis")
def mitosis_duration(study: Study) -> Figure | None:
    """The mean time from rounding up to the daughters' first frame, over divisions after hour 0. Cells that never
    divide are not in it: arrest shows in the mitotic index."""
    return dots(study, "Minutes", Well.mitosis_min)


@shows("Migration speed")
def speed(study: Study) -> Figure | None:
    """The mean speed of spread cells after hour 0, less the movement that a field's cells share. It depends on the
    interval, so compare only runs that have the same."""
    return dots(study, "µm per hour" if study.in_um else "Pixels per hour", lambda well: well.speed(study.in_um))


@shows("Lineage trees")
def lineages(study: Study) -> Figure | None:
    """The largest families of each condition, twelve at most. They are not typical ones."""
    return trees(study)
