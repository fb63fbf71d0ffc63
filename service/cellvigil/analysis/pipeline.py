"""The analysis of one field: detect cells, score candidates, link, label states.

A frame passes three fronts. At the newest it gets cells, provisional links and candidates. A division lag
behind, its candidates are validated and its links are made again, for good. A death lag behind, its states settle.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import structs
from scipy.special import expit

from cellvigil.analysis import reports, stain_only
from cellvigil.analysis.assays.areas import figures_of, find_area
from cellvigil.analysis.crf.states import DEAD, ROUNDED, SPREAD, states_at_a_glance
from cellvigil.analysis.detection.heads import CLEAR, FRAMES_IN
from cellvigil.analysis.detection.regions import cast_rays, trace_outlines
from cellvigil.analysis.events.cascade import Births, find_births
from cellvigil.analysis.events.fates import Rows, Settled, deadness_of
from cellvigil.analysis.events.stain import Glow, measure_glow
from cellvigil.analysis.final_links import link_through
from cellvigil.analysis.imaging.drift import Drift, measure_drift
from cellvigil.analysis.imaging.flatfield import resample
from cellvigil.analysis.imaging.motion import warp
from cellvigil.analysis.imaging.quality import brightness_of
from cellvigil.analysis.observation import Sight, View, observe, take
from cellvigil.analysis.parts import ASSAYS, apparent_pixel_um, finder_of, judge_of, prepare_image
from cellvigil.analysis.state import FieldState, Recent
from cellvigil.analysis.timing import Timing
from cellvigil.analysis.tracking.lineage import NO_TRACK, rows_of
from cellvigil.arrays import Floats, Image, Ints
from cellvigil.frames import Exposure
from cellvigil.messages import Area, Candidate, Death, FrameReport, Located, Message
from cellvigil.model import Method
from cellvigil.profiles import PROFILES, model_pixel_um

_ROUNDS_UP, _SPREADS_OUT = 0.7, 0.3  # P(rounded); the gap between them keeps one cell from being announced again
_SURE, _LEAST_FOR_DOUBT = 0.6, 20  # a score; cells


class Pipeline:
    """Holds the model and nothing of any field. `step` and `flush` change only the state that they are given."""

    def __init__(self, method: Method) -> None:
        self._weights, self._model_id = method.model.weights, method.model.id
        self._profile, self._judge = self._weights.profile, judge_of(self._weights)
        profile = PROFILES[self._profile]
        self._detector = finder_of(method.model) if profile.has_cells else None
        self._lags, self._outlines = (method.division_lag_s, method.death_lag_s), method.outlines
        self._has_stain, self._compensates = method.death_stain, profile.moves_as_one
        self._by_looks = profile.shows_death and not self._has_stain

    def start(self, interval_s: float) -> FieldState:
        return FieldState(Timing.of(interval_s, *self._lags))

    def step(self, state: FieldState, exposure: Exposure, lap: Callable[[str], None] = lambda _: None) -> list[Message]:
        """Analyse a field's next frame. `lap` is called with the name of each stage as it ends."""
        stamp, quality, timing = exposure.stamp, state.quality, Timing.of(exposure.interval_s, *self._lags)
        state.timing = timing  # an acquisition that continues a run may have another interval

        def rejected(reason: str) -> list[Message]:
            brightness = brightness_of(exposure.planes[0])
            return [FrameReport(**stamp.header(), status="rejected", reason=reason, brightness=brightness)]

        if reason := quality.check_pixels(exposure.planes[0], may_be_blank=exposure.image is None):
            return rejected(reason)
        if exposure.image is None:
            state.newest_frame = stamp.frame
            return self._signed(stain_only.step(state.stain, exposure))
        image, contrast = prepare_image(self._profile, exposure.image, exposure.pixel_size_um)
        view, pixel_um = View.of(stamp, image, exposure.image), apparent_pixel_um(self._profile, exposure.pixel_size_um)
        drift = measure_drift(state.images[0], image) if state.images else Drift(np.zeros(2, np.int64), 0.0)
        if contrast is None:  # fluorescence is dark by nature, and its cells may be all that there is to compare
            quality.brightness = brightness_of(exposure.image)
        elif reason := quality.check_looks(exposure.image, contrast, drift.likeness, stamp.frame - state.newest_frame):
            return rejected(reason)
        # A new place is put beside the old one, so that no track, and no death, runs from one to the other.
        shift = view.size * [-2, 0] if quality.is_elsewhere else drift.shift
        quality.is_elsewhere, state.unwarped, flow = False, None, None
        glow = None if exposure.stain is None else measure_glow(exposure.stain, pixel_um)
        lap("imaging")
        if exposure.background is not None:
            shift, flow = state.tissue.register(resample(exposure.background, pixel_um))
            if flow is not None:
                state.unwarped, image = image, warp(image, flow)
                glow = glow and structs.replace(glow, contrast=warp(glow.contrast, flow))
            lap("motion")
        if self._detector:
            messages = self.advance(state, image, view, shift, glow, lap, flow)
        else:
            state.images, state.newest_frame = [image], stamp.frame
            figures: dict[str, Any] = {"brightness": quality.brightness, "focus": quality.focus}
            messages = [FrameReport(**stamp.header(), status="analysed", decided_through=stamp.frame, **figures)]
        if self._profile in ASSAYS:
            messages.append(self._measure_area(state, image, view))
            lap("area")
        return messages

    def _measure_area(self, state: FieldState, image: Image, view: View) -> Area:
        assay, classifier = ASSAYS[self._profile], self._weights.knows("area")
        assert classifier
        mask = find_area(assay, classifier, assay.describe(image))
        mask = state.closure.follow(mask) if self._profile == "wound" else mask
        figures = figures_of(mask, view, model_pixel_um(self._profile))
        if self._profile == "wound":
            return Area(**figures, **state.closure.add(mask, view.stamp.time_s or 0), kind="wound")
        return Area(**figures, kind="myotube")

    def advance(
        self,
        state: FieldState,
        image: Image,
        view: View,
        shift: Ints,
        glow: Glow | None = None,
        lap: Callable[[str], None] = lambda _: None,
        flow: Floats | None = None,
    ) -> list[Message]:
        """The part of `step` that follows the imaging: `image` is quantised, and has passed the quality check."""
        assert self._detector
        stamp, timing, before = view.stamp, state.timing, state.recent[-1].seen if state.recent else None
        migration = self._weights.knows("migration")
        sight = observe(
            self._detector, migration, image, view, before, state.images, shift, timing.interval_s, lap, flow
        )
        state.images, state.newest_frame = sight.images[: FRAMES_IN - 1], stamp.frame
        state.rays = cast_rays(sight.regions, sight.observation.cells.centres - sight.observation.view.origin)
        messages: list[Message] = [*self._announce(state, sight)]
        lap("candidates")
        if glow is not None:
            state.onsets += state.stain.update(glow, sight.observation.view)
            lap("stain")
        messages += link_through(self._weights, state, stamp.frame - timing.division_lag)
        lap("lineage")
        messages += self._label(state, stamp.frame - timing.death_lag)
        messages[:0] = self._provisional(state, sight)
        lap("states")
        return self._signed(messages)

    def flush(self, state: FieldState) -> list[Message]:
        """Decide all that is open with the frames that there are."""
        if not state.recent:
            return self._signed(stain_only.deaths(state.stain.flush(), state.newest_frame))
        state.onsets += state.stain.flush()
        return self._signed(link_through(self._weights, state, np.inf) + self._label(state, np.inf))

    def _signed(self, messages: list[Message]) -> list[Message]:
        return [structs.replace(m, model=self._model_id) if isinstance(m, Located) else m for m in messages]

    def _announce(self, state: FieldState, sight: Sight) -> list[Candidate]:
        seen, weights = sight.observation, self._weights
        rounded = states_at_a_glance(seen.cells, self._by_looks)[:, ROUNDED]
        if state.recent:
            births = find_births(state.recent[-1].seen, sight, weights)
            was_round = take(state.recent[-1].is_round, seen.back, True)
        else:
            births, was_round = Births(np.empty((0, 3), int), np.empty(0)), np.ones(len(rounded), bool)
        is_round = rounded > np.where(was_round, _SPREADS_OUT, _ROUNDS_UP)
        rounding = np.flatnonzero(is_round & ~was_round)
        state.recent.append(Recent(seen, births, np.full(len(rounded), NO_TRACK), is_round, rounding))
        return [
            reports.candidate(
                seen.view, "rounding", row, seen.cells.centres[row], "announced", rounded[row], seen.frame
            )
            for row in rounding.tolist()
        ] + [
            reports.candidate(seen.view, "birth", row, place, "announced", expit(births.scores[row]), seen.frame)
            for row, place in enumerate(births.places(seen))
        ]

    def _provisional(self, state: FieldState, sight: Sight) -> list[Message]:
        """The final ids, carried to the newest frame along the provisional links."""
        ids = state.lineage.track_of
        for recent in state.recent[state.linked :]:
            ids = take(ids, recent.seen.back, NO_TRACK)
            ids = np.where(ids == NO_TRACK, recent.issued, ids)
        seen, cells = sight.observation, sight.observation.cells
        new = (ids == NO_TRACK) & (cells.scores >= CLEAR)
        ids[new] = state.recent[-1].issued[new] = state.lineage.new_ids(int(new.sum()))
        shown = np.flatnonzero(ids != NO_TRACK)
        states = states_at_a_glance(seen.cells, self._by_looks).argmax(axis=1)
        states = np.where(np.isin(ids, list(state.fates.dead_from)), DEAD, states)[shown]
        outlines = None
        if self._outlines:
            polygons = trace_outlines(sight.regions, len(cells))
            outlines = [list(map(tuple, seen.view.pixels(polygons[row] + seen.view.origin).tolist())) for row in shown]
        spread, rounded, dead = np.bincount(states, minlength=3).tolist()
        confluence = round(float(cells.areas.sum() / seen.view.size.prod()), 4)
        header = seen.view.stamp.header()
        is_judged = len(cells) >= _LEAST_FOR_DOUBT and self._profile != "wound"  # whose area needs no cells
        return [
            FrameReport(
                **header,
                status="analysed",
                live=spread + rounded,
                dead=dead,
                rounded=rounded,
                confluence=confluence,
                doubt=round(float(np.mean(cells.scores < _SURE)), 2) if is_judged else None,
                brightness=state.quality.brightness,
                focus=state.quality.focus,
                decided_through=state.stain.decided_through(state.lineage.frame)
                if self._has_stain
                else state.lineage.frame,
            ),
            reports.tracks(
                seen.view,
                ids[shown],
                cells.centres[shown],
                cells.areas[shown],
                states,
                self._compensates,
                final=False,
                outlines=outlines,
            ),
        ]

    def _label(self, state: FieldState, through_frame: float) -> list[Message]:
        ahead = [recent.seen for recent in state.recent[state.linked - 1 :]]
        interval_s = state.timing.interval_s
        # The tracks of an onset's frame must be final before it can be tied to one.
        due = [onset for onset in state.onsets if onset.view.stamp.frame <= state.lineage.frame]
        state.onsets = [onset for onset in state.onsets if onset.view.stamp.frame > state.lineage.frame]
        deaths = state.fates.stain(due)
        seen, settled = state.fates.settle(
            self._judge, ahead, state.lineage.track_of, through_frame, interval_s, self._by_looks
        )
        messages: list[Message] = [
            Death(**d.view.locate(d.point, d.probability, state.newest_frame), track=d.track, deadness=d.deadness)
            for d in deaths + seen
        ]
        undecided = [frame.rows for frame in settled] + state.fates.pending
        for at, frame in enumerate(settled):
            rows, order = frame.rows, np.argsort(frame.rows.tracks)
            columns = rows.tracks[order], rows.centres[order], rows.areas[order], frame.states[order]
            messages += _judge_roundings(state, frame, undecided[at : at + state.timing.death_lag + 1])
            messages.append(
                reports.tracks(rows.view, *columns, self._compensates, final=True, left=rows.left, lost=rows.lost)
            )
        return messages


def _judge_roundings(state: FieldState, settled: Settled, onward: list[Rows]) -> list[Message]:
    view, messages = settled.rows.view, list[Message]()
    while state.roundings and state.roundings[0].frame == view.stamp.frame:
        rounding = state.roundings.pop(0)
        row = rows_of(settled.rows.tracks, np.array([rounding.track]))
        status: reports.Status = "retracted" if take(settled.states, row, SPREAD)[0] == SPREAD else "confirmed"
        belief = 1 - take(settled.probabilities[:, SPREAD], row, 1)[0]
        more = (
            {"track": rounding.track, "deadness": deadness_of(rounding.track, onward)} if status == "confirmed" else {}
        )
        messages.append(
            reports.candidate(
                view, "rounding", rounding.row, rounding.point, status, belief, state.newest_frame, **more
            )
        )
    return messages
