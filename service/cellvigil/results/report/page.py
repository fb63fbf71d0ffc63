"""Writes the report: one page that needs no other file, each figure on its own, and summary.csv."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import jinja2
import matplotlib.style
import numpy as np

from cellvigil.arrays import Floats
from cellvigil.messages import Alert, Mark
from cellvigil.protocol import RunSummary
from cellvigil.results.files import replacing
from cellvigil.results.report.figures import TOPICS, Topic
from cellvigil.results.report.plots import STYLE
from cellvigil.results.report.statistics import describe
from cellvigil.results.report.study import Condition, Study, Well
from cellvigil.results.report.summary import SHARES, summarise, write_summary

_MOST_ROWS, _MOST_SPANS, _DPI = 500, 12, 200


def write_report(
    folder: Path,
    study: Study,
    run: RunSummary,
    alerts: Sequence[Alert],
    jpegs: Mapping[Alert, bytes],
    marks: Sequence[Mark],
    facts: Mapping[str, object],
) -> Path:
    write_summary(study, folder / "summary.csv")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("page.html").stream(
        run=run,
        study=study,
        overview=[(condition, _overview(study, condition)) for condition in study.conditions],
        figures=list(_draw(study, folder / "figures")),
        alerts=alerts,
        pictures={alert: _embedded(jpeg, "jpeg") for alert, jpeg in jpegs.items()},
        marks=marks,
        unanalysed=[
            (field.label, *cause, len(frames), _spans(frames))
            for field in study.fields
            for cause, frames in field.unanalysed.items()
        ],
        facts=facts,
        most_rows=_MOST_ROWS,
    )
    with replacing(folder / "report.html") as scratch:
        page.dump(str(scratch), "utf-8")
    return folder / "report.html"


def _draw(study: Study, folder: Path) -> Iterator[tuple[Topic, str]]:
    folder.mkdir(exist_ok=True)
    for topic in TOPICS:
        svg, png = (folder / f"{topic.name}.{suffix}" for suffix in ("svg", "png"))
        with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # an SVG is shown in the reader's fonts
            if figure := topic.draw(study):
                figure.savefig(png, dpi=min(_DPI, 10_000 / figure.get_figheight()))
                figure.set_layout_engine("none")  # laying it out again would take as long as drawing it
                figure.savefig(svg, metadata={"Date": None})
        if figure:
            yield topic, _embedded(svg.read_bytes(), "svg+xml")
        else:  # one of an earlier report would mislead
            svg.unlink(missing_ok=True)
            png.unlink(missing_ok=True)


def _overview(study: Study, condition: Condition) -> dict[str, str]:
    def over_wells(of: Callable[[Well], float]) -> str:
        values = np.array([of(well) for well in condition.wells])
        return "not reached" if np.isinf(values).any() else _mean_text(*describe(values)[1:])

    def percent(name: str) -> str:
        return _mean_text(100 * end[name], 100 * end[f"{name}_sd"])

    end = {name: values[-1] for name, values in summarise(study, condition).items()}
    rate = describe(np.array([well.doublings_per_day() for well in condition.wells]))[1]
    return {
        **{f"{name}, %": percent(share) for share, name in SHARES.items() if share in end},
        "Viability, % of controls": percent("viability"),
        "Live cells, fold": _mean_text(end["live_fold"], end["live_fold_sd"]),
        "Died, %": percent("dead_fraction"),
        "Doubling time, h": "no growth" if rate <= 0 else _mean_text(24 / rate, np.nan),
        "Median cycle, h": over_wells(Well.cycle_h),
        "Mitosis, min": over_wells(Well.mitosis_min),
        f"Speed, {'µm' if study.in_um else 'px'}/h": over_wells(lambda well: well.speed(study.in_um)),
    }


def _mean_text(mean: Floats | float, deviation: Floats | float) -> str:
    digits = 0 if mean >= 100 else 1 if mean >= 3 else 2
    return " ± ".join(f"{value:.{digits}f}" for value in (mean, deviation) if not np.isnan(value))


def _spans(frames: Sequence[int]) -> str:
    runs = [[frame for _, frame in run] for _, run in groupby(enumerate(frames), lambda pair: pair[1] - pair[0])]
    spans = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(spans[:_MOST_SPANS]) + ", …" * (len(spans) > _MOST_SPANS)


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"
