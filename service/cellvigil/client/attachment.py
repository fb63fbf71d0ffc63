"""`attach`: the one line that sends a pymmcore-plus acquisition to `cellvigil serve`."""

import atexit
import logging
import threading
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from msgspec import structs

from cellvigil.client.sender import Sender
from cellvigil.client.subscriber import Subscriber
from cellvigil.errors import CellvigilError
from cellvigil.keys import Keys
from cellvigil.messages import Message
from cellvigil.settings import LARGEST_RUN_FILE, PORTS
from cellvigil.sources.closed_loop import ClosedLoop, check_core
from cellvigil.sources.engine import EngineListener
from cellvigil.sources.parcels import Parcel
from cellvigil.sources.reactions import Reactions, read_reactions

if TYPE_CHECKING:
    from pymmcore_plus import CMMCorePlus

log = logging.getLogger(__name__)
Callback = TypeVar("Callback", bound=Callable[[Message], object])


def attach(
    core: "CMMCorePlus",
    address: str = PORTS["intake"],
    *,
    keys: str | PathLike[str] | None = None,
    spool_gb: float = 20.0,
    run_config: str | PathLike[str] | None = None,
    closed_loop: str | PathLike[str] | None = None,
    extra: str | PathLike[str] = "cellvigil-extra",
) -> "Attachment":
    """Send every acquisition of `core` to the daemon at `address`, each as a run of its own.

    The acquisition never waits for the daemon. If none answers, a warning is logged and frames are kept until one
    does, in up to `spool_gb` of temporary files. `keys` is the folder from `cellvigil keys`, if the daemon uses one.
    `run_config` is a settings file for these runs. `closed_loop` is a file of reactions, whose images are saved in
    `extra`. Raises `CellvigilError` if either will not do.
    """
    config = _read_run_config(Path(run_config)) if run_config else b""
    if reactions := read_reactions(Path(closed_loop)) if closed_loop else None:
        check_core(core, reactions)
    return Attachment(core, address, keys, spool_gb, config, reactions, Path(extra).resolve())


def _read_run_config(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise CellvigilError(f"Cannot read {path} ({error.strerror}). Check run_config.") from error
    if len(content) > LARGEST_RUN_FILE:
        raise CellvigilError(f"{path} has more than {LARGEST_RUN_FILE} bytes. Give run_config a file of settings.")
    return content


class Attachment:
    def __init__(
        self,
        core: "CMMCorePlus",
        address: str,
        keys: str | PathLike[str] | None,
        spool_gb: float,
        config: bytes,
        reactions: Reactions | None,
        extra: Path,
    ) -> None:
        self.runs: list[str] = []  # the ids of the acquisitions so far
        self._address, self._keys, self._config = address, keys, config
        self._sender = Sender(address, Keys.at(keys), spool_gb * 1e9)
        self._callbacks: list[tuple[Callable[[Message], object], tuple[str, ...]]] = []
        self._subscriber: Subscriber | None = None
        self._is_in_callback = False
        self._delivering, self._closed = threading.RLock(), threading.Event()
        self._listener = self._steer(core, reactions, extra) if reactions else EngineListener(core, self._send)
        threading.Thread(target=self._keep_delivering, name="cellvigil-events", daemon=True).start()
        # This also holds the attachment, and with it the listener, for a caller who drops the handle.
        atexit.register(self.close)

    @property
    def connected(self) -> bool:
        """Whether a daemon answered the last request."""
        return self._sender.connected

    def on_event(self, callback: Callback, prefixes: Iterable[str] | str = ("event/", "alert/")) -> Callback:
        """Call `callback` with each message of these runs whose topic has one of the prefixes. Works as a decorator.

        Callbacks run one at a time and in order, never on the acquisition's thread. What they raise is logged.
        """
        with self._delivering:
            self._callbacks.append((callback, (prefixes,) if isinstance(prefixes, str) else tuple(prefixes)))
        return callback

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until the frames so far are committed and their callbacks have run; False if they are not.

        Without a `timeout` in seconds, it waits for as long as a daemon answers.
        """
        settled = not self._closed.is_set() and self._listener.drain(timeout) and self._sender.wait(timeout)
        self._deliver()
        return settled

    def close(self, timeout: float | None = None) -> None:
        """Flush, and detach from the core. The end of the program does this too."""
        if self._closed.is_set():
            return
        atexit.unregister(self.close)
        if not self.flush(timeout):
            log.warning("cellvigil: up to %d frames were not analysed by the daemon.", self._sender.unsettled)
        self._closed.set()
        self._listener.close()
        self._sender.close()
        with self._delivering:
            if self._subscriber:
                self._subscriber.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _steer(self, core: "CMMCorePlus", reactions: Reactions, extra: Path) -> ClosedLoop:
        """The daemon knows the rules. If it is not there yet, they are checked with each message."""

        def check() -> None:
            if not self._sender.rules:
                raise CellvigilError("The daemon is too old for the closed loop. Update it.")
            reactions.check_triggers(self._sender.rules)

        def hear(message: Message) -> None:
            check()
            loop.hear(message)

        if self.connected:
            try:
                check()
            except CellvigilError:
                self._sender.close()
                raise
        loop = ClosedLoop(core, self._send, None, reactions, lambda run: extra / run)
        self.on_event(hear, ("candidate/", "event/", "alert/"))
        return loop

    def _send(self, parcel: Parcel) -> None:
        if parcel.run not in self.runs:
            self.runs.append(parcel.run)
        self._sender.send(structs.replace(parcel, config=self._config))

    def _keep_delivering(self) -> None:
        while not self._closed.wait(0.02):
            self._deliver()

    def _deliver(self) -> None:
        with self._delivering:
            # A callback may itself call flush or close.
            if self._is_in_callback or self._closed.is_set() or not (self._callbacks and self.runs and self.connected):
                return
            if self._subscriber is None:
                # The daemon may listen on all interfaces; it is reached where its intake is.
                port = self._sender.replay_address.rpartition(":")[2]
                is_tcp = self._address.startswith("tcp://") and port.isdigit()
                address = f"{self._address.rpartition(':')[0]}:{port}" if is_tcp else self._sender.replay_address
                self._subscriber = Subscriber(address, cursors={self.runs[0]: 0}, keys=self._keys)
            for message in self._subscriber.poll(0):
                self._call_back(message)
                if self._closed.is_set():
                    return

    def _call_back(self, message: Message) -> None:
        self._is_in_callback = True
        for callback, prefixes in self._callbacks:
            if message.run in self.runs and message.topic.startswith(prefixes):
                try:
                    callback(message)
                except Exception:
                    log.exception("cellvigil: a callback of on_event failed")
        self._is_in_callback = False
