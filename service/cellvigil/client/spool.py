"""The parcels that a daemon has yet to commit: a few in memory, and the rest on disk."""

import shutil
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from msgspec import structs

from cellvigil.codec import pack
from cellvigil.sources.parcels import Parcel

MEMORY_BYTES = 2**27
_SEGMENT_BYTES = 2**28
_LEFT_FREE_BYTES = 5 * 10**9  # the disk may be the one that the acquisition saves to


@dataclass(frozen=True)
class _Kept:
    size: int
    since: float  # monotonic
    place: bytes | tuple[IO[bytes], int]  # the packed parcel, or its file and offset


class Spool:
    """First in, first out. Its files have no names, so that not even a crash leaves them behind."""

    def __init__(self, most_bytes: float) -> None:
        self._most_bytes, self._lock = most_bytes, threading.Lock()
        self._kept: deque[_Kept] = deque()
        self._segments: deque[IO[bytes]] = deque()
        self._in_memory = self._on_disk = 0

    def __len__(self) -> int:
        return len(self._kept)

    def append(self, parcel: Parcel) -> bool:
        """False if there is no room for its pixels. It then stays as the report of a skipped frame."""
        packed = pack(parcel)
        with self._lock:
            if parcel.frame is None or self._in_memory + len(packed) <= MEMORY_BYTES or not self._kept:
                self._keep_in_memory(packed)
                return True
            with suppress(OSError):
                if self._keep_on_disk(packed):
                    return True
            missing = ("skipped", "the acquisition's spool was full: the daemon was absent or too slow")
            frame = structs.replace(parcel.frame, channels={}, missing=missing)
            self._keep_in_memory(pack(structs.replace(parcel, frame=frame)))
            return False

    def read(self, index: int) -> tuple[bytes, float]:
        """A packed parcel, and the seconds for which it has waited."""
        with self._lock:
            kept = self._kept[index]
            if isinstance(kept.place, bytes):
                return kept.place, time.monotonic() - kept.since
            file, offset = kept.place
            file.seek(offset)
            return file.read(kept.size), time.monotonic() - kept.since

    def drop(self, count: int) -> None:
        with self._lock:
            for kept in [self._kept.popleft() for _ in range(min(count, len(self._kept)))]:
                if isinstance(kept.place, bytes):
                    self._in_memory -= kept.size
                    continue
                self._on_disk -= kept.size
                while self._segments and (self._segments[0] is not kept.place[0] or not self._on_disk):
                    with suppress(OSError):
                        self._segments.popleft().close()

    def _keep_in_memory(self, packed: bytes) -> None:
        self._kept.append(_Kept(len(packed), time.monotonic(), packed))
        self._in_memory += len(packed)

    def _keep_on_disk(self, packed: bytes) -> bool:
        free = shutil.disk_usage(tempfile.gettempdir()).free
        if len(packed) > min(self._most_bytes - self._on_disk, free - _LEFT_FREE_BYTES):
            return False
        if not self._segments or self._segments[-1].seek(0, 2) > _SEGMENT_BYTES:
            self._segments.append(tempfile.TemporaryFile(prefix="cellvigil-"))  # noqa: SIM115 - `drop` closes it
        file = self._segments[-1]
        offset = file.tell()
        file.write(packed)
        file.flush()
        self._kept.append(_Kept(len(packed), time.monotonic(), (file, offset)))
        self._on_disk += len(packed)
        return True
