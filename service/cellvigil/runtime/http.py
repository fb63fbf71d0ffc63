"""The daemon's HTTP server. With keys, every request needs their token."""

import hmac
import json
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from socketserver import ThreadingMixIn
from typing import Any
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response

from cellvigil.errors import CellvigilError
from cellvigil.keys import Keys
from cellvigil.runtime.sockets import check_exposure, is_loopback


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads, request_queue_size = True, 128
    allow_reuse_address = os.name != "nt"  # on Windows it would let a second daemon take a port that is in use


class _QuietHandler(WSGIRequestHandler):
    timeout = 30

    def log_message(self, *_: Any) -> None:
        """A scrape every few seconds is not news."""


class HttpServer:
    def __init__(self, address: str, keys: Keys | None, application: WSGIApplication) -> None:
        self._token, self._application = keys and keys.token, application
        host, _, port = address.removeprefix("http://").rstrip("/").rpartition(":")
        check_exposure(host or "127.0.0.1", "http", keys)
        try:
            self._server = make_server(host or "127.0.0.1", int(port), self._respond, _Server, _QuietHandler)
        except (OSError, ValueError, OverflowError) as error:
            raise CellvigilError(f"Cannot listen on {address} ({error}). Give --http a free HOST:PORT.") from error
        threading.Thread(target=self._server.serve_forever, args=(0.1,), name="cellvigil-http", daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _respond(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        """Programs send the token as a bearer's. A browser asks for it as a password.

        Without one, the name that was asked for counts: a web page elsewhere can reach loopback under its own.
        """
        request, token, host = Request(environ), "", ""
        with suppress(ValueError):
            host = urlsplit(f"//{request.host}").hostname or ""
            if given := request.authorization:
                token = given.token or given.password or ""
        if not (self._token or is_loopback(host)):
            refusal = json.dumps({"error": "Ask for 127.0.0.1 or localhost, or give cellvigil --keys."})
            return Response(refusal, 403, mimetype="application/json")(environ, start)
        if self._token and not hmac.compare_digest(token.encode(), self._token.encode()):
            challenge = {"WWW-Authenticate": 'Basic realm="cellvigil"'}
            return Response("Give the token from the folder of keys.\n", 401, challenge)(environ, start)
        return self._application(environ, start)
