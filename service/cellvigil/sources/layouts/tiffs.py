"""The axes, channels and calibration of a finished TIFF."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from cellvigil.arrays import Image
from cellvigil.errors import CellvigilError
from cellvigil.frames import middle_plane, to_grey
from cellvigil.sources.layouts.base import ALL_CHANNELS, Entry, Layout, Shot, check_shape

TIFF_SUFFIXES = (".tif", ".tiff")
MICRONS = dict.fromkeys(("µm", "um", "micron", "microns", "\\u00B5m", "micrometer"), 1.0)
MICRONS |= {"nm": 1e-3, "nanometer": 1e-3, "mm": 1e3, "millimeter": 1e3}
SECONDS = {"s": 1.0, "sec": 1.0, "second": 1.0, "ms": 1e-3, "millisecond": 1e-3}
SECONDS |= {"min": 60.0, "minute": 60.0, "h": 3600.0, "hour": 3600.0}
_MOST_PLANES = 10**7


@dataclass(frozen=True)
class Stack:
    """One position."""

    series: list[tifffile.TiffPageSeries]  # several where a writer made each page a series of its own
    pages: np.ndarray[Any, Any]  # (time, channel, z): the number of each plane
    name: str
    channel_names: tuple[str, ...]
    pixel_size_um: float | None
    interval_s: float | None

    @property
    def times(self) -> int:
        return len(self.pages)

    def read(self, time: int) -> Shot:
        channels = {
            name: self._plane(int(middle_plane(dict(enumerate(planes)))))
            for name, planes in zip(self.channel_names, self.pages[time], strict=True)
        }
        return Shot(channels, self.name, self.pixel_size_um, self.interval_s)

    def _plane(self, number: int) -> Image:
        series, number = (self.series[0], number) if len(self.series) == 1 else (self.series[number], 0)
        page = series.keyframe
        check_shape(page.shape)
        if (
            series.is_truncated and series.dataoffset is not None
        ):  # as ImageJ saves over 4 GB: one page, then raw planes
            assert page.dtype is not None
            dtype, offset = page.parent.byteorder + page.dtype.char, series.dataoffset + number * page.nbytes
            plane = page.parent.filehandle.read_array(dtype, page.size, offset).reshape(page.shape)
        else:
            plane = series.asarray(key=number).reshape(page.shape)
        return to_grey(np.moveaxis(plane, 0, -1) if page.axes.startswith("S") else plane)


class MultiPageTiff(Layout):
    description, can_grow = "a multi-page TIFF", False

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._tiff: tifffile.TiffFile | None = None

    def scan(self, now: float) -> Iterator[Entry]:
        if self.is_closed:
            return
        self.is_closed = True
        try:
            self._tiff = tifffile.TiffFile(self.path)
            stacks = _read_stacks(self._tiff)
        except Exception as error:  # tifffile raises many types on a damaged file
            raise CellvigilError(f"Cannot read {self.path} as a TIFF ({error}). Copy or export it again.") from error
        for position, stack in enumerate(stacks):
            read = replace(stack, name=stack.name or self.path.stem).read
            yield from (Entry(position, time, ALL_CHANNELS, 0, partial(read, time)) for time in range(stack.times))

    def close(self) -> None:
        if self._tiff:
            self._tiff.close()


def read_time_point(path: Path) -> Shot:
    with tifffile.TiffFile(path) as tiff:
        stack = _read_stacks(tiff, z_may_be_time=False)[0]
        if stack.times > 1:
            cause = f"{path} holds {stack.times} time points, not one"
            raise CellvigilError(f"{cause}. Give that file to `cellvigil analyze`, instead of its folder.")
        return stack.read(0)


def usable_names(names: Sequence[str], channels: int) -> tuple[str, ...]:
    """The channels' names if those tell them apart, and otherwise their numbers."""
    return tuple(names if all(names) and len(set(names)) == len(names) == channels else map(str, range(channels)))


def _read_stacks(tiff: tifffile.TiffFile, z_may_be_time: bool = True) -> list[Stack]:
    """ImageJ calls the pages of any plain stack slices. So slices without times are read as a movie."""
    all_series = [series for series in tiff.series if not series.keyframe.is_reduced]
    if not tiff.is_ome and len(all_series) > 1 and all(s.shape == s.keyframe.shape for s in all_series):
        return [Stack(all_series, np.arange(len(all_series)).reshape(-1, 1, 1), "", ("0",), None, None)]
    descriptions = _listed(tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]) if tiff.ome_metadata else []
    stacks = []
    for number, series in enumerate(all_series):
        image = descriptions[number] if number < len(descriptions) else {}
        for pages in _arrange_pages(series, z_may_be_time):
            named = [str(c.get("Name", "")) for c in _listed(image.get("Pixels", {}).get("Channel", []))]
            names = usable_names(named, pages.shape[1])
            label = str(image.get("Name", "")) if len(all_series) > 1 else ""
            stacks.append(Stack([series], pages, label, names, *_calibration(tiff, image.get("Pixels", {}))))
    return stacks


def _arrange_pages(series: tifffile.TiffPageSeries, z_may_be_time: bool) -> np.ndarray[Any, Any]:
    """(position, time, channel, z): the number of each plane in the series."""
    outer = len(series.shape) - len(series.keyframe.shape)
    sizes = {axis: size for axis, size in zip(series.axes[:outer], series.shape, strict=False) if size > 1}
    axes = [axis for axis, size in zip(series.axes[:outer], series.shape, strict=False) if size > 1]
    unnamed = [axis for axis in axes if axis not in "RTCZ"] or ["Z"] * (z_may_be_time and "Z" in axes)
    # A thin plane under an unnamed axis is more likely a movie with time as its last axis.
    is_thin = min(series.keyframe.imagelength, series.keyframe.imagewidth) < 16 <= math.prod(sizes.values())
    if "T" not in axes and len(unnamed) == 1 and not (is_thin and unnamed != ["Z"]):
        axes[axes.index(unnamed[0])] = "T"
    if set(axes) - set("RTCZ"):
        remedy = "Save it as an OME-TIFF or an ImageJ hyperstack, which name their axes."
        raise CellvigilError(f"Cannot tell time from channel or z in a TIFF of shape {series.shape}. {remedy}")
    if math.prod(sizes.values()) > _MOST_PLANES:
        raise ValueError(f"it claims more planes than the limit of {_MOST_PLANES:,}")
    absent = [axis for axis in "RTCZ" if axis not in axes]
    numbers = np.arange(np.prod(list(sizes.values()), dtype=int)).reshape(*sizes.values(), *[1] * len(absent))
    return numbers.transpose([(axes + absent).index(axis) for axis in "RTCZ"])


def _calibration(tiff: tifffile.TiffFile, pixels: dict[str, Any]) -> tuple[float | None, float | None]:
    """µm per pixel and seconds per frame. A plain TIFF's resolution tag is a printer's, and is not believed."""
    if pixels:
        size = pixels.get("PhysicalSizeX", 0) * MICRONS.get(pixels.get("PhysicalSizeXUnit", "µm"), 0)
        interval = pixels.get("TimeIncrement", 0) * SECONDS.get(pixels.get("TimeIncrementUnit", "s"), 0)
    else:
        imagej = tiff.imagej_metadata or {}
        size = MICRONS.get(imagej.get("unit", ""), 0) / (tiff.pages.first.resolution[0] or np.inf)
        interval = imagej.get("finterval", 0) * SECONDS.get(imagej.get("tunit", "sec"), 0)
    return size or None, interval or None


def _listed(element: Any) -> list[Any]:
    return element if isinstance(element, list) else [element]
