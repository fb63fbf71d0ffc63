"""Adapts a model to labels, and tests the outcome on labels that were kept back."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct, structs

from cellvigil.analysis.detection.network import Detector
from cellvigil.analysis.pipeline import Pipeline
from cellvigil.learning.clips import score_clip
from cellvigil.learning.events import DeathLearner, DivisionLearner
from cellvigil.learning.material import Material
from cellvigil.learning.scoring import Score
from cellvigil.learning.stills import FOLDS, Still, score_stills
from cellvigil.model import Method, Model


class Learner(Protocol):
    def fit(self, model: Model, kept_back: int | None) -> Model:
        """The model, changed by the labels of all folds but one."""


CellLearner = Callable[[Model, Sequence[Still]], Learner]


class Lesson(Struct, frozen=True):
    model: str  # the new one's id
    trials: dict[str, dict[str, dict[str, float]]]  # kind of label -> before or after -> figures
    is_no_worse: bool


def teach(
    method: Method, in_use: Model, material: Material, cell_learner: CellLearner, say: Callable[[str], object]
) -> tuple[Model, Lesson]:
    """Starts from the method's model, and compares with the one `in_use`.

    Each fold of the labels is scored by a model that learned from the others. The one returned has learned all.
    """
    learners: list[Learner] = []
    model = method.model
    if material.stills:
        say("Learning what a cell is.")
        learners.append(cell_learner(model, material.stills))
        model = learners[0].fit(model, None)  # events are learned on the cells that it finds
    finder = model
    for kind, learner in (("mitosis", DivisionLearner), ("death", DeathLearner)):
        if clips := [clip for clip in material.clips if clip.kind == kind]:
            say(f"Learning what a {kind} is.")
            learners.append(learner(finder, clips))
            model = learners[-1].fit(model, None)

    say("Testing on labels that are kept back.")
    before, after = _scores(structs.replace(method, model=in_use), material, None), defaultdict[str, Score](Score)
    for fold in range(FOLDS):
        pupil = method.model
        for one in learners:
            pupil = one.fit(pupil, fold)
        for kind, score in _scores(structs.replace(method, model=pupil), material, fold).items():
            after[kind] += score
    trials = {kind: {"before": before[kind].figures(), "after": after[kind].figures()} for kind in before}
    return model, Lesson(model.id, trials, all(after[kind].errors <= before[kind].errors for kind in before))


def _scores(method: Method, material: Material, fold: int | None) -> dict[str, Score]:
    """On the labels that the model in use has not learned from: on others it would win unfairly."""
    scores, pipeline, model = defaultdict[str, Score](Score), Pipeline(method), method.model
    if any(still.is_new.any() for still in material.stills):
        scores["cell"] = score_stills(Detector(model.network, model.weights.zoom), material.stills, fold)
    for clip in material.clips:
        if clip.is_new and fold in (None, clip.fold):
            scores[clip.kind] += score_clip(pipeline, clip)
    return scores
