"""The axes, channels and calibration of a finished TIFF."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tifffile

from cellvigil.arrays import Image
from cellvigil.errors import CellvigilError
from cellvigil.frames import Frame, Stamp, middle_plane, to_grey

_MICRONS = {"µm": 1.0, "um": 1.0, "micron": 1.0, "microns": 1.0, "\\u00B5m": 1.0, "nm": 1e-3, "mm": 1e3}
_SECONDS = {"s": 1.0, "sec": 1.0, "ms": 1e-3, "min": 60.0, "h": 3600.0, "hour": 3600.0}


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

    def read(self, time: int, stamp: Stamp) -> Frame:
        channels = {
            name: self._plane(int(middle_plane(dict(enumerate(planes)))))
            for name, planes in zip(self.channel_names, self.pages[time], strict=True)
        }
        return Frame(stamp, channels, self.channel_names, self.pixel_size_um, self.interval_s)

    def _plane(self, number: int) -> Image:
        series, number = (self.series[0], number) if len(self.series) == 1 else (self.series[number], 0)
        page = series.keyframe
        if (
            series.is_truncated and series.dataoffset is not None
        ):  # as ImageJ saves over 4 GB: one page, then raw planes
            assert page.dtype is not None
            dtype, offset = page.parent.byteorder + page.dtype.char, series.dataoffset + number * page.nbytes
            plane = page.parent.filehandle.read_array(dtype, page.size, offset).reshape(page.shape)
        else:
            plane = series.asarray(key=number).reshape(page.shape)
        return to_grey(np.moveaxis(plane, 0, -1) if page.axes.startswith("S") else plane)


def read_stacks(tiff: tifffile.TiffFile, z_may_be_time: bool = True) -> list[Stack]:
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
            usable = all(named) and len(set(named)) == len(named) == pages.shape[1]
            names = tuple(named if usable else map(str, range(pages.shape[1])))
            label = str(image.get("Name", "")) if len(all_series) > 1 else ""
            stacks.append(Stack([series], pages, label, names, *_calibration(tiff, image.get("Pixels", {}))))
    return stacks


def _arrange_pages(series: tifffile.TiffPageSeries, z_may_be_time: bool) -> np.ndarray[Any, Any]:
    """(position, time, channel, z): the number of each plane in the series."""
    outer = len(series.shape) - len(series.keyframe.shape)
    sizes = {axis: size for axis, size in zip(series.axes[:outer], series.shape, strict=False) if size > 1}
    axes = [axis for axis, size in zip(series.axes[:outer], series.shape, strict=False) if size > 1]
    unnamed = [axis for axis in axes if axis not in "RTCZ"] or ["Z"] * (z_may_be_time and "Z" in axes)
    if "T" not in axes and len(unnamed) == 1:
        axes[axes.index(unnamed[0])] = "T"
    if set(axes) - set("RTCZ"):
        remedy = "Save it as an OME-TIFF or an ImageJ hyperstack, which name their axes."
        raise CellvigilError(f"Cannot tell time from channel or z in a TIFF of shape {series.shape}. {remedy}")
    absent = [axis for axis in "RTCZ" if axis not in axes]
    numbers = np.arange(np.prod(list(sizes.values()), dtype=int)).reshape(*sizes.values(), *[1] * len(absent))
    return numbers.transpose([(axes + absent).index(axis) for axis in "RTCZ"])


def _calibration(tiff: tifffile.TiffFile, pixels: dict[str, Any]) -> tuple[float | None, float | None]:
    """µm per pixel and seconds per frame. A plain TIFF's resolution tag is a printer's, and is not believed."""
    if pixels:
        size = pixels.get("PhysicalSizeX", 0) * _MICRONS.get(pixels.get("PhysicalSizeXUnit", "µm"), 0)
        interval = pixels.get("TimeIncrement", 0) * _SECONDS.get(pixels.get("TimeIncrementUnit", "s"), 0)
    else:
        imagej = tiff.imagej_metadata or {}
        size = _MICRONS.get(imagej.get("unit", ""), 0) / (tiff.pages.first.resolution[0] or np.inf)
        interval = imagej.get("finterval", 0) * _SECONDS.get(imagej.get("tunit", "sec"), 0)
    return size or None, interval or None


def _listed(element: Any) -> list[Any]:
    return element if isinstance(element, list) else [element]
