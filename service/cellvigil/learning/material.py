"""Pairs labels with their images: those of a recording, or the pictures that a run has kept."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cellvigil.analysis.detection.heads import FRAMES_IN
from cellvigil.analysis.imaging.drift import align, measure_drift
from cellvigil.arrays import Floats, Image
from cellvigil.labels import Label, frames_around
from cellvigil.learning.areas import Masked
from cellvigil.learning.clips import Clip
from cellvigil.learning.scoring import points
from cellvigil.learning.stills import FOLDS, Still

_CLIP_PX = 128  # the side of the square that is cut out around an answer
_SAME_CELLS = 0.25  # correlation, above which an earlier image shows the same place


@dataclass(frozen=True)
class Reel:
    """The images of one field."""

    image: Callable[[int], Image | None]  # by frame: quantised; None if there is none
    zoom: tuple[float, float]  # acquired pixels per pixel of those
    interval_s: float

    def places(self, labels: Sequence[Label]) -> Floats:
        """(n, 3) frame, x, y at the model's scale."""
        places = points([(label.frame, label.x, label.y) for label in labels])
        places[:, 1:] = (places[:, 1:] + 0.5) / self.zoom - 0.5
        return places


@dataclass(frozen=True)
class Material:
    stills: list[Still]
    clips: list[Clip]
    masks: list[Masked]


def gather(
    labels: Collection[Label], reels: Mapping[str, Reel], learned: Collection[Label] = (), is_timed: bool = True
) -> Material:
    """The model in use has `learned` some. `is_timed` says whether complete lists have the events' exact frames."""
    material, dotted, listed = Material([], [], []), defaultdict(list), defaultdict(list)
    for label in sorted(labels, key=lambda label: (label.kind, bool(label.answer), zlib.crc32(repr(label).encode()))):
        if label.kind == "cell":
            dotted[label.field, label.frame].append(label)
        elif label.answer is None:
            listed[label.field, label.kind].append(label)
        elif clip := _clip_around(label, reels[label.field], label not in learned, len(material.clips) % FOLDS):
            material.clips.append(clip)
    for (field, _), own in sorted(dotted.items()):
        material.stills.extend(_stills(own, reels[field], learned))
    for (field, _), own in listed.items():
        material.clips.extend(_whole_clips(own, reels[field], is_timed))
    return material


def _stills(labels: list[Label], reel: Reel, learned: Collection[Label]) -> Iterator[Still]:
    frame = labels[0].frame
    if (image := reel.image(frame)) is None:
        return
    images = [image]
    while len(images) < FRAMES_IN:
        earlier = reel.image(frame - len(images))
        if earlier is not None and (drift := measure_drift(earlier, image)).likeness > _SAME_CELLS:
            images.append(align(earlier, drift.shift, image))
        else:
            images += images[-1:] * (FRAMES_IN - len(images))
    answers, is_new = np.array([(label.answer is not False, label not in learned) for label in labels]).T
    is_complete, tracks = any(label.answer is None for label in labels), [label.track for label in labels]
    place = labels[0].field, frame
    yield Still(
        images, reel.places(labels)[:, 1:], answers, is_new, is_complete, place, tracks if any(tracks) else None
    )


def _clip_around(label: Label, reel: Reel, is_new: bool, fold: int) -> Clip | None:
    place = reel.places([label])
    left, top = np.maximum(place[0, 1:] - _CLIP_PX / 2, 0).astype(int)
    footage = [
        (frame, image[top : top + _CLIP_PX, left : left + _CLIP_PX].copy())
        for frame in frames_around(label.kind, label.frame, label.frame, reel.interval_s)
        if (image := reel.image(frame)) is not None
    ]
    if len(footage) < 2 or not footage[0][1].size:
        return None
    event, answer = place - [0, left, top], np.array([label.answer])
    return Clip(footage, reel.interval_s, label.kind, event, answer, range(0), False, is_new, fold)


def _whole_clips(labels: list[Label], reel: Reel, is_timed: bool) -> Iterator[Clip]:
    """A complete list holds from its first frame to its last. Each fold gets a stretch with as many events."""
    labels = sorted(labels, key=lambda label: label.frame)
    starts = [labels[len(labels) * fold // FOLDS].frame for fold in range(FOLDS)]
    images: dict[int, Image | None] = {}
    for fold, (first, stop) in enumerate(pairwise([*starts, labels[-1].frame + 1])):
        frames = frames_around(labels[0].kind, first, stop - 1, reel.interval_s)
        images |= {frame: reel.image(frame) for frame in frames if frame not in images}
        footage = [(frame, image) for frame in frames if (image := images[frame]) is not None]
        events = reel.places([label for label in labels if label.frame in frames])
        if first < stop and len(footage) > 1:
            answers = np.ones(len(events), bool)
            yield Clip(
                footage, reel.interval_s, labels[0].kind, events, answers, range(first, stop), is_timed, True, fold
            )
