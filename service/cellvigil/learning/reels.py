"""Reads the images that labels are about."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import lru_cache, partial

from msgspec import structs

from cellvigil.analysis.parts import prepare_image
from cellvigil.analysis.pipeline import Pipeline
from cellvigil.analysis.state import FieldState
from cellvigil.arrays import Image
from cellvigil.errors import CellvigilError
from cellvigil.frames import Exposure
from cellvigil.labels import Label, check_one_field, frames_around
from cellvigil.learning.material import Reel
from cellvigil.messages import Death, Message
from cellvigil.model import Method
from cellvigil.results.overlay import pixels_of
from cellvigil.runtime.calibration import calibrate
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.pictures import Pictures
from cellvigil.runtime.series import Series
from cellvigil.settings import Settings
from cellvigil.sources.recording import Recording

LARGEST_BYTES = 2**32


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
    if series.fields == 1:
        check_one_field(labels)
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
            image = images[field][number] = prepare_image(
                settings.profile or "adherent", work.image, work.pixel_size_um
            )[0]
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


def _frames_needed(labels: Collection[Label], interval_s: float) -> set[int]:
    spans = [(label.kind, label.frame, label.frame) for label in labels]
    for kind in ("mitosis", "death"):
        if listed := [label.frame for label in labels if label.kind == kind and label.answer is None]:
            spans.append((kind, min(listed), max(listed)))
    return {frame for span in set(spans) for frame in frames_around(*span, interval_s)}


def _deaths(messages: list[Message]) -> list[Label]:
    return [Label(m.field, m.frame, m.x, m.y, "death") for m in messages if isinstance(m, Death)]
