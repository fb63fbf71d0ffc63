"""The daemon's side of ZeroMQ sockets."""

import threading
from abc import ABC, abstractmethod

import zmq

from cellvigil.errors import CellvigilError
from cellvigil.settings import option_name

Socket = zmq.Socket[bytes]


def bind(context: zmq.Context[Socket], kind: int, address: str, setting: str, largest_request: int = 2**16) -> Socket:
    socket = context.socket(kind)
    socket.linger, socket.maxmsgsize = 2000, largest_request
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
