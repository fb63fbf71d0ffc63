"""Settles what a source left open about a frame: its channel, its scale and its time."""

import re

from msgspec import structs

from cellvigil.errors import CellvigilError
from cellvigil.frames import Exposure, Frame, Stamp
from cellvigil.messages import FrameReport, Unanalysed
from cellvigil.profiles import CELL_PX, model_pixel_um
from cellvigil.settings import COARSEST_PIXEL_UM, FINEST_PIXEL_UM, Settings

LARGEST_FIELD_MM2 = 110.0  # 4096 x 4096 px at 2.5 µm; memory grows with the area
_ANY_INTERVAL_S = 600.0
_TRANSMITTED = re.compile(r"phase|bright|trans|(?<![a-z])(ph|pc|phc|bf|dic|tl)(?![a-z])", re.IGNORECASE)


def calibrate(frame: Frame, settings: Settings, is_still: bool = False) -> Exposure | FrameReport:
    """The image to analyse, or the report of a frame that has none. Raises if the settings leave a question open.

    A still has no use for an interval.
    """
    if frame.missing:
        return turn_away(frame, settings, *frame.missing)
    channel, stain = choose_channels(frame.channel_names, settings)
    pixel_size_um = choose_pixel_size(frame.pixel_size_um, settings)
    interval_s = _ANY_INTERVAL_S if is_still else choose_interval(frame.interval_s, settings)
    if (main := stain if channel is None else channel) not in frame.channels:
        return turn_away(frame, settings, "rejected", f"no image in channel {main}")
    image, stained = (None if name is None else frame.channels.get(name) for name in (channel, stain))
    tissue = frame.channels.get(_background(frame.channel_names, settings) or "")
    exposure = Exposure(_timed(frame, settings), image, pixel_size_um, interval_s, stained, tissue)
    shape, *others = {plane.shape for plane in exposure.planes}
    if len(shape) != 2 or 0 in shape or others:
        return turn_away(frame, settings, "rejected", f"damaged: images of shape {[p.shape for p in exposure.planes]}")
    limit = LARGEST_FIELD_MM2 * (model_pixel_um(settings.profile) / model_pixel_um(None)) ** 2
    if (area := shape[0] * shape[1] * pixel_size_um**2 / 1e6) > limit:
        remedy = "Check the pixel size, or split the image into tiles."
        raise CellvigilError(f"An image of {area:.0f} mm² is above the limit of {limit:.0f} mm². {remedy}")
    return exposure


def turn_away(frame: Frame, settings: Settings, status: Unanalysed, reason: str) -> FrameReport:
    return FrameReport(**_timed(frame, settings).header(), status=status, reason=reason)


def choose_channels(names: tuple[str, ...], settings: Settings) -> tuple[str | None, str | None]:
    """The channel that shows the cells, and the death stain's. Either may be absent."""
    names = tuple(name for name in names if name != _background(names, settings)) or names
    if settings.death_stain is None:
        return choose_channel(names, settings.channel), None
    # Plain image files have one channel and no name for it.
    stain = "0" if names == ("0",) else choose_channel(names, settings.death_stain, "--death-stain")
    others = tuple(name for name in names if name != stain)
    return (choose_channel(others, settings.channel) if others else None), stain


def _background(names: tuple[str, ...], settings: Settings) -> str | None:
    if settings.background_channel is None:
        return None
    if len(names) < 2:
        raise CellvigilError(
            "The images have one channel, so none can be the background. Leave out --background-channel."
        )
    return choose_channel(names, settings.background_channel, "--background-channel")


def choose_channel(names: tuple[str, ...], wanted: str | None, option: str = "--channel") -> str:
    if wanted is not None:
        matches = [wanted] if wanted in names else [name for name in names if name.casefold() == wanted.casefold()]
        cause = f"There is no channel {wanted!r}"
    else:
        matches = list(names) if len(names) == 1 else [name for name in names if _TRANSMITTED.search(name)]
        cause = "Cannot tell which channel shows the cells"
    if len(matches) != 1:
        raise CellvigilError(f"{cause}. Give {option} one of: {', '.join(map(repr, names))}.")
    return matches[0]


def choose_pixel_size(recorded_um: float | None, settings: Settings) -> float:
    if settings.cell_diameter:
        return CELL_PX * model_pixel_um(settings.profile) / settings.cell_diameter
    size = settings.pixel_size or recorded_um
    if not size or not FINEST_PIXEL_UM <= size <= COARSEST_PIXEL_UM:
        cause = f"The recorded pixel size, {size:g} µm, cannot be right" if size else "The pixel size is unknown"
        raise CellvigilError(f"{cause}. Give --pixel-size UM, or a typical cell's --cell-diameter PX.")
    return float(size)


def choose_interval(recorded_s: float | None, settings: Settings) -> float:
    interval_s = settings.interval or recorded_s
    if not interval_s or not 0 < interval_s < float("inf"):
        raise CellvigilError("The time between frames is unknown. Give it, as in --interval 10min.")
    return float(interval_s)


def _timed(frame: Frame, settings: Settings) -> Stamp:
    stamp = frame.stamp
    if stamp.time_s is not None and not settings.interval:
        return stamp
    return structs.replace(stamp, time_s=stamp.frame * float(settings.interval or frame.interval_s or 0))
