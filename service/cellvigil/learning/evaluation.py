"""Scores the tables of a run against labels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from msgspec import structs

from cellvigil.errors import CellvigilError
from cellvigil.labels import Label, check_one_field
from cellvigil.learning.movies import read_rows
from cellvigil.learning.scoring import EVENT_FRAMES, Score, points, score
from cellvigil.sources.labelfiles import has_kinds, label_rows, read_labels
from cellvigil.sources.spreadsheets import read_sheet


def evaluate(folder: Path, truth: Path, radius: float | None) -> dict[str, Score]:
    """By kind. Cells count in the frames that have dots; events from the first labelled frame to the last."""
    if not (folder / "cells.csv").exists():
        raise CellvigilError(f"There is no cells.csv in {folder}. Give the --out of analyze or preview, or export it.")
    labels = _truth(truth, is_one_image=all(row["frame"] == "0" for row in read_rows(folder / "cells.csv")))
    dotted = {label.frame for label in labels if label.kind == "cell"}
    found, areas, fields = defaultdict(list), list[float](), {}
    for row in read_rows(folder / "cells.csv"):
        fields[row["field"]] = row["field"]
        if int(row["frame"]) in dotted:
            found[row["field"], "cell"].append([float(row[name]) for name in ("frame", "x", "y")])
        if len(areas) < 100_000:
            areas.append(float(row["area"]))
    if (folder / "events.csv").exists():
        for row in read_rows(folder / "events.csv"):
            found[row["field"], row["kind"]].append([float(row[name]) for name in ("frame", "x", "y")])
        fields |= {row["label"].casefold(): row["field"] for row in read_rows(folder / "frames.csv")}
    radius = radius or max(8.0, 1.2 * float(np.sqrt(np.median(areas or [0]) / np.pi)))

    groups, scores, ids = defaultdict(list), defaultdict[str, Score](Score), set(fields.values()) or {"p0"}
    if len(ids) == 1:
        check_one_field(labels)
    for label, where in labels.items():
        if len(ids) > 1 and label.field.casefold() not in fields:
            raise CellvigilError(f"{where} names none of the {len(ids)} fields of the results. Check its `field`.")
        groups[fields.get(label.field.casefold(), min(ids)), label.kind].append(label)
    for (field, kind), own in groups.items():
        true, results = points([(label.frame, label.x, label.y) for label in own]), points(found[field, kind])
        listed = [label.frame for label in own if label.answer is None]
        if kind != "cell" and listed:
            listed = list(range(min([*listed, *dotted]), max([*listed, *dotted]) + 1))
        answers, reach = np.array([label.answer is not False for label in own]), (radius, 0)
        reach = reach if kind == "cell" else (2 * radius, EVENT_FRAMES)
        scores[kind] += score(results, true, answers, *reach, np.isin(results[:, 0], listed))
    return scores


def _truth(path: Path, is_one_image: bool) -> dict[Label, str]:
    if not path.is_dir():
        return read_labels(path, None if has_kinds(path) else "cell", is_one_image)
    cells, events, tracks = (path / f"{name}.csv" for name in ("cells", "events", "tracks"))
    if not (cells.exists() or events.exists()):
        raise CellvigilError(f"{path} has no cells.csv and no events.csv. Give a label file, or a folder with those.")
    rows = list(label_rows(cells, "cell")) if cells.exists() else []
    labels = {label: where for label, where, _ in rows}
    if events.exists():
        return labels | {label: where for label, where, _ in label_rows(events, None)}
    return labels | (dict.fromkeys(_divisions(rows, tracks), str(tracks)) if tracks.exists() else {})


def _divisions(dots: Iterable[tuple[Label, str, str]], tracks: Path) -> Iterator[Label]:
    """Where the daughters of one mother begin."""
    firsts: dict[tuple[str, str], Label] = {}
    for label, _, track in sorted(dots, key=lambda dot: -dot[0].frame):
        firsts[label.field, track] = label
    daughters, columns = defaultdict(list), {"track", "parent"}
    for _, row in read_sheet(tracks, "table", {"field", *columns}, columns.issubset, "track and parent", 100).rows:
        if (row["field"], row["parent"]) in firsts and (first := firsts.get((row["field"], row["track"]))):
            daughters[row["field"], row["parent"]].append(first)
    for sisters in (sisters for sisters in daughters.values() if len(sisters) > 1):
        x, y = np.mean([(sister.x, sister.y) for sister in sisters], axis=0).tolist()
        yield structs.replace(min(sisters, key=lambda sister: sister.frame), x=x, y=y, kind="mitosis")
