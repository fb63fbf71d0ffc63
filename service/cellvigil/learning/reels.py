"""Reads the images that labels are about."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path

import cv2
import numpy as np
from msgspec import structs

from cellvigil.analysis.parts import prepare_image
from cellvigil.analysis.pipeline import Pipeline
from cellvigil.analysis.state import FieldState
from cellvigil.arrays import Image
from cellvigil.errors import CellvigilError
from cellvigil.frames import Exposure
from cellvigil.labels import Label, frames_around
from cellvigil.learning.areas import Masked
from cellvigil.learning.material import Reel
from cellvigil.messages import Death, Message
from cellvigil.model import Method
from cellvigil.results.overlay import pixels_of
from cellvigil.runtime.calibration import calibrate, choose_channel
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.pictures import Pictures
from cellvigil.runtime.series import Series
from cellvigil.settings import Settings
from cellvigil.sources.recording import Recording, read_frames

LARGEST_BYTES, _MOST_MASKS = 2**32, 24


def reels_of_run(journal: Journal, pictures: Pictures) -> dict[str, Reel]:
    @lru_cache(64)
    def image(field: str, frame: int) -> Image | None:
        return pixels_of(picture) if (picture := pictures.get(field, frame)) else None

    return {
        field: Reel(partial(image, field), newest.zoom, interval_s or 600.0)
        for field, interval_s in journal.execute("SELECT field, interval_s FROM places").fetchall()
        if (newest := pictures.get(field, pictures.newest(field)))
    }


def reels_of_series(
    series: Series, settings: Settings, labels: Mapping[Label, str], stained: Method | None
) -> tuple[list[Label], dict[str, Reel]]:
    """The labels, with their fields by id, and the images that they need. A `stained` method adds its deaths."""
    is_movie = stained is not None or any(label.kind != "cell" for label in labels)
    by_name, found, reels = defaultdict(list), list[Label](), dict[str, Reel]()
    for label, where in labels.items():
        if series.fields > 1 and not label.field:
            raise CellvigilError(f"{where} names no field, and the images have {series.fields}. Add a column `field`.")
        by_name[label.field.casefold() * (series.fields > 1)].append(label)
    images, wanted, unseen = defaultdict[str, dict[int, Image]](dict), dict[str, set[int]](), dict(labels)
    pipeline, states, nbytes = stained and Pipeline(stained), dict[str, FieldState](), 0
    for frame, _ in series.frames(Recording()):
        if not isinstance(work := calibrate(frame, settings, is_still=not is_movie), Exposure):
            continue
        if work.image is None:
            raise CellvigilError("These images have only the stain, so there is nothing to learn. Check --death-stain.")
        field, number = work.stamp.field, work.stamp.frame
        own = [label for name in {"", field, work.stamp.label.casefold()} for label in by_name.get(name, [])]
        if field not in wanted:
            wanted[field] = _frames_needed(own, work.interval_s)
        if pipeline:
            found += _deaths(pipeline.step(states.setdefault(field, pipeline.start(work.interval_s)), work))
        if pipeline or number in wanted[field]:
            image = images[field][number] = prepare_image(settings.profile or "", work.image, work.pixel_size_um)[0]
            (height, width), nbytes = work.image.shape, nbytes + image.nbytes
            reels[field] = Reel(images[field].get, (width / image.shape[1], height / len(image)), work.interval_s)
            for label in (label for label in own if label.frame == number):
                if not (-1 <= label.x <= width and -1 <= label.y <= height):
                    cause = f"{labels[label]} lies outside the image, which has {width} x {height} px"
                    raise CellvigilError(f"{cause}. Give x and y in pixels.")
                found.append(structs.replace(label, field=field))
                unseen.pop(label, None)
        if nbytes > LARGEST_BYTES:
            raise CellvigilError(f"The labels need more than {LARGEST_BYTES >> 30} GB of images. Train on a part.")
        if not (unseen or pipeline) and number >= max(max(frames, default=0) for frames in wanted.values()):
            break
    for label, where in unseen.items():
        place = f"frame {label.frame}" + f" of a field {label.field!r}" * (series.fields > 1)
        raise CellvigilError(f"{where}: the images have no usable {place}. Frames count from 0.")
    return found + [death for state in states.values() if pipeline for death in _deaths(pipeline.flush(state))], reels


def masked_images(series: Series, settings: Settings, masks: Path | None, channel: str | None) -> Iterator[Masked]:
    """The images of `masks` belong to the frames in their order. A stain's `channel` is cut by Otsu's threshold."""
    drawn = [next(iter(frame.channels.values()), None) for frame in read_frames(masks, is_movie=False)] if masks else []
    if masks and len(drawn) != series.size:
        raise CellvigilError(
            f"There are {len(drawn)} masks for {series.size} frames. Give one for each, in the same order."
        )
    for number, (frame, _) in enumerate(series.frames(Recording())):
        stain = channel and choose_channel(frame.channel_names, channel, "--mask-channel")
        names = tuple(name for name in frame.channel_names if name != stain) or frame.channel_names
        work = calibrate(structs.replace(frame, channel_names=names), settings, is_still=True)
        mask = frame.channels.get(stain) if stain else drawn[number]
        if (
            number % -(-series.size // _MOST_MASKS)
            or not isinstance(work, Exposure)
            or work.image is None
            or mask is None
        ):
            continue
        if mask.shape != work.image.shape:
            raise CellvigilError(f"Mask {number} has the shape {mask.shape}, and its frame {work.image.shape}.")
        if stain:
            light = cv2.normalize(
                cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 2), np.empty(0), 0, 255, cv2.NORM_MINMAX
            )
            mask = cv2.threshold(light.astype(np.uint8), 0, 1, cv2.THRESH_OTSU)[1]
        image = prepare_image(settings.profile or "", work.image, work.pixel_size_um)[0]
        is_marked = mask > (mask.max() / 2 if mask.max() > 127 else 0)  # a JPEG's zeros are not quite that
        yield Masked(
            image, cv2.resize(is_marked.astype(np.float32), image.shape[::-1], interpolation=cv2.INTER_AREA) > 0.5
        )


def _frames_needed(labels: Collection[Label], interval_s: float) -> set[int]:
    spans = [(label.kind, label.frame, label.frame) for label in labels]
    for kind in ("mitosis", "death"):
        if listed := [label.frame for label in labels if label.kind == kind and label.answer is None]:
            spans.append((kind, min(listed), max(listed)))
    return {frame for span in set(spans) for frame in frames_around(*span, interval_s)}


def _deaths(messages: list[Message]) -> list[Label]:
    return [Label(m.field, m.frame, m.x, m.y, "death") for m in messages if isinstance(m, Death)]
