"""All that is kept of a field from one frame to the next."""

import cv2
import numpy as np
from msgspec import Struct, field

from cellvigil.analysis.assays.wound import Closure
from cellvigil.analysis.events.cascade import Births
from cellvigil.analysis.events.fates import Fates
from cellvigil.analysis.events.stain import Onset, Stain
from cellvigil.analysis.imaging.motion import Tissue
from cellvigil.analysis.imaging.quality import Quality
from cellvigil.analysis.observation import Observation
from cellvigil.analysis.timing import Timing
from cellvigil.analysis.tracking.lineage import Lineage
from cellvigil.arrays import Bools, Floats, Image, Ints
from cellvigil.frames import Picture

_JPEG_QUALITY = 80


class Recent(Struct):
    """An observation, and what was said of it provisionally."""

    seen: Observation
    births: Births
    issued: Ints  # of each cell: the id first given to it in this frame, or NO_TRACK
    is_round: Bools
    rounding: Ints  # the cells announced as rounding up
    tracks: Ints | None = None  # of each cell, once its links are final


class Rounding(Struct, frozen=True):
    """An announced candidate that waits for its track's state."""

    frame: int
    row: int
    track: int
    point: Floats


class FieldState(Struct):
    timing: Timing
    quality: Quality = field(default_factory=Quality)
    images: list[Image] = []
    recent: list[Recent] = []
    linked: int = 0  # how many of `recent` have final links; they stay for the candidates' windows
    lineage: Lineage = field(default_factory=Lineage)
    fates: Fates = field(default_factory=Fates)
    roundings: list[Rounding] = []
    stain: Stain = field(default_factory=Stain)
    onsets: list[Onset] = []  # of the stain, waiting for their frames' tracks
    newest_frame: int = -1
    rays: Ints = field(default_factory=lambda: np.empty((0, 0), np.uint8))  # of the newest frame's cells
    tissue: Tissue = field(default_factory=Tissue)
    unwarped: Image | None = None  # the newest image, if `images` has it warped
    closure: Closure = field(default_factory=Closure)

    def picture(self) -> Picture:
        """Of the newest frame."""
        image = self.images[0] if self.images else self.stain.image
        image = image if self.unwarped is None else self.unwarped
        jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()
        (height, width), seen = self.quality.shape, self.recent[-1].seen if self.recent else None
        centres = (seen.view.pixels(seen.cells.centres) + 0.5) / seen.view.zoom - 0.5 if seen else np.empty((0, 2))
        return Picture(jpeg, (width / image.shape[1], height / len(image)), centres.astype(np.float32), self.rays)
