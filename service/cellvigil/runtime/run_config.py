"""The settings file of one run.

Whoever can save images can write it, so it holds no path and no address. It picks models and recipients by name, from
those that the daemon's owner offers.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from cellvigil.codec import pack, unpack
from cellvigil.errors import CellvigilError
from cellvigil.model import Method
from cellvigil.protocol import LONGEST_MARK, RunSummary
from cellvigil.runtime import journal
from cellvigil.runtime.run import Run
from cellvigil.settings import LARGEST_RUN_FILE, Settings, convert_setting, read_toml

log = logging.getLogger(__name__)
FILE = "cellvigil-run.toml"
_SCALE = ("pixel_size", "cell_diameter")
_ANALYSIS = ("profile", "model", "channel", "death_stain", "background_channel", *_SCALE)


class _Wishes(Struct, frozen=True):
    analysis: dict[str, Any] = {}  # as written
    notify: list[str] = []  # names of contacts
    note: str = ""  # what was last said about the file


def read_contacts(path: Path | None) -> dict[str, str]:
    """Apprise addresses by name."""
    contacts = read_toml(path, "--contacts") if path else {}
    if not all(isinstance(url, str) for url in contacts.values()):
        raise CellvigilError(f"{path} is no list of contacts. Write lines such as lab = 'slack://TOKEN/channel'.")
    return contacts


class RunConfig:
    """What the file has asked for is kept in the journal, so a run keeps its settings if the file goes away."""

    def __init__(self, folder: Path, base: Settings, method: Method, method_of: Callable[[Settings], Method]) -> None:
        self.source = folder  # where the file is looked for
        self.settings, self.method, self.addresses = base, method, dict[str, str]()
        self.is_settled = False  # frames have been analysed under these settings
        self.is_outdated = False  # and the file now asks for others
        self._base, self._method_of, self._lock = base, method_of, threading.Lock()
        self._wishes = self._saved = _Wishes()
        self._version: object = None
        if (folder / journal.FILE).exists():
            with closing(journal.Journal(folder, create=True)) as records:
                summary, saved = records.record("summary"), records.record("run config")
            self.is_settled = bool(summary and unpack(summary, RunSummary).frames.get("analysed"))
            if saved:
                self._wishes = self._saved = unpack(saved, _Wishes)
                self.settings, self.method = self._resolve(self._wishes.analysis)
                self.addresses = {n: url for n, url in read_contacts(base.contacts).items() if n in self._wishes.notify}

    def follow(self, run: Run | None, can_start_over: bool = False) -> bool:
        """Take in the file if it or the contacts have changed, and tell `run`. Returns whether they have."""
        version = _version(self.source / FILE), self._base.contacts and _version(self._base.contacts)
        with self._lock:
            if has_changed := bool(version[0]) and version != self._version:
                self._version, self.is_outdated = version, False
                try:
                    note = self._read(can_start_over)
                except CellvigilError as error:
                    note = f"is not used. {error}".replace(str(self.source / FILE), "it")
                    if note[:LONGEST_MARK] != self._wishes.note:
                        log.warning("%s %s", self.source / FILE, note)
                    if isinstance(error.__cause__, OSError):  # a share may be back in a moment
                        self._version, has_changed = None, False
                self._wishes = structs.replace(self._wishes, note=note[:LONGEST_MARK])
            if run and not run.finished and self._wishes != self._saved:
                run.adopt(self.settings, self.method, pack(self._wishes))
                if self._wishes.note != self._saved.note:
                    run.mark(f"{FILE} {self._wishes.note}")
                self._saved = self._wishes
        return has_changed

    def settle(self, run: Run) -> Settings:
        """The settings for a frame that is about to be analysed. They cannot change after that."""
        if not self.is_settled:
            with self._lock:
                self.is_settled = True
                if run.settings != self.settings:
                    run.adopt(self.settings, self.method, pack(self._wishes))
        return self.settings

    def _read(self, can_start_over: bool) -> str:
        path = self.source / FILE
        if not path.is_file() or path.is_symlink() or path.stat().st_size > LARGEST_RUN_FILE:
            raise CellvigilError(f"It must be a plain file of {LARGEST_RUN_FILE} bytes at most.")
        analysis = {key.lower().replace("-", "_"): value for key, value in read_toml(path, "").items()}
        written = analysis.pop("notify", [])
        if unknown := analysis.keys() - set(_ANALYSIS):
            allowed = ", ".join(_ANALYSIS).replace("_", "-")
            raise CellvigilError(f"It cannot set {min(unknown)[:40]!r}. Keep to {allowed} and notify.")
        names, contacts = convert_setting("notify", written, ""), read_contacts(self._base.contacts)
        if not contacts.keys() >= set(names):  # not quoted, since it may be an address with a password
            raise CellvigilError(f"notify takes names from the daemon's --contacts: {', '.join(contacts) or 'none'}.")
        settings, method = self._resolve(analysis)
        self.addresses = {name: contacts[name] for name in names}
        self._wishes = structs.replace(self._wishes, notify=names)
        told = f"Alerts also go to: {', '.join(names) or 'nobody'}."
        if self.is_settled and settings != self.settings:
            self.is_outdated = True
            outcome = "A new run takes over, from the first frame" if can_start_over else "This run cannot change"
            return f"asks for another analysis. {outcome}. {told}"
        self.settings, self.method = settings, method
        self._wishes = structs.replace(self._wishes, analysis=analysis)
        return f"is in use. Profile: {settings.profile}. Model: {method.model.id}. {told}"

    def _resolve(self, analysis: dict[str, Any]) -> tuple[Settings, Method]:
        base, values = self._base, {name: convert_setting(name, value, "") for name, value in analysis.items()}
        if values.keys() >= set(_SCALE):
            raise CellvigilError("Both pixel-size and cell-diameter set the scale. Give only one of them.")
        if values.keys() & set(_SCALE):
            values = dict.fromkeys(_SCALE) | values
        if "model" in values:
            offered = (
                {path.parent.name: path.parent for path in base.models.glob("*/model.json")} if base.models else {}
            )
            if analysis["model"] not in offered:
                names = ", ".join(sorted(offered)) or "none"
                raise CellvigilError(f"model takes the name of a folder in the daemon's --models: {names}.")
            values["model"] = offered[analysis["model"]]
        if "model" in values or values.get("profile", base.profile) != base.profile:
            values = dict.fromkeys(("profile", "model", "background_channel")) | values
        method = self._method_of(settings := structs.replace(base, **values))
        return structs.replace(settings, profile=method.model.weights.profile), method


def _version(path: Path) -> tuple[Path, int, int] | None:
    """None also for an empty file, which is what an editor leaves for a moment while it saves."""
    with suppress(OSError):
        if (stat := path.stat()).st_size:
            return path, stat.st_mtime_ns, stat.st_size
    return None
