"""Training from files, and retraining a run on the answers given in its dashboard."""

from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import structs

from cellvigil.errors import CellvigilError
from cellvigil.labels import Label, kinds_of
from cellvigil.learning.masks import masked_images
from cellvigil.learning.material import Material, gather
from cellvigil.learning.reels import reels_of_run, reels_of_series
from cellvigil.learning.teaching import CellLearner, Lesson, Say, teach
from cellvigil.model import Method, Model, blank_weights
from cellvigil.runtime import answers, catalogue, models
from cellvigil.runtime.daemon import method_of
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.pictures import Pictures
from cellvigil.runtime.series import open_series
from cellvigil.settings import Settings, option_name
from cellvigil.sources.labelfiles import read_labels

_LEAST_FOR_EDCRF, _MOST_ANCHORS = 30, 12


@dataclass(frozen=True)
class Course:
    """The options of `train` that say what is to be learned, and how."""

    cells: Path | None = None
    events: Path | None = None
    masks: Path | None = None
    mask_channel: str | None = None
    tracks: bool = False
    edcrf: bool = False
    fine_tune: bool = False

    def check(self, profile: str) -> None:
        needs = {
            "masks": ("wound", "myotube"),
            "mask_channel": ("wound", "myotube"),
            "tracks": ("fluorescence",),
            "edcrf": ("classic",),
            "fine_tune": ("adherent", "wound"),
        }
        for name, profiles in needs.items():
            if getattr(self, name) and profile not in profiles:
                raise CellvigilError(f"{option_name(name)} is for --profile {' or '.join(profiles)}, not {profile}.")
        for name, other in (("tracks", "cells"), ("edcrf", "events")):
            if getattr(self, name) and not getattr(self, other):
                raise CellvigilError(f"{option_name(name)} needs {option_name(other)} CSV.")


def train_on_images(path: Path, course: Course, settings: Settings, say: Say) -> Lesson:
    """Writes the model into `settings.out`."""
    out, method = settings.folder(), method_of(settings)
    settings, in_use = structs.replace(settings, profile=method.model.weights.profile), method.model
    course.check(in_use.weights.profile)
    material, has_masks = Material([], [], []), course.masks or course.mask_channel
    if course.cells or course.events or method.death_stain:
        with open_series([path], settings, is_movie=bool(course.events or method.death_stain)) as series:
            labels = read_labels(course.cells, "cell", series.size == 1, course.tracks) if course.cells else {}
            labels |= read_labels(course.events, None) if course.events else {}
            found, reels = reels_of_series(series, settings, labels, method if method.death_stain else None)
        material = gather(found, reels, is_timed=not method.death_stain)
    elif not has_masks:
        raise CellvigilError("There is nothing to learn from. Give --cells CSV, --events CSV, a stain or masks.")
    if has_masks:
        with open_series([path], settings, is_movie=False) as series:
            material.masks.extend(masked_images(series, settings, course.masks, course.mask_channel))
    if course.edcrf:
        if sum(len(clip.events) for clip in material.clips if clip.kind == "mitosis") < _LEAST_FOR_EDCRF:
            raise CellvigilError(
                f"--edcrf learns from nothing, and needs {_LEAST_FOR_EDCRF} labelled divisions or more."
            )
        births = blank_weights("classic", "edcrf").births
        method = structs.replace(method, model=Model(b"", structs.replace(in_use.weights, births=births)))
    model, lesson = _teach(method, in_use, material, course.fine_tune, say)
    _save(model if lesson.is_no_worse or course.edcrf else None, in_use, out)
    return lesson


def retrain_run(folder: Path, out: Path | None, fine_tune: bool, say: Say) -> Lesson:
    """Without `out`, a model that is no worse is swapped in. With it, the run stays as it is."""
    with closing(Journal(folder)) as journal, closing(Pictures(folder)) as pictures:
        catalogue.catch_up(journal)
        method, in_use = models.given_method(journal), models.model_in_use(folder, journal)
        Course(fine_tune=fine_tune).check(in_use.weights.profile)
        labels, reels = answers.answers(journal), reels_of_run(journal, pictures)
        if method.death_stain:  # it decides the deaths, so answers about them could change nothing in this run
            labels = [label for label in labels if label.kind != "death"] + (_stained(journal) if out else [])
        labels = [label for label in labels if label.kind in kinds_of(in_use.weights.profile)]
        learned = set() if out else answers.learned_by(journal, in_use.id)
        if learned and learned == set(labels):
            raise CellvigilError("The model in use has learned all of these labels. Add some, and retrain.")
        anchors = _anchors(journal, pictures, labels)
        usable = [label for label in (*labels, *anchors) if label.field in reels]
        material = gather(usable, reels, {*learned, *anchors}, is_timed=False)
        start = method.model if out else in_use
        model, lesson = _teach(method, start, material, fine_tune, say)
        if out:
            _save(model if lesson.is_no_worse else None, start, out)
            return lesson
        if lesson.is_no_worse:
            answers.put_learned(journal, model.id, labels)
            models.swap_in(folder, journal, model)
        journal.put_record(answers.LESSON, msgspec.json.encode(lesson))
    return lesson


def _save(better: Model | None, old: Model, out: Path) -> None:
    """A model that is in `out` already gives way only to a better one."""
    if better or not (out / "model.json").exists():
        (better or old).save(out)


def _teach(method: Method, in_use: Model, material: Material, fine_tune: bool, say: Say) -> tuple[Model, Lesson]:
    if not (material.stills or material.clips or material.masks):
        raise CellvigilError("There are no labels with images to learn from. Answer some cases in the dashboard.")
    cell_learner: CellLearner | None = None
    if fine_tune:
        if not material.stills:
            raise CellvigilError("--fine-tune learns from dots on cells. Give --cells CSV.")
        try:
            from cellvigil.learning.tuning import Tuner
        except ImportError as error:
            raise CellvigilError(
                '--fine-tune needs PyTorch. Install it with: pip install "cellvigil[train]"'
            ) from error
        cell_learner = Tuner
    return teach(structs.replace(method, death_stain=False, outlines=False), in_use, material, cell_learner, say)


def _anchors(journal: Journal, pictures: Pictures, labels: list[Label]) -> list[Label]:
    """Events that the run is surest of. Answers are about hard cases, and alone would let it forget the easy ones."""
    anchors = list[Label]()
    for kind in ("mitosis", "death"):
        query = (
            "SELECT field, frame, x, y FROM cases WHERE kind = ? AND reported = 1 ORDER BY certainty DESC LIMIT 2000"
        )
        sure = (Label(field, frame, x, y, kind, True) for field, frame, x, y in journal.execute(query, kind).fetchall())
        free = (
            a
            for a in sure
            if a not in labels and a.negated() not in labels and pictures.frames(a.field, a.frame, a.frame)
        )
        anchors += islice(free, min(sum(a.kind == kind and a.answer is not None for a in labels), _MOST_ANCHORS))
    return anchors


def _stained(journal: Journal) -> list[Label]:
    query = "SELECT field, frame, x, y FROM cases WHERE kind = 'death' AND reported = 1"
    return [Label(field, frame, x, y, "death") for field, frame, x, y in journal.execute(query)]
