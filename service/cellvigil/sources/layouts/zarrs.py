"""A finished OME-Zarr: one image, a plate, or any group of images."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import zarr

from cellvigil.errors import CellvigilError
from cellvigil.sources.layouts.base import ALL_CHANNELS, Entry, Layout, Shot, check_fields, check_shape, natural
from cellvigil.sources.layouts.tiffs import MICRONS, SECONDS, usable_names


class OmeZarr(Layout):
    description, can_grow = "OME-Zarr", False

    def scan(self, now: float) -> Iterator[Entry]:
        if self.is_closed:
            return
        self.is_closed = True
        try:
            for position, group in enumerate(_images(zarr.open_group(self.path, mode="r"))):
                check_fields(position + 1, self.path)
                image = _Image(group, self.path)
                yield from (Entry(position, t, ALL_CHANNELS, 0, partial(image.read, t)) for t in image.times())
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise CellvigilError(f"Cannot read {self.path} as OME-Zarr ({error!r}). Export it again.") from error


def _about(group: zarr.Group) -> Any:
    """Version 0.5 has its attributes under one key."""
    return group.attrs.get("ome", group.attrs)


def _images(group: zarr.Group) -> Iterator[zarr.Group]:
    if "multiscales" in _about(group):
        yield group
    else:
        for _, below in sorted(group.groups(), key=lambda member: natural(member[0])):
            yield from _images(below)


class _Image:
    def __init__(self, group: zarr.Group, path: Path) -> None:
        scales = _about(group)["multiscales"][0]
        finest = scales["datasets"][0]
        self._array = cast("zarr.Array[Any]", group[finest["path"]])
        axes = [a if isinstance(a, dict) else {"name": a} for a in scales.get("axes", "tczyx")]
        kinds = {"time": "t", "channel": "c"}
        self._axes = [kinds.get(axis.get("type", ""), axis["name"].lower()) for axis in axes]
        self._sizes = dict(zip(self._axes, self._array.shape, strict=True))
        if unknown := [axis for axis, size in self._sizes.items() if size > 1 and axis not in tuple("tczyx")]:
            raise ValueError(f"an axis called {unknown[0]}")
        scale = np.ones(len(axes))
        for step in finest.get("coordinateTransformations", []) + scales.get("coordinateTransformations", []):
            scale *= step.get("scale", 1)
        units = (MICRONS | SECONDS).get
        steps = {
            name: float(s * units(axis.get("unit", ""), 0))
            for name, axis, s in zip(self._axes, axes, scale, strict=True)
        }
        self._calibration = steps["x"] or None, steps.get("t") or None
        labels = [channel.get("label", "") for channel in _about(group).get("omero", {}).get("channels", [])]
        self._names = usable_names(labels, self._sizes.get("c", 1))
        # A plate's images lie at row/column/field.
        parts = group.path.split("/")
        self._label = f"{parts[0]}{parts[1]}_{parts[2]}" if len(parts) == 3 else group.path or path.name.split(".")[0]

    def times(self) -> range:
        return range(self._sizes.get("t", 1))

    def read(self, time: int) -> Shot:
        check_shape([self._sizes["y"], self._sizes["x"]])
        channels = {}
        for channel, name in enumerate(self._names):
            at: dict[str, Any] = {
                "t": time,
                "c": channel,
                "z": self._sizes.get("z", 0) // 2,
                "y": slice(None),
                "x": slice(None),
            }
            plane = np.asarray(self._array[tuple(at.get(axis, 0) for axis in self._axes)])
            channels[name] = plane.T if self._axes.index("x") < self._axes.index("y") else plane
        return Shot(channels, self._label, *self._calibration)
