"""The models that a run has been taught. The journal says which is in use, so any process can swap it."""

from pathlib import Path

from msgspec import Struct

from cellvigil.codec import pack, unpack
from cellvigil.errors import CellvigilError
from cellvigil.model import Method, Model, load_model
from cellvigil.runtime.journal import Journal


class Taught(Struct, frozen=True):
    base: str  # the id of the model that the run was given
    ids: list[str]  # of those swapped in since; the last is in use

    @property
    def in_use(self) -> str:
        return self.ids[-1] if self.ids else self.base


def given_method(journal: Journal) -> Method:
    return unpack(journal.record("method") or b"", Method)


def taught(journal: Journal) -> Taught:
    saved = journal.record("taught")
    return unpack(saved, Taught) if saved else Taught(given_method(journal).model.id, [])


def folder_in_use(run: Path, journal: Journal) -> Path | None:
    """None for the model that the run was given."""
    ids = taught(journal).ids
    return run / "models" / ids[-1] if ids else None


def model_in_use(run: Path, journal: Journal) -> Model:
    folder = folder_in_use(run, journal)
    return load_model(folder) if folder else given_method(journal).model


def begin_with(journal: Journal, method: Method) -> None:
    """A run that is resumed with another --model uses that one."""
    journal.put_record("method", pack(method))
    known = taught(journal)
    journal.put_record("taught", pack(known if known.base == method.model.id else Taught(method.model.id, [])))


def swap_in(run: Path, journal: Journal, model: Model) -> None:
    folder = run / "models" / model.id
    if not (folder / "model.json").exists():  # a worker may be reading it
        model.save(folder)
    with journal.transaction(writes=True):
        known = taught(journal)
        if known.in_use != model.id:
            journal.put_record("taught", pack(Taught(known.base, [*known.ids, model.id])))


def undo_swap(journal: Journal) -> None:
    with journal.transaction(writes=True):
        known = taught(journal)
        if not known.ids:
            raise CellvigilError("There is no swap to undo: the run uses the model that it was given.")
        journal.put_record("taught", pack(Taught(known.base, known.ids[:-1])))
