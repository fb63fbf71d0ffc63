"""The data of the gallery: events, the deaths behind an alert, and the cases that are most worth an answer."""

import math
from itertools import islice

from cellvigil.messages import Alert
from cellvigil.results.overlay import strip_jpeg
from cellvigil.web.opened import Json, OpenRun

PAGE = 24
_MINUTES = {"mitosis": (-30, -10, 0, 10, 20, 40, 60), "death": (-60, -20, 0, 30, 60, 120, 180)}  # of a film strip
_MOST_SEARCHED, _SAME_PX = 2000, 9
_CASES = """SELECT cases.*, label, interval_s, (
    SELECT answer FROM answers
    WHERE (field, frame, kind, x, y) = (cases.field, cases.frame, cases.kind, cases.x, cases.y)
) AS answer FROM cases CROSS JOIN places USING (field)"""


def newest(run: OpenRun, kinds: list[str], field: str | None, alert_seq: int | None, before: int) -> Json:
    """A page of reported events with a `seq` below `before`."""
    fields, since_s, cases = [field] if field else [], -1e18, list[Json]()
    if alert_seq is not None:
        alert = run.message(alert_seq, Alert)
        kinds, fields, since_s, before = (
            ["death"],
            run.fields_of(alert.scope),
            alert.since_s or 0,
            min(before, alert.seq),
        )
    for kind in kinds:
        # Where fields are named, their index is the quicker. A plus keeps SQLite from using another.
        among, plus = (f"field IN ({', '.join('?' * len(fields))}) AND", "+") if fields else ("", "")
        query = f"""SELECT seq FROM cases WHERE {among} {plus}kind = ? AND reported = 1 AND time_s >= ?
            AND {plus}seq < ? ORDER BY {plus}seq DESC LIMIT ?"""
        cases += run.rows(f"{_CASES} WHERE seq IN ({query})", *fields, kind, since_s, before, PAGE + 1)
    cases.sort(key=lambda case: -case["seq"])
    return {"events": [_shown(run, case) for case in cases[:PAGE]], "has_more": len(cases) > PAGE}


def least_certain(run: OpenRun, kinds: list[str]) -> Json:
    """Unanswered cases, reported or not, whose frames are still kept.

    The kinds take turns, and one gets more of them the more of its answers have corrected the model.
    """
    turns = []
    for kind in kinds:
        cases = run.rows(f"{_CASES} WHERE kind = ? ORDER BY certainty LIMIT ?", kind, _MOST_SEARCHED)
        wrong = [case["answer"] != case["reported"] for case in cases if case["answer"] is not None]
        share = ((sum(wrong) + 0.5) / (len(wrong) + 1)) ** 2
        kept = (c for c in cases if len(run.pictures.frames(c["field"], c["frame"] - 1, c["frame"] + 1)) > 2)
        unanswered = islice((case for case in kept if case["answer"] is None and not _is_echo(run, case)), PAGE)
        turns += [((rank + 0.5) / share, case) for rank, case in enumerate(unanswered)]
    cases = [case for _, case in sorted(turns, key=lambda turn: turn[0])]
    return {"events": [_shown(run, case) for case in cases[:PAGE]], "has_more": False}


def strip(run: OpenRun, seq: int) -> bytes:
    case = run.row(f"{_CASES} WHERE seq = ?", seq)
    return strip_jpeg(
        [run.pictures.get(case["field"], frame) for frame in _strip_frames(run, case)], case["x"], case["y"]
    )


def _is_echo(run: OpenRun, case: Json) -> bool:
    """Whether a case that was not reported shows, in its strip, an event that was."""
    if case["reported"]:
        return False
    query = "SELECT x, y FROM cases WHERE field = ? AND reported = 1 AND frame BETWEEN ? AND ? AND +kind = ?"
    frames = _strip_frames(run, case)
    events = run.journal.execute(query, case["field"], frames[0], frames[-1], case["kind"])
    return any(math.hypot(x - case["x"], y - case["y"]) < _SAME_PX * run.zoom(case["field"]) for x, y in events)


def _shown(run: OpenRun, case: Json) -> Json:
    answer = None if case["answer"] is None else bool(case["answer"])
    shown = {name: value for name, value in case.items() if name not in ("certainty", "interval_s")}
    return shown | {"reported": bool(case["reported"]), "answer": answer, "strip": _strip_frames(run, case)}


def _strip_frames(run: OpenRun, case: Json) -> list[int]:
    """The kept frames that come nearest to the strip's times."""
    frame, minutes = case["frame"], _MINUTES[case["kind"]]
    wanted = [
        frame + max(round(m * 60 / (case["interval_s"] or 600)), place - minutes.index(0), key=abs)
        for place, m in enumerate(minutes)
    ]
    kept = run.pictures.frames(case["field"], wanted[0] - 32, wanted[-1] + 32) or [frame]
    return sorted({min(kept, key=lambda other: abs(other - one)) for one in wanted})
