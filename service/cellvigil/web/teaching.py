"""Takes the user's answers, and retrains on them in a process of its own."""

import csv
import io
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import psutil
from werkzeug.exceptions import BadRequest, Conflict

from cellvigil.labels import Label, frames_around, kinds_of
from cellvigil.results.overlay import acquired_size
from cellvigil.runtime import answers, models
from cellvigil.web.opened import Json, OpenRun


def take_answer(run: OpenRun, label: Label) -> None:
    interval_s = run.place(label.field)["interval_s"] or 600.0
    if label.answer is not None:
        if label.kind not in kinds_of(profile := models.given_method(run.journal).model.weights.profile):
            raise BadRequest(f"The {profile} profile cannot learn from {label.kind} labels.")
        if (picture := run.pictures.get(label.field, label.frame)) is None:
            raise BadRequest(f"No picture of frame {label.frame} is kept, so nothing could be learned from it.")
        if np.greater((label.x, label.y), acquired_size(picture)).any():
            raise BadRequest("That place is outside the image.")
    answers.put_answer(run.journal, label)
    run.pictures.pin(label.field, frames_around(label.kind, label.frame, label.frame, interval_s))


def answers_csv(run: OpenRun) -> str:
    text = io.StringIO()
    rows = ((a.field, a.frame, a.x, a.y, a.kind, "yes" if a.answer else "no") for a in answers.answers(run.journal))
    csv.writer(text).writerows([Label.__struct_fields__[:6], *rows])
    return text.getvalue()


class Trainer:
    """Runs `cellvigil train`, one at a time and at the lowest priority."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._busy_with: Path | None = None
        self._errors: dict[Path, str] = {}

    def start(self, run: OpenRun) -> None:
        with self._lock:
            if self._busy_with:
                raise Conflict("A training is under way. Wait for its end.")
            self._busy_with = run.folder
            self._errors.pop(run.folder, None)
        threading.Thread(target=self._train, args=(run.folder,), name="cellvigil-training", daemon=True).start()

    def undo(self, run: OpenRun) -> None:
        models.undo_swap(run.journal)
        run.journal.put_record(answers.LESSON, b"")
        self._errors.pop(run.folder, None)

    def state(self, run: OpenRun) -> Json:
        is_running = self._busy_with == run.folder  # first, so that a finished training comes with its outcome
        known, lesson = models.taught(run.journal), run.journal.record(answers.LESSON)
        return {
            "running": is_running,
            "error": self._errors.get(run.folder),
            "labels": run.row("SELECT count(*) AS labels FROM answers")["labels"],
            "models": [known.base, *known.ids],
            "lesson": msgspec.Raw(lesson) if lesson else None,
        }

    def _train(self, folder: Path) -> None:
        command = [sys.executable, "-P", "-X", "utf8", "-m", "cellvigil", "train", str(folder.resolve())]
        try:
            with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8") as process:
                with suppress(psutil.Error):
                    process.nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 19))
                complaint = process.communicate()[1].strip().rpartition("\n")[2].removeprefix("cellvigil: ")
            if process.returncode:
                self._errors[folder] = complaint or "The training was ended from outside."
        except OSError as error:
            self._errors[folder] = f"The training cannot start ({error})."
        finally:
            self._busy_with = None
