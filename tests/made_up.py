"""Fields and runs whose every cell is written down."""

from contextlib import closing

from cellvigil.frames import Stamp
from cellvigil.messages import Area, Death, FrameReport, Mark, Mitosis, Tracks
from cellvigil.results.history import Camera, History
from cellvigil.runtime.daemon import method_of
from cellvigil.runtime.run import Run
from cellvigil.settings import Settings

HOSTILE = "=_a $\\nosuch$ <script>&\"'\x07 µM 细胞"
_STATES = {"s": "spread", "r": "rounded", "d": "dead"}


def field(lives, parents=None, lost=(), name="p0", label="A1", place=None, delay_s=0):
    """`lives` gives each track a letter per hourly frame: spread, rounded, dead or blank. A blank frame is dark.

    Tracks in `lost` vanish mid-field. Cells stand in a row, unless `place(track, frame)` says where.
    """
    parents, messages, column = parents or {}, [], {track: at for at, track in enumerate(lives)}
    place = place or (lambda track, _: (10.0 + 20 * (column[track] % 10), 10.0 + 20 * (column[track] // 10)))
    for frame in range(max(map(len, lives.values()))):
        about = Stamp(name, label, frame, frame * 3600.0 + delay_s).header()
        states = {track: _STATES[life[frame]] for track, life in lives.items() if life[frame : frame + 1].strip()}
        if not states:
            messages.append(FrameReport(**about, status="rejected", reason="dark: 3% of the usual"))
            continue
        x, y = map(list, zip(*(place(track, frame) for track in states), strict=True))
        cells = {"track": list(states), "x": x, "y": y, "area": [100.0] * len(x), "state": list(states.values())}
        gone = [track for track in lost if len(lives[track]) == frame]
        messages += [FrameReport(**about, status="analysed", live=1), Tracks(**about, **cells, final=True, lost=gone)]
        where = dict(about, x=10.0, y=10.0, stage_um=None, probability=1.0, decided_frame=frame)
        for track, life in lives.items():
            if life[frame - 1 : frame + 1] in ("sd", "rd"):
                messages.append(Death(**where, track=track))
            if len(life) == frame and (daughters := tuple(t for t, parent in parents.items() if parent == track)):
                messages.append(Mitosis(**where, track=track, daughters=daughters, candidate=""))
    return messages


def myotubes(shares, name="p0", label="A1"):
    """An image of 200 x 100 px each hour, which is covered from its left edge."""
    for frame, share in enumerate(shares):
        about, edge = Stamp(name, label, frame, frame * 3600.0).header(), 200.0 * share
        yield FrameReport(**about, status="analysed")
        outline = [(0, 0), (edge, 0), (edge, 99), (0, 99)]
        scale = {"area_um2": 100 * edge, "size": (200, 100), "pixel_size_um": 1.0}
        yield Area(**about, **scale, kind="myotube", fraction=share, outlines=[outline])


def history(messages, shape=(60, 220), pixel_um=None):
    return History.of(((message, True) for message in messages), Camera(shape, pixel_um))


def journal(folder, messages, marks=(), **settings):
    """A finished run without pictures or saved states. `marks` are (frame, text)."""
    given = Settings(**settings)
    with closing(Run(folder, "made-up", given, method_of(given), lambda *_: None)) as run:
        for message in [*messages, *(Mark(text=text, frame=frame, time_s=frame * 3600.0) for frame, text in marks)]:
            run.commit([message])
        run.finish()
    return folder
