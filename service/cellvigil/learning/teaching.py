"""Adapts a model to labels, and tests the outcome on labels that were kept back."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import Struct, structs

from cellvigil.analysis.parts import PROPOSERS, finder_of
from cellvigil.analysis.pipeline import Pipeline
from cellvigil.errors import CellvigilError
from cellvigil.labels import kinds_of
from cellvigil.learning.areas import AreaLearner
from cellvigil.learning.centres import CentreLearner
from cellvigil.learning.clips import Clip, score_clip
from cellvigil.learning.deaths import DeathLearner, SplitLearner
from cellvigil.learning.divisions import DivisionLearner
from cellvigil.learning.links import LinkLearner
from cellvigil.learning.material import Material
from cellvigil.learning.proposals import ProposalLearner
from cellvigil.learning.scoring import Score
from cellvigil.learning.stills import FOLDS, Still, score_stills
from cellvigil.model import Method, Model

Say = Callable[[str], object]
_MOST_STILLS = 40


class Learner(Protocol):
    def fit(self, model: Model, kept_back: int | None) -> Model:
        """The model, changed by the labels of all folds but one."""


CellLearner = Callable[[Model, Sequence[Still]], Learner]


@dataclass(frozen=True)
class _Subject:
    learner: Learner
    test: Callable[[Model, int | None], Score]  # on one fold, or on all


class Lesson(Struct, frozen=True):
    model: str  # the new one's id
    trials: dict[str, dict[str, dict[str, float]]]  # kind of label -> before or after -> figures
    is_no_worse: bool
    left_out: list[str]  # the kinds that made it worse, and that it has not learned


def teach(
    method: Method, in_use: Model, material: Material, cell_learner: CellLearner | None, say: Say
) -> tuple[Model, Lesson]:
    """Starts from the method's model, and compares with the one `in_use`.

    Each fold of the labels is scored by a model that learned from the others. The one returned has learned all.
    """
    model, subjects = learn(method, material, cell_learner, say)
    say("Testing on labels that are kept back.")
    before = {kind: subject.test(in_use, None) for kind, subject in subjects.items()}
    before, trials = {kind: score for kind, score in before.items() if score != Score()}, dict[str, Any]()
    for is_last_try in (False, True):
        after = defaultdict[str, Score](Score)
        for fold in range(FOLDS):
            pupil = _fitted(method.model, subjects, fold)
            for kind in before.keys() & subjects.keys():
                after[kind] += subjects[kind].test(pupil, fold)
        trials |= {
            kind: {"before": before[kind].figures(), "after": after[kind].figures()} for kind in before if kind in after
        }
        worse = [kind for kind in after if after[kind].errors > before[kind].errors]
        # What the model in use has learned of a kind would go with it, so only a first lesson can leave one out.
        if is_last_try or len(worse) in (0, len(after)) or in_use.id != method.model.id:
            break
        subjects = {kind: subject for kind, subject in subjects.items() if kind not in worse}
        model = _fitted(method.model, subjects, None)
    return model, Lesson(model.id, trials, not worse, [kind for kind in trials if kind not in subjects])


def _fitted(model: Model, subjects: dict[str, _Subject], kept_back: int | None) -> Model:
    for subject in subjects.values():
        model = subject.learner.fit(model, kept_back)
    return model


def learn(
    method: Method, material: Material, cell_learner: CellLearner | None, say: Say
) -> tuple[Model, dict[str, _Subject]]:
    """Each kind of label is learned with the model that those before it have made."""
    model, subjects, profile = method.model, dict[str, _Subject](), method.model.weights.profile

    def study(kind: str, make: Callable[[], _Subject]) -> None:
        nonlocal model
        say(f"Learning from the {kind} labels.")
        subjects[kind] = make()
        model = subjects[kind].learner.fit(model, None)

    def cells() -> _Subject:
        stills = material.stills[:: -(-len(material.stills) // _MOST_STILLS) if model.weights.births.state.size else 1]
        learner = (cell_learner or (ProposalLearner if profile in PROPOSERS else CentreLearner))(model, stills)
        return _Subject(learner, lambda pupil, fold: score_stills(finder_of(pupil), stills, fold))

    def events(learner: Callable[[Model, Sequence[Clip]], Learner], clips: list[Clip]) -> _Subject:
        def test(pupil: Model, fold: int | None) -> Score:
            """Not on what the model in use has learned, where it would win unfairly."""
            pipeline = Pipeline(structs.replace(method, model=pupil))
            return sum((score_clip(pipeline, c) for c in clips if c.is_new and fold in (None, c.fold)), Score())

        return _Subject(learner(model, clips), test)

    births, deaths = ([clip for clip in material.clips if clip.kind == kind] for kind in ("mitosis", "death"))
    for kind, examples in (("cell", material.stills), ("mitosis", births), ("death", deaths)):
        if examples and kind not in kinds_of(profile):
            raise CellvigilError(f"The {profile} profile cannot learn from {kind} labels. Leave them out.")
    if material.masks:
        study("area", lambda: _Subject(areas := AreaLearner(model, material.masks), areas.score))
    if material.stills:
        study("cell", cells)
    if tracked := [still for still in material.stills if still.tracks]:
        study("link", lambda: _Subject(links := LinkLearner(model, tracked), links.score))
    if births:
        study("mitosis", lambda: events(DivisionLearner, births))
    if deaths:
        study("death", lambda: events(SplitLearner if profile in PROPOSERS else DeathLearner, deaths))
    return model, subjects
