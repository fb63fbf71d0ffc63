"""Saves planes in the layouts of Micro-Manager Studio, and in its order of writes, for tests and benchmarks."""

import io
import json
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import tifffile

from cellvigil.arrays import Image

_PADDING_BYTES = 2**16  # of zeros after what has been written, as in a file that was allocated for the whole plan


@dataclass
class Studio(ABC):
    """One acquisition of 16-bit images. Metadata is Latin-1, as on many Windows PCs."""

    folder: Path
    times: int
    labels: Sequence[str] = ("Pos0",)
    channels: Sequence[str] = ("Phase",)
    interval_s: float = 600.0
    pixel_size_um: float = 1.3
    began_at: float = 1.7e9  # Unix time

    def __post_init__(self) -> None:
        self.folder.mkdir(parents=True)
        self._ends: dict[Path, int] = {}
        self._summary = _text(
            {
                "ChNames": list(self.channels),
                "Frames": self.times,
                "Positions": len(self.labels),
                "Slices": 1,
                "Interval_ms": 1000 * self.interval_s,
                "StagePositions": [{"Label": label} for label in self.labels],
            }
        )

    def save(self, image: Image, time: int, position: int = 0, channel: int = 0) -> None:
        for _ in self.saving(image, time, position, channel):
            pass

    def saving(self, image: Image, time: int, position: int = 0, channel: int = 0) -> Iterator[None]:
        """Pauses at each point at which the plane is partly written."""
        clock = datetime.fromtimestamp(self.began_at + time * self.interval_s, UTC)
        metadata = {
            "Camera-Temperature": "-70 ± 1",
            "ElapsedTime-ms": 1000 * time * self.interval_s,
            "PixelSizeUm": self.pixel_size_um,
            "PositionName": self.labels[position],
            "ReceivedTime": clock.strftime("%Y-%m-%d %H:%M:%S.%f %z"),
        }
        return self._write(image.astype("<u2"), _text(metadata), time, position, channel)

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _write(self, image: Image, metadata: bytes, time: int, position: int, channel: int) -> Iterator[None]: ...

    def _append(self, path: Path, data: bytes, padding: int = _PADDING_BYTES) -> int:
        """Returns where the data begins."""
        at = self._ends.get(path, 0)
        _put(path, at, data + bytes(padding))
        self._ends[path] = at + len(data)
        return at

    def _append_slowly(self, path: Path, *parts: bytes, padding: int = _PADDING_BYTES) -> Iterator[None]:
        for part in parts:
            for half in (part[: len(part) // 2], part[len(part) // 2 :]):
                yield
                self._append(path, half, padding)

    def _cut_padding(self) -> None:
        for path, end in self._ends.items():
            with path.open("r+b") as file:
                file.truncate(end)


@dataclass
class StackStudio(Studio):
    file_bytes: int = 2**32 - 2**26  # beyond which a position goes on in another file

    def __post_init__(self) -> None:
        super().__post_init__()
        self._files: dict[int, list[Path]] = {}
        self._rows: dict[Path, int] = {}

    def close(self) -> None:
        self._cut_padding()
        for path, end in self._ends.items():
            _put(path, 16, struct.pack("<4I", 483765892, end, 99384722, end))

    def _write(self, image: Image, metadata: bytes, time: int, position: int, channel: int) -> Iterator[None]:
        files, index = self._files.setdefault(position, []), 40 + len(self._summary)
        if not files or self._ends[files[-1]] + image.nbytes > self.file_bytes:
            files.append(
                self.folder / f"{self.folder.name}_MMStack_Pos{position}{f'_{len(files)}' * bool(files)}.ome.tif"
            )
            files[-1].touch()
            yield
            slots = self.times * len(self.channels)
            header = struct.pack("<2sH3I16x2I", b"II", 42, index + 8 + 20 * slots, 54773648, index, 2355492, index - 40)
            self._append(files[-1], header + self._summary + struct.pack("<2I", 3453623, slots) + bytes(20 * slots))
        path, row = files[-1], self._rows.get(files[-1], 0)
        directory, self._rows[path] = self._ends[path], row + 1
        _put(path, index + 8 + 20 * row, struct.pack("<4iI", channel, 0, time, position, directory))
        pixels = directory + 2 + 12 * 5 + 4
        values = (
            (256, 4, 1, image.shape[1]),
            (257, 4, 1, image.shape[0]),
            (273, 4, 1, pixels),
            (279, 4, 1, image.nbytes),
        )
        tags = [struct.pack("<2H2I", *tag) for tag in (*values, (51123, 2, len(metadata), pixels + image.nbytes))]
        yield from self._append_slowly(path, b"".join([b"\5\0", *tags, bytes(4)]), image.tobytes(), metadata)


class NdTiffStudio(Studio):
    def close(self) -> None:
        self._cut_padding()

    def _write(self, image: Image, metadata: bytes, time: int, position: int, channel: int) -> Iterator[None]:
        path = self.folder / f"{self.folder.name}_NDTiffStack.tif"
        if path not in self._ends:
            self._append(path, struct.pack("<2sH6I", b"II", 42, 0, 483729, 3, 3, 2355492, len(self._summary)))
            self._append(path, self._summary)
        at = self._ends[path]
        yield from self._append_slowly(path, image.tobytes(), metadata)
        names = _text({"channel": channel, "z": 0, "position": position, "time": time}), path.name.encode()
        numbers = struct.pack("<8I", at, *image.shape[::-1], 1, 0, at + image.nbytes, len(metadata), 0)
        entry = b"".join(struct.pack("<I", len(name)) + name for name in names) + numbers
        yield from self._append_slowly(self.folder / "NDTiff.index", entry)


@dataclass
class FileStudio(Studio):
    version: int = 2

    def close(self) -> None:
        for path in [path for path in self._ends if path.name == "metadata.txt"]:
            self._append(path, b"\n}\n", padding=0)

    def _write(self, image: Image, metadata: bytes, time: int, position: int, channel: int) -> Iterator[None]:
        folder = self.folder / self.labels[position]
        if not folder.exists():
            folder.mkdir()
            self._append(folder / "metadata.txt", b'{\n"Summary": ' + self._summary[:-1] + b"\n}", padding=0)
        name = f"channel{channel:03}_position{position:03}_time{time:09}_z000"
        name = name if self.version == 2 else f"{time:09}_{self.channels[channel]}_000"
        tifffile.imwrite(whole := io.BytesIO(), image, imagej=True, metadata={"Info": metadata.decode("latin-1")})
        yield from self._append_slowly(folder / f"img_{name}.tif", whole.getvalue(), padding=0)


def _text(metadata: dict[str, Any]) -> bytes:
    return json.dumps(metadata, ensure_ascii=False).encode("latin-1")


def _put(path: Path, offset: int, data: bytes) -> None:
    with path.open("r+b" if path.exists() else "wb") as file:
        file.seek(offset)
        file.write(data)
