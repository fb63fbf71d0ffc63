"""The rules that watch what becomes of the frames themselves, so that a run which yields nothing is not quiet."""

from collections.abc import Iterator

from msgspec import Struct

from cellvigil.messages import Alert, FrameReport

FOCUS, REJECTED, OVERLOAD = RULES = "focus_lost", "frames_rejected", "overload"
WHOLE_RUN = "run"  # a scope
_OUT_OF_FOCUS, _IN_FOCUS = 0.6, 0.75  # of the best sharpness of late
_IN_A_ROW = {FOCUS: 3, REJECTED: 4}  # three odd frames are rejected before a new setting is accepted
_LEAST_CALM = 20  # frames


class Imaging(Struct):
    streaks: dict[str, dict[str, int]] = {}  # rule -> field -> frames in a row for which its sign held
    calm: int | None = None  # frames since the last that was skipped; None unless overloaded

    def add(self, report: FrameReport, fields: int) -> Iterator[Alert]:
        def alert(rule: str, scope: str, firing: bool, message: str, plate_wide: bool = False) -> Alert:
            return Alert(
                rule=rule,
                scope=scope,
                state="firing" if firing else "resolved",
                frame=report.frame,
                time_s=report.time_s,
                message=message,
                plate_wide=plate_wide,
            )

        if report.status == "skipped":
            if self.calm is None:
                remedy = "Give cellvigil more --workers or a faster PC; `analyze` can do every frame afterwards."
                yield alert(OVERLOAD, WHOLE_RUN, True, f"Frames are being skipped ({report.reason}). {remedy}")
            self.calm = 0
            return
        if self.calm is not None:
            self.calm += 1
            if self.calm >= max(2 * fields, _LEAST_CALM):
                self.calm = None
                yield alert(OVERLOAD, WHOLE_RUN, False, "No more frames are being skipped.")

        name, is_blurred, is_good = report.label, report.reason.startswith("blurred"), report.status == "analysed"
        focus = 1.0 if report.focus is None else report.focus
        signs = (
            (FOCUS, is_blurred or focus < _OUT_OF_FOCUS, is_good and focus >= _IN_FOCUS),
            (REJECTED, not is_good and not is_blurred, is_good),
        )
        texts = {
            FOCUS: (f"{name} is out of focus, or has lost its cells.", f"{name} is in focus again."),
            REJECTED: (f"The frames of {name} cannot be used ({report.reason}).", f"{name} is analysed again."),
        }
        for rule, holds, is_over in signs:
            streaks = self.streaks.setdefault(rule, {})
            if holds:
                streaks[report.field] = streaks.get(report.field, 0) + 1
                if streaks[report.field] == _IN_A_ROW[rule]:
                    is_wide = fields >= 4 and len(streaks) > fields / 2
                    yield alert(
                        rule, report.field, True, texts[rule][0] + " So is most of the plate." * is_wide, is_wide
                    )
            elif is_over and streaks.pop(report.field, 0) >= _IN_A_ROW[rule]:
                yield alert(rule, report.field, False, texts[rule][1])
