"""One page for the daemons of a facility. It asks each for its `/healthz`, so their tokens never reach a browser."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from flask import Flask
from msgspec import Meta, Struct, structs

from cellvigil.errors import CellvigilError
from cellvigil.keys import Keys
from cellvigil.protocol import Summary
from cellvigil.settings import parse_value, read_toml
from cellvigil.web.app import guarded_app, json_response
from cellvigil.web.opened import Json

_PATIENCE_S, _LARGEST_REPLY = 3.0, 2**25


class Member(Struct, frozen=True, forbid_unknown_fields=True):
    url: Annotated[str, Meta(pattern=r"\Ahttps?://[\w.:\[\]-]+(/[\w./-]*)?\Z")]  # without a password: it is shown
    keys: Path | None = None  # a folder with the daemon's `token`


def read_fleet(path: Path) -> dict[str, Member]:
    example = "a table for each microscope, such as [Ti2] with url = 'http://HOST:8750' and keys = 'FOLDER'"
    try:
        fleet = msgspec.convert(read_toml(path, "fleet"), dict[str, Member], dec_hook=parse_value)
    except msgspec.ValidationError as error:
        raise CellvigilError(f"{path} is no list of daemons ({error}). Write {example}.") from error
    if not fleet:
        raise CellvigilError(f"{path} names no daemon. Write {example}.")
    return {name: structs.replace(one, keys=one.keys and path.parent / one.keys) for name, one in fleet.items()}


def fleet_page(fleet: Mapping[str, Member]) -> Flask:
    tokens = [member.keys and Keys(member.keys).token for member in fleet.values()]

    def survey() -> list[Json]:
        with ThreadPoolExecutor(len(fleet)) as pool:
            states = pool.map(_state, (member.url for member in fleet.values()), tokens)
        return [{"name": name, "url": fleet[name].url} | state for name, state in zip(fleet, states, strict=True)]

    app = guarded_app("fleet.html")
    app.add_url_rule("/api/fleet", "fleet", lambda: json_response({"daemons": survey()}))
    return app


def _state(url: str, token: str | None) -> Json:
    """http.client follows no redirect and uses no proxy, either of which would hand the token to another host."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        parts = urlsplit(url)
        connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        with closing(connect(parts.netloc, timeout=_PATIENCE_S)) as connection:
            connection.request("GET", f"{parts.path.rstrip('/')}/healthz", headers=headers)
            reply = connection.getresponse()
            if reply.status in (401, 403):
                return {"trouble": "refuses the token" if reply.status == 401 else "needs --keys"}
            if reply.status >= 500:  # from a proxy before it
                return {"trouble": "does not answer"}
            summary = msgspec.json.decode(reply.read(_LARGEST_REPLY), type=Summary)
    except (OSError, HTTPException):
        return {"trouble": "does not answer"}
    except (msgspec.DecodeError, ValueError):
        return {"trouble": "is no cellvigil daemon"}
    return {"trouble": None} | structs.asdict(structs.replace(summary, runs=summary.runs[-1:]))
