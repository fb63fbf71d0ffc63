"""The commands that work with labels: train and evaluate."""

from pathlib import Path
from typing import Any

import msgspec

from cellvigil.cli.terminal import console
from cellvigil.errors import CellvigilError
from cellvigil.runtime.journal import FILE
from cellvigil.settings import Settings

_NAMES = {"cell": "Cells", "mitosis": "Divisions", "death": "Deaths", "link": "Links", "area": "Pixels"}


def train(path: Path, settings: Settings, **options: Any) -> None:
    from cellvigil.learning.training import Course, retrain_run, train_on_images

    course = Course(**options)
    if settings.out and settings.out.exists() and not settings.out.is_dir():
        raise CellvigilError(f"{settings.out} is a file, and a model is a folder. Choose another --out.")
    if not (path / FILE).exists():
        lesson = train_on_images(path, course, settings, console.print)
    elif course != Course(fine_tune=course.fine_tune):
        raise CellvigilError(f"{path} is a run, which has its own labels. With label files, give the images instead.")
    else:
        lesson = retrain_run(path, settings.out, course.fine_tune, console.print)
    for kind, trial in lesson.trials.items():
        before, after = (f"F1 {figures['f1']:.3f} ({figures['errors']} wrong)" for figures in trial.values())
        print(f"{_NAMES[kind]}: {before} before, {after} after." + " They are left out." * (kind in lesson.left_out))
    if not (lesson.is_no_worse or course.edcrf):
        print("The new model is worse, so the old one stays" + (f" in {settings.out}." if settings.out else "."))
    elif settings.out:
        print(f"Model {lesson.model} is saved. Use it with --model {settings.out}")
    else:
        print(f"The run uses model {lesson.model} from its next frame on. It is in {path / 'models' / lesson.model}")


def evaluate(folder: Path, truth: Path, radius: float | None, json: bool) -> None:
    from cellvigil.learning import evaluation

    if radius is not None and not 0 < radius < 1000:
        raise CellvigilError("--radius must be a number of pixels between 0 and 1000.")
    scores = evaluation.evaluate(folder, truth, radius)
    if json:
        print(
            msgspec.json.encode({kind: s.figures() | msgspec.structs.asdict(s) for kind, s in scores.items()}).decode()
        )
        return
    for kind, score in scores.items():
        shares = "F1 {f1:.3f}, precision {precision:.3f}, recall {recall:.3f}".format(**score.figures())
        print(f"{_NAMES[kind]}: {shares} ({score.hits} found, {score.false} false, {score.missed} missed).")
