"""The routes that docs/dashboard.md lists, and their protection from other web pages."""

import logging
import mimetypes
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
from flask import Flask, Response, abort, request, send_from_directory
from werkzeug.exceptions import HTTPException

from cellvigil.codec import unpack
from cellvigil.errors import CellvigilError
from cellvigil.frames import Picture
from cellvigil.labels import Label
from cellvigil.protocol import RunSummary
from cellvigil.results.overlay import thumbnail_jpeg
from cellvigil.runtime import catalogue
from cellvigil.runtime.journal import Journal, runs_in
from cellvigil.web import events, field, overview, teaching
from cellvigil.web.charts import CHARTS, chart_svg
from cellvigil.web.opened import Json, OpenRun, open_run

log = logging.getLogger(__name__)
_WHOLE = "int(max=4611686018427387904)"  # SQLite's integers end
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
mimetypes.add_type("text/javascript", ".js")  # Windows' registry often says text/plain, which browsers refuse to run


class _Runs:
    """Requests name a run by its id. Paths come only from listing the folder."""

    def __init__(self, out: Path) -> None:
        self._out, self._folders = out, dict[str, Path]()

    def listed(self) -> list[Json]:
        """The newest first."""
        runs = []
        for folder in runs_in(self._out):
            try:
                with closing(Journal(folder)) as journal:
                    if saved := journal.record("summary"):
                        summary = unpack(saved, RunSummary)
                        if self._folders.get(summary.run) != folder:
                            catalogue.catch_up(journal)
                        self._folders[summary.run] = folder
                        about = {"name": folder.resolve().name, "seq": journal.last_seq()}
                        runs.append(about | msgspec.structs.asdict(summary))
            except (CellvigilError, sqlite3.Error) as error:  # being made, moved away or damaged
                log.debug("%s", error)
        return sorted(runs, key=lambda run: run["run"], reverse=True)

    def folder(self, run_id: str) -> Path:
        if run_id not in self._folders:
            self.listed()
        return self._folders.get(run_id) or abort(404, "There is no such run.")


def guarded_app(page: str) -> Flask:
    """One that serves the static file `page` at its root."""
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = 2**16
    app.before_request(_refuse_other_pages)
    app.after_request(_with_headers)
    app.register_error_handler(HTTPException, lambda error: json_response({"error": error.description}, error.code))
    for kind in (CellvigilError, msgspec.DecodeError, UnicodeDecodeError):
        app.register_error_handler(kind, lambda error: json_response({"error": str(error)}, 400))
    app.add_url_rule("/", "page", lambda: app.send_static_file(page))
    return app


def dashboard(out: Path) -> Flask:
    """Of the run in `out`, or of all that have a folder there."""
    app, runs, trainer = guarded_app("index.html"), _Runs(out.resolve()), teaching.Trainer()
    app.add_url_rule("/api/runs", "runs", lambda: json_response({"runs": runs.listed()}))

    def route(path: str, handler: Callable[..., Any], method: str = "GET") -> None:
        def respond(run_id: str, **parts: object) -> Response:
            with open_run(runs.folder(run_id)) as run:
                answer = handler(run, *parts.values())
                return answer if isinstance(answer, Response) else json_response(answer or trainer.state(run))

        app.add_url_rule(f"/api/runs/<run_id>/{path}", f"{method} {path}", respond, methods=[method])

    route("plate", overview.plate)
    route("health", overview.health)
    route("alerts", overview.alerts)
    route("alerts/<name>", lambda run, name: send_from_directory(run.folder / "alerts", name))
    route("fields/<field>", field.curves)
    route(f"fields/<field>/<any({', '.join(CHARTS)}):name>.svg", _chart)
    route(f"fields/<field>/frames/<{_WHOLE}:frame>", field.frame)
    route(f"fields/<field>/frames/<{_WHOLE}:frame>.jpg", _image)
    route(f"fields/<field>/lineage/<{_WHOLE}:track>", field.lineage)
    route("events", lambda run: events.newest(run, _kinds(), request.args.get("field"), _number("alert"), _before()))
    route("questions", lambda run: events.least_certain(run, _kinds()))
    route(f"events/<{_WHOLE}:seq>.jpg", lambda run, seq: Response(events.strip(run, seq), mimetype="image/jpeg"))
    route("labels.csv", lambda run: Response(teaching.answers_csv(run), mimetype="text/csv"))
    route("labels", lambda run: teaching.take_answer(run, msgspec.json.decode(request.data, type=Label)), "POST")
    route("training", trainer.state)
    route("training", trainer.start, "POST")
    route("training/undo", trainer.undo, "POST")
    return app


def _refuse_other_pages() -> None:
    """A page elsewhere can have the browser send a form here."""
    if request.method == "POST":
        if request.origin is not None and request.origin.partition("://")[2] != request.host:
            abort(403, "This request comes from another web page.")
        if not request.is_json:
            abort(415, "Send JSON, with Content-Type: application/json.")


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def json_response(content: object, status: int | None = 200) -> Response:
    return Response(msgspec.json.encode(content), status, mimetype="application/json")


def _number(name: str) -> int | None:
    text = request.args.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 18):
        abort(400, f"{name} must be a whole number.")
    return None if text is None else int(text)


def _before() -> int:
    return _number("before") or 2**62


def _kinds() -> list[str]:
    kinds = ["mitosis", "death"]
    if (kind := request.args.get("kind")) and kind not in kinds:
        abort(400, "kind must be mitosis or death.")
    return [kind] if kind else kinds


def _chart(run: OpenRun, name_of_field: str, name: str) -> Response:
    width_px = min(max(_number("width") or 600, 200), 4000)
    return Response(chart_svg(field.series(run, name_of_field), name, width_px), mimetype="image/svg+xml")


def _image(run: OpenRun, name_of_field: str, frame: int) -> Response:
    picture: Picture = run.pictures.get(name_of_field, frame) or abort(404, "No picture of this frame is kept.")
    return Response(thumbnail_jpeg(picture) if "thumbnail" in request.args else picture.jpeg, mimetype="image/jpeg")
