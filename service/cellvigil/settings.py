"""The settings. Each is an option of the commands, a key of the TOML file and a keyword of `analyze`."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

import msgspec
from msgspec import Meta, Struct

from cellvigil.errors import CellvigilError
from cellvigil.profiles import ProfileName

PORTS = {
    "publish": "tcp://127.0.0.1:5556",
    "replay": "tcp://127.0.0.1:5557",
    "intake": "tcp://127.0.0.1:5558",
    "http": "127.0.0.1:8750",
}
FINEST_PIXEL_UM, COARSEST_PIXEL_UM = 0.05, 7.0
LARGEST_RUN_FILE = 2**14  # bytes, of the settings file of one run
_UNITS = {"s|secs?|seconds?": 1, "m|mins?|minutes?": 60, "h|hrs?|hours?": 3600, "d|days?": 86400}


class Duration(float):
    """Seconds. Written with a unit, since a bare 10 is minutes to one person and seconds to the next."""

    @classmethod
    def parse(cls, value: object) -> "Duration":
        text = f"{value.total_seconds()}s" if isinstance(value, timedelta) else str(value)
        for unit, seconds in _UNITS.items():
            match = re.fullmatch(rf"\s*(\d{{1,9}}(?:\.\d*)?|\.\d+)\s*(?:{unit})\s*", text, re.IGNORECASE)
            if match and float(match[1]) > 0:
                return cls(float(match[1]) * seconds)
        raise ValueError("expected a time above zero with its unit, such as 30s, 10min or 1.5h")


def _about(placeholder: str, description: str, **limits: Any) -> Meta:
    return Meta(title=placeholder, description=description, **limits)


class Settings(Struct, frozen=True, kw_only=True):
    out: Annotated[Path | None, _about("DIR", "folder for the journal and the tables")] = None
    profile: Annotated[
        ProfileName | None, _about("NAME", f"{', '.join(get_args(ProfileName))} (default: the model's, or adherent)")
    ] = None
    model: Annotated[Path | None, _about("DIR", "a model other than the profile's own")] = None
    pixel_size: Annotated[
        Annotated[float, Meta(ge=FINEST_PIXEL_UM, le=COARSEST_PIXEL_UM)] | None,
        _about("UM", "µm per pixel, such as 1.3 (default: from the metadata)"),
    ] = None
    cell_diameter: Annotated[
        Annotated[float, Meta(ge=4, le=500)] | None,
        _about("PX", "where the pixel size is unknown: the diameter of a circle with a typical cell's area"),
    ] = None
    interval: Annotated[
        Duration | None, _about("TIME", "between frames, such as 10min (default: from the metadata)")
    ] = None
    channel: Annotated[str | None, _about("NAME", "the channel to analyse (default: the transmitted-light one)")] = None
    background_channel: Annotated[
        str | None, _about("NAME", "for fluorescence: the channel of the tissue, whose motion is taken out")
    ] = None
    pattern: Annotated[
        Annotated[str, Meta(min_length=1, max_length=500)] | None,
        _about("NAMES", "what file names mean, such as {position}_{channel}_t{time}.tif"),
    ] = None
    finish_after: Annotated[
        Duration | None,
        _about(
            "TIME", "without images, until a run is finished and cannot be continued (default: as Studio's files say)"
        ),
    ] = None
    division_lag: Annotated[Duration, _about("TIME", "until links and divisions are final (default: 60min)")] = (
        Duration(3600)
    )
    death_lag: Annotated[Duration, _about("TIME", "until states and deaths are final (default: 3h)")] = Duration(10800)
    death_stain: Annotated[str | None, _about("NAME", "the channel of a death marker, which then decides death")] = None
    plate_map: Annotated[
        Path | None, _about("CSV", "field or well, condition, dose and control; read again when it changes")
    ] = None
    false_alarms: Annotated[
        float, _about("CHANCE", "of any false death surge in a whole healthy run (default: 0.05)", gt=0, lt=1)
    ] = 0.05
    duration: Annotated[Duration, _about("TIME", "planned, for that chance to be spread over (default: 72h)")] = (
        Duration(259200)
    )
    planned_fields: Annotated[int, _about("N", "likewise (default: the fields seen)", ge=1, le=10**6)] = 1
    confluence: Annotated[
        float, _about("SHARE", "of the image covered at which to alert (default: 0.8)", gt=0, le=1)
    ] = 0.8
    differentiated: Annotated[
        float, _about("SHARE", "of the image covered by myotubes at which to alert (default: 0.2)", gt=0, le=1)
    ] = 0.2
    notify: Annotated[
        list[str], _about("URL", "an Apprise address to send alerts to; may be repeated (default: $CELLVIGIL_NOTIFY)")
    ] = []
    contacts: Annotated[
        Path | None, _about("FILE", "lines of name = 'Apprise address', for a run's own settings file to choose from")
    ] = None
    models: Annotated[Path | None, _about("DIR", "a folder of models, likewise")] = None
    closed_loop: Annotated[
        Path | None, _about("FILE", "what results make the microscope do: take extra images, or pause")
    ] = None
    heartbeat: Annotated[
        Annotated[str, Meta(pattern=r"\Ahttps?://\S+\Z")] | None,
        _about("URL", "fetched every minute while all is well (default: $CELLVIGIL_HEARTBEAT)"),
    ] = None
    outlines: Annotated[bool, _about("", "add the cells' outlines to the provisional tracks")] = False
    picture_gb: Annotated[
        float, _about("GB", "of disk for the pictures of a run that the dashboard shows (default: 4)", ge=0, le=1e6)
    ] = 4.0
    instrument: Annotated[str, _about("NAME", "this microscope's name in messages (default: microscope)")] = (
        "microscope"
    )
    workers: Annotated[
        Annotated[int, Meta(ge=1, le=60)] | None,
        _about("N", "processes that analyse fields side by side (default: half of the cores, 4 at most)"),
    ] = None
    cluster: Annotated[
        Annotated[str, Meta(pattern=r"\A(tcp|tls)://([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}\Z")] | None,
        _about("ADDRESS", "a Dask scheduler whose workers analyse, as tls://HOST:8786 or tcp://127.0.0.1:8786"),
    ] = None
    max_latency: Annotated[
        Duration | None,
        _about("TIME", "a live frame that waits longer is skipped (default: two intervals, at least 10s)"),
    ] = None
    publish: Annotated[str | None, _about("ADDRESS", f"the PUB socket, as in {PORTS['publish']}")] = None
    replay: Annotated[str | None, _about("ADDRESS", f"the replay socket, as in {PORTS['replay']}")] = None
    intake: Annotated[str | None, _about("ADDRESS", f"where attach() sends frames, as in {PORTS['intake']}")] = None
    http: Annotated[str | None, _about("HOST:PORT", f"the dashboard, /metrics and /healthz, as in {PORTS['http']}")] = (
        None
    )
    keys: Annotated[
        Path | None, _about("DIR", "from `cellvigil keys`; needed off loopback (default: $CELLVIGIL_KEYS)")
    ] = None

    def with_ports(self, *names: str) -> "Settings":
        """These settings with the named sockets open, on their usual ports unless others are given."""
        return msgspec.structs.replace(self, **{name: getattr(self, name) or PORTS[name] for name in names})

    def notify_urls(self) -> list[str]:
        return self.notify or os.environ.get("CELLVIGIL_NOTIFY", "").split()

    def heartbeat_url(self) -> str | None:
        url: str | None = self.heartbeat or convert_setting(
            "heartbeat", os.environ.get("CELLVIGIL_HEARTBEAT") or None, ""
        )
        return url

    def folder(self) -> Path:
        if self.out is None:
            raise CellvigilError("There is no folder for the results. Give one with --out DIR.")
        return self.out


SETTING_TYPES = get_type_hints(Settings, include_extras=True)


def option_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def make_settings(given: Mapping[str, object], config: Path | None = None) -> Settings:
    """Values that are `given`, and not None, overrule those of the TOML file."""
    values = _read_config(config) if config else {}
    chosen = {name: convert_setting(name, value, "") for name, value in given.items() if value is not None}
    if chosen.keys() & (scales := {"pixel_size", "cell_diameter"}):
        values = {name: value for name, value in values.items() if name not in scales}
    settings = Settings(**values | chosen)
    if settings.pixel_size and settings.cell_diameter:
        raise CellvigilError("Both --pixel-size and --cell-diameter set the scale. Give only one of them.")
    return settings


def read_toml(path: Path, option: str) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        remedy = f"Check the path after {option}." if option else "Check its permissions."
        raise CellvigilError(f"Cannot read {path} ({error.strerror}). {remedy}") from error
    except (ValueError, RecursionError) as error:
        remedy = "Save it as UTF-8, with lines such as interval = '10min', and text and paths in single quotes."
        raise CellvigilError(f"{path} is not valid TOML ({error}). {remedy}") from error


def _read_config(path: Path) -> dict[str, Any]:
    values = {}
    for key, written in read_toml(path, "--config").items():
        name = key.lower().replace("-", "_")
        if name in values:
            raise CellvigilError(f"{path} sets {key} twice. Remove one of the lines.")
        value = convert_setting(name, written, f" in {path}")
        values[name] = path.parent / value if isinstance(value, Path) else value
    return values


def convert_setting(name: str, value: object, where: str) -> Any:
    if name not in SETTING_TYPES:
        similar = difflib.get_close_matches(name, SETTING_TYPES, n=1)
        remedy = f"Did you mean {similar[0]}?" if similar else f"The settings are: {', '.join(SETTING_TYPES)}."
        raise CellvigilError(f"Unknown setting {name!r}{where}. {remedy}")
    if name == "notify" and isinstance(value, str):
        value = [value]
    try:
        return msgspec.convert(value, SETTING_TYPES[name], strict=False, dec_hook=parse_value)
    except msgspec.ValidationError as error:
        meta = SETTING_TYPES[name].__metadata__[-1]
        usage = f"{option_name(name)} {meta.title}: {meta.description}"
        shown = "That" if name in ("notify", "heartbeat") else repr(value)  # addresses hold secrets
        raise CellvigilError(f"{shown} will not do for {name}{where} ({error}). Use {usage}.") from error


def parse_value(kind: type, value: Any) -> object:
    if kind is Duration:
        return Duration.parse(value)
    if not str(value).isprintable():
        raise ValueError("a backslash in double quotes became a control character; write paths in single quotes")
    return Path(os.path.expanduser(value))  # noqa: PTH111 - pathlib's raises for an unknown user
