"""The daemon's side of ZeroMQ sockets."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address
from types import SimpleNamespace

import zmq

from cellvigil.errors import CellvigilError
from cellvigil.keys import Keys
from cellvigil.settings import option_name

Socket = zmq.Socket[bytes]
_MOST_UNREAD = 16  # replies kept for a client that asks and does not read


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def check_exposure(host: str, setting: str, keys: Keys | None) -> None:
    if not (is_loopback(host) or keys):
        cause = f"{option_name(setting)} would be open to other computers on {host}, where anyone could use it"
        raise CellvigilError(f"{cause}. Make keys with `cellvigil keys DIR` and give --keys DIR, or use 127.0.0.1.")


@contextmanager
def guarded_context(keys: Keys | None) -> Iterator[zmq.Context[Socket]]:
    """CURVE alone would let in any client that knows the daemon's public key."""
    with ExitStack() as parts:
        context = zmq.Context()
        parts.callback(context.destroy)
        if keys:
            from zmq.auth.thread import ThreadAuthenticator  # asyncio is slow to load

            known, guard = keys.public("client"), ThreadAuthenticator(context)
            guard.start()
            parts.callback(guard.stop)
            guard.configure_curve_callback("*", SimpleNamespace(callback=lambda _, key: key == known))
        yield context


def bind(
    context: zmq.Context[Socket], kind: int, address: str, setting: str, keys: Keys | None, largest_request: int = 2**16
) -> Socket:
    if not address.startswith(("ipc://", "inproc://")) and "://" in address:
        check_exposure(address.partition("://")[2].rpartition(":")[0], setting, keys)
    socket = context.socket(kind)
    socket.linger, socket.maxmsgsize = 2000, largest_request
    if kind == zmq.ROUTER:
        socket.sndhwm = _MOST_UNREAD
    if keys:
        keys.arm_daemon(socket)
    try:
        socket.bind(address)
    except zmq.ZMQError as error:
        socket.close()
        remedy = (
            f"Give {option_name(setting)} a free address, as tcp://127.0.0.1:PORT, or stop the program that has it."
        )
        raise CellvigilError(f"Cannot listen on {address} ({zmq.strerror(error.errno or 0)}). {remedy}") from error
    return socket


class Service(ABC):
    """Answers the requests on a ROUTER socket, on a thread of its own. REQ and DEALER clients can both ask."""

    def __init__(self, socket: Socket) -> None:
        self._socket, self._closing = socket, threading.Event()
        self._thread = threading.Thread(target=self._serve, name=f"cellvigil-{type(self).__name__}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()
        self._socket.close()

    def _receive(self, timeout_s: float) -> tuple[list[bytes], bytes] | None:
        """The envelope that leads back to the client, and its request."""
        if not self._socket.poll(round(timeout_s * 1000)):
            return None
        *envelope, request = self._socket.recv_multipart()
        return envelope, request

    def _reply(self, envelope: list[bytes], reply: bytes) -> None:
        self._socket.send_multipart([*envelope, reply])

    @abstractmethod
    def _serve(self) -> None: ...
