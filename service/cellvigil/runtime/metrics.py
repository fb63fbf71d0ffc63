"""Prometheus metrics."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import metadata
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import msgspec
from prometheus_client import CollectorRegistry, Counter, Histogram, make_wsgi_app
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from cellvigil.messages import Alert, Death, FrameReport, Message, Mitosis
from cellvigil.protocol import Summary
from cellvigil.runtime.run import RULES

_BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1200)  # seconds
_VERSION = metadata.version("cellvigil")


class Metrics(Collector):
    """Counters run from the daemon's start. Gauges are read off `summarise` at each scrape."""

    def __init__(self, summarise: Callable[[], Summary]) -> None:
        self.registry, self.summarise = CollectorRegistry(), summarise
        shared: dict[str, Any] = {"namespace": "cellvigil", "registry": self.registry}
        self.stages = Histogram(
            "stage_seconds", "Time per frame; total is arrival to publication", ["stage"], buckets=_BUCKETS, **shared
        )
        self._frames = Counter("frames", "Frames accounted for", ["status"], **shared)
        self._events = Counter("events", "Divisions and deaths", ["kind"], **shared)
        self._alerts = Counter("alerts", "Alerts raised", ["rule"], **shared)
        # A series that first appears with a 1 would hide that first rise from increase().
        for counter, labels in (
            (self._frames, ("analysed", "rejected", "skipped")),
            (self._events, ("mitosis", "death")),
            (self._alerts, RULES),
        ):
            for label in labels:
                counter.labels(label)
        self.registry.register(self)

    def observe(self, seconds: Mapping[str, float]) -> None:
        for stage, spent in seconds.items():
            self.stages.labels(stage).observe(spent)

    def count(self, message: Message) -> None:
        match message:
            case FrameReport():
                self._frames.labels(message.status).inc()
            case Mitosis() | Death():
                self._events.labels(message.kind).inc()
            case Alert(state="firing"):
                self._alerts.labels(message.rule).inc()

    def collect(self) -> Iterator[Metric]:
        summary = self.summarise()
        yield InfoMetricFamily("cellvigil", "This daemon", {"instrument": summary.instrument, "version": _VERSION})
        is_active = any(run.is_going_on for run in summary.runs[-1:])
        yield GaugeMetricFamily("cellvigil_run_active", "Whether the newest run is going on", is_active)
        yield GaugeMetricFamily("cellvigil_workers", "Frames that can be analysed at once", summary.workers)
        yield GaugeMetricFamily("cellvigil_queue_depth", "Frames waiting or being analysed", summary.waiting)
        if summary.last_frame_age_s is not None:
            yield GaugeMetricFamily(
                "cellvigil_last_frame_age_seconds", "Since a frame arrived", summary.last_frame_age_s
            )
        if summary.free_bytes is not None:
            yield GaugeMetricFamily("cellvigil_disk_free_bytes", "Where the results go", summary.free_bytes)
        live = GaugeMetricFamily("cellvigil_live_cells", "In the newest run", labels=["field"])
        firing = GaugeMetricFamily("cellvigil_alert_firing", "In the newest run", labels=["rule", "scope"])
        for run in summary.runs[-1:]:
            for field, cells in run.live.items():
                if cells is not None:
                    live.add_metric([field], cells)
            for alert in run.firing:
                firing.add_metric(alert.split("/"), 1)
        yield from (live, firing)

    def before(self, pages: WSGIApplication | None) -> WSGIApplication:
        """Answers /metrics and /healthz, and leaves the rest to `pages`."""
        metrics: WSGIApplication = make_wsgi_app(self.registry)

        def respond(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
            if environ["PATH_INFO"] == "/healthz":
                start("200 OK", [("Content-Type", "application/json")])
                return [msgspec.json.encode(self.summarise())]
            return (metrics if environ["PATH_INFO"] == "/metrics" or not pages else pages)(environ, start)

        return respond
