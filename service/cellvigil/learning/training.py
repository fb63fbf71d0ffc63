"""Training from files, and retraining a run on the answers given in its dashboard."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import structs

from cellvigil.errors import CellvigilError
from cellvigil.labels import Label
from cellvigil.learning.centres import CentreLearner
from cellvigil.learning.material import Material, gather
from cellvigil.learning.reels import reels_of_run, reels_of_series
from cellvigil.learning.teaching import CellLearner, Lesson, teach
from cellvigil.model import Method, Model
from cellvigil.runtime import answers, catalogue, models
from cellvigil.runtime.daemon import method_of
from cellvigil.runtime.journal import Journal
from cellvigil.runtime.pictures import Pictures
from cellvigil.runtime.series import open_series
from cellvigil.settings import Settings
from cellvigil.sources.labelfiles import read_labels

Say = Callable[[str], object]


def train_on_images(
    path: Path, cells: Path | None, events: Path | None, settings: Settings, fine_tune: bool, say: Say
) -> Lesson:
    """Writes into `settings.out` the new model or, if that is worse, the one that it started from."""
    out, method = settings.folder(), method_of(settings)
    if not (cells or events or method.death_stain):
        raise CellvigilError("There is nothing to learn from. Give --cells CSV, --events CSV or --death-stain NAME.")
    with open_series([path], settings, is_movie=bool(events or method.death_stain)) as series:
        labels = read_labels(cells, "cell", series.size == 1) if cells else {}
        labels |= read_labels(events, None) if events else {}
        found, reels = reels_of_series(series, settings, labels, method if method.death_stain else None)
    material = gather(found, reels, is_timed=not method.death_stain)
    model, lesson = _teach(method, method.model, material, fine_tune, say)
    (model if lesson.is_no_worse else method.model).save(out)
    return lesson


def retrain_run(folder: Path, out: Path | None, fine_tune: bool, say: Say) -> Lesson:
    """Without `out`, a model that is no worse is swapped in. With it, the run stays as it is."""
    with closing(Journal(folder)) as journal, closing(Pictures(folder)) as pictures:
        catalogue.catch_up(journal)
        method, in_use = models.given_method(journal), models.model_in_use(folder, journal)
        labels, reels = answers.answers(journal), reels_of_run(journal, pictures)
        if method.death_stain:  # it decides the deaths, so answers about them could change nothing in this run
            labels = [label for label in labels if label.kind != "death"] + (_stained(journal) if out else [])
        learned = set() if out else answers.learned_by(journal, in_use.id)
        if learned and learned.issuperset(labels):
            raise CellvigilError("The model in use has learned all of these labels. Add some, and retrain.")
        material = gather([label for label in labels if label.field in reels], reels, learned, is_timed=False)
        start = method.model if out else in_use
        model, lesson = _teach(method, start, material, fine_tune, say)
        if out:
            (model if lesson.is_no_worse else start).save(out)
            return lesson
        if lesson.is_no_worse:
            answers.put_learned(journal, model.id, labels)
            models.swap_in(folder, journal, model)
        journal.put_record(answers.LESSON, msgspec.json.encode(lesson))
    return lesson


def _teach(method: Method, in_use: Model, material: Material, fine_tune: bool, say: Say) -> tuple[Model, Lesson]:
    if not (material.stills or material.clips):
        raise CellvigilError("There are no labels with images to learn from. Answer some cases in the dashboard.")
    cell_learner: CellLearner = CentreLearner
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


def _stained(journal: Journal) -> list[Label]:
    query = "SELECT field, frame, x, y FROM cases WHERE kind = 'death' AND reported = 1"
    return [Label(field, frame, x, y, "death") for field, frame, x, y in journal.execute(query)]
