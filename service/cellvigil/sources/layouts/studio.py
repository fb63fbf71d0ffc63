"""The JSON that Micro-Manager writes about an acquisition and about each plane. Its keys vary with the version."""

import json
import math
import re
from contextlib import suppress
from datetime import datetime
from statistics import median_low
from typing import Any, BinaryIO

import numpy as np

from cellvigil.arrays import Image
from cellvigil.frames import stage_affine, to_grey
from cellvigil.sources.layouts.base import LONGEST_METADATA_BYTES, Plan, Shot, check_shape, read_at

Metadata = dict[str, Any]
_CLOCK = re.compile(r"(\d{4}-\d\d-\d\d[ T][\d:.]+) ?([+-]\d\d:?\d\d)?")


def parse(text: bytes | str) -> Metadata:
    """The object that the text begins with. Some versions write the platform's encoding instead of UTF-8."""
    text = text if isinstance(text, str) else text.decode(errors="replace")
    try:
        metadata, _ = json.JSONDecoder(strict=False).raw_decode(text.lstrip())
    except (ValueError, RecursionError):
        metadata = None
    if not isinstance(metadata, dict):
        raise ValueError("its metadata is cut short")
    return metadata


def read_metadata(file: BinaryIO, offset: int, length: int) -> Metadata:
    if length > LONGEST_METADATA_BYTES:
        raise ValueError(f"its metadata is above the limit of {LONGEST_METADATA_BYTES // 2**20} MB")
    return parse(read_at(file, offset, length))


def read_pixels(file: BinaryIO, offset: int, shape: tuple[int, ...], dtype: str) -> Image:
    check_shape(shape)
    return np.frombuffer(read_at(file, offset, math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)


def plan_of(summary: Metadata) -> Plan:
    names = [str(name) for name in _listed(summary, "ChNames")]
    # One preset may be used twice, with two exposures.
    channels = tuple(f"{name} ({n + 1})" if name in names[:n] else name or str(n) for n, name in enumerate(names))
    places = _listed(summary, "StagePositions") or _listed(summary, "InitialPositionList")
    labels = tuple(str(p.get("Label", p.get("label", ""))) if isinstance(p, dict) else "" for p in places)
    times, positions, slices = (int(_positive(summary, key) or 0) for key in ("Frames", "Positions", "Slices"))
    custom_ms = [ms for ms in _listed(summary, "CustomIntervals_ms") if isinstance(ms, int | float) and ms > 0]
    interval_ms = median_low(custom_ms) if custom_ms else _positive(summary, "Interval_ms", "WaitInterval")
    planes = max(len(channels), int(_positive(summary, "Channels") or 0)) * max(slices, 1)
    return Plan(channels, planes, times, positions, labels, interval_ms and interval_ms / 1000, _pixel_size(summary))


def shot_of(channel: str, pixels: Image, metadata: Metadata) -> Shot:
    elapsed_ms, x, y = (_number(metadata, key) for key in ("ElapsedTime-ms", "XPositionUm", "YPositionUm"))
    to_stage = None
    with suppress(ValueError):
        to_stage = stage_affine(str(metadata.get("PixelSizeAffine")).split(";"), x, y, pixels.shape)
    return Shot(
        {channel: to_grey(pixels)},
        str(metadata.get("PositionName") or ""),
        _pixel_size(metadata),
        time_s=None if elapsed_ms is None else round(elapsed_ms / 1000, 3),
        acquired_at=_wall_clock(metadata),
        to_stage=to_stage,
    )


def _wall_clock(metadata: Metadata) -> float | None:
    """A time without its zone is taken for this computer's."""
    for key in ("ReceivedTime", "receivedTime", "Time"):
        if match := _CLOCK.match(str(metadata.get(key))):
            with suppress(ValueError, OverflowError, OSError):
                return datetime.fromisoformat(match[1] + (match[2] or "")).timestamp()
    return None


def _pixel_size(metadata: Metadata) -> float | None:
    return _positive(metadata, "PixelSizeUm", "PixelSize_um")


def _positive(metadata: Metadata, *keys: str) -> float | None:
    return next((number for key in keys if (number := _number(metadata, key)) and number > 0), None)


def _number(metadata: Metadata, key: str) -> float | None:
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(metadata[key])):
            return number
    return None


def _listed(metadata: Metadata, key: str) -> list[Any]:
    return value if isinstance(value := metadata.get(key), list) else []
