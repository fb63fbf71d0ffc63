"""summary.csv: viability, or the share of an assay, by condition against the hours since the treatment."""

import csv
from pathlib import Path

import numpy as np

from cellvigil.arrays import Floats
from cellvigil.results.files import replacing
from cellvigil.results.report.statistics import describe, divide, margin
from cellvigil.results.report.study import Condition, Study
from cellvigil.results.tables import as_text

FIGURES = "viability viability_sd viability_low viability_high live_fold live_fold_sd dead_fraction dead_fraction_sd"
COLUMNS = ["condition", "control", "hours", "wells", *FIGURES.split()]
SHARES = {"open_fraction": "Open", "differentiated_fraction": "Myotubes"}  # of the image, where the profile has them


def control_growth(study: Study) -> tuple[Floats, Floats, Floats]:
    """The control wells' `live_fold` at each time, as `describe` gives it."""
    return describe(np.reshape([well.live_fold() for well in study.controls], (-1, len(study.hours))))


def summarise(study: Study, condition: Condition) -> dict[str, Floats]:
    """Viability is r = m / c, the wells' mean `live_fold` over the controls'. Its error is that of (m − r c) / c."""
    count, fold, fold_sd = describe(np.array([well.live_fold() for well in condition.wells]))
    _, dead, dead_sd = describe(np.array([well.dead_fraction() for well in condition.wells]))
    controls, usual, usual_sd = control_growth(study)
    viability = divide(fold, usual)
    errors = [(count, fold_sd)] + [(controls, viability * usual_sd)] * (not condition.is_control)
    half = divide(margin(*errors), usual)
    figures = viability, divide(fold_sd, usual), np.maximum(viability - half, 0), viability + half
    summary = dict(zip(COLUMNS[2:], (study.hours, count, *figures, fold, fold_sd, dead, dead_sd), strict=True))
    for share in _shares(study):
        wells, summary[share], summary[f"{share}_sd"] = describe(np.array([w.mean(share) for w in condition.wells]))
        summary["wells"] = np.maximum(count, wells)
    return summary


def _shares(study: Study) -> list[str]:
    return [share for share in SHARES if any(share in field.curves for field in study.fields)]


def write_summary(study: Study, path: Path) -> None:
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(COLUMNS + [share + suffix for share in _shares(study) for suffix in ("", "_sd")])
        for condition in study.conditions:
            rows = np.column_stack(list(summarise(study, condition).values()))[study.hours >= 0].round(4)
            for hours, wells, *figures in rows[rows[:, 1] > 0].tolist():
                head = as_text(condition.name), str(condition.is_control).lower(), hours, int(wells)
                table.writerow((*head, *(None if figure != figure else figure for figure in figures)))
