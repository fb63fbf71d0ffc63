"""The data of the pages about a whole run: the plate, the alerts and the health."""

import shutil
import time
from collections import defaultdict
from statistics import median

from msgspec import structs
from natsort import natsorted

from cellvigil.messages import FrameReport, decode
from cellvigil.web.opened import Json, OpenRun

_TREND_POINTS, _LATEST = 20, 200


def plate(run: OpenRun) -> Json:
    firing, trends = defaultdict(list), defaultdict(list)
    for rule, scope in (name.split("/") for name in run.summary.firing):
        for field in run.fields_of(scope):
            firing[field].append(rule)
    frames = sorted({round(run.summary.frame * n / _TREND_POINTS) for n in range(_TREND_POINTS)})
    query = """SELECT field, coalesce(live, dead) FROM counts
        WHERE field IN (SELECT field FROM places) AND frame IN (SELECT value FROM json_each(?))
        AND status = 'analysed'"""
    for field, count in run.journal.execute(query, str(frames)):
        trends[field].append(count)
    fields = []
    for place in natsorted(run.rows("SELECT field, label, frame FROM places"), key=lambda place: place["field"]):
        field, where = place["field"], run.watch.plate.place(place["field"], place["label"])
        query = "SELECT live, dead, seq FROM counts WHERE field = ? AND status = 'analysed' ORDER BY frame DESC LIMIT 1"
        live, dead, seq = run.journal.execute(query, field).fetchone() or (None, None, None)
        trend = [count for count in (*trends[field], dead if live is None else live) if count is not None]
        counts = {"live": live, "dead": dead, "trend": trend, "firing": sorted(set(firing[field]))}
        counts["unfamiliar"] = bool(seq and run.message(seq, FrameReport).is_unfamiliar)
        fields.append(place | structs.asdict(where) | counts | {"picture": run.pictures.newest(field)})
    return {"fields": fields}


def alerts(run: OpenRun) -> Json:
    """The newest first."""
    listed, seen = [], set()
    for alert in reversed(run.alerts()):
        name = alert.rule, alert.scope
        listed.append(structs.asdict(alert) | {"is_firing": alert.state == "firing" and name not in seen})
        seen.add(name)
    return {"alerts": listed}


def health(run: OpenRun) -> Json:
    latest = run.rows("SELECT seq, latency_s FROM counts INDEXED BY counts_by_seq ORDER BY seq DESC LIMIT ?", _LATEST)
    latencies = [row["latency_s"] for row in latest if row["latency_s"] is not None]
    query = "SELECT seq FROM counts INDEXED BY counts_unanalysed WHERE status != 'analysed' ORDER BY seq DESC LIMIT ?"
    return {
        "state": run.summary.state,
        "frames": run.summary.frames,
        "latency_s": {"median": median(latencies), "longest": max(latencies)} if latencies else None,
        "last_frame_age_s": time.time() - run.message(latest[0]["seq"], FrameReport).published_at if latest else None,
        "free_bytes": shutil.disk_usage(run.folder).free,
        "picture_bytes": run.pictures.nbytes,
        "unanalysed": [decode(run.journal.body(row["seq"])) for row in run.rows(query, _LATEST)],
    }
