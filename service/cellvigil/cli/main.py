"""The commands and their options. What a command needs is imported when it runs, so that `--help` is quick."""

import argparse
import logging
import os
import re
import sqlite3
import sys
from collections.abc import Sequence
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, NoReturn

from cellvigil.errors import CellvigilError
from cellvigil.settings import SETTING_TYPES, make_settings, option_name

_IMAGES = ("out", "profile", "model", "pixel_size", "cell_diameter", "channel")
_ANALYSIS = (*_IMAGES, "interval", "division_lag", "death_lag", "death_stain", "background_channel", "outlines")
_ALERTS = ("plate_map", "false_alarms", "duration", "planned_fields", "confluence", "differentiated", "notify")
_DAEMON = (*_ALERTS, "picture_gb", "instrument", "workers", "cluster", "publish", "replay", "http", "keys")
_LIVE = (*_ANALYSIS, *_DAEMON, "max_latency", "heartbeat", "contacts", "models")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"(\w+://)\S+", r"\1...", message)  # an address given in the wrong place holds secrets
        raise CellvigilError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="cellvigil", description="Tracks cells, detects division and death, and raises alerts.")
    parser.add_argument("--version", action="version", version=f"cellvigil {metadata.version('cellvigil')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, module: str, summary: str, *settings: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(command=(module, name.replace("-", "_")))
        if settings:
            sub.add_argument("--config", type=Path, metavar="FILE", help="a TOML file with any of these settings")
        for setting in settings:
            meta = SETTING_TYPES[setting].__metadata__[-1]
            kind: dict[str, Any] = {"metavar": meta.title} if meta.title else {"action": "store_const", "const": True}
            kind |= {"action": "append"} if setting == "notify" else {}
            sub.add_argument(option_name(setting), help=meta.description, **kind)
        return sub

    demo = command(
        "demo",
        "live",
        "Watch a simulated plate, whose well B2 gets a drug.",
        "out",
        "profile",
        "model",
        "outlines",
        *_DAEMON,
    )
    demo.add_argument("--fast", action="store_true", help="run to the end without waiting, and exit")
    watch = command(
        "watch", "live", "Follow what Micro-Manager Studio saves, or any folder.", *_LIVE, "pattern", "finish_after"
    )
    watch.add_argument("path", type=Path, metavar="PATH", help="Studio's save root, one acquisition, or a folder")
    acquire = command(
        "acquire", "live", "Run a useq sequence, save its images and analyse them.", *_LIVE, "closed_loop"
    )
    acquire.add_argument("sequence", type=Path, metavar="SEQUENCE", help="a useq MDASequence, as YAML or JSON")
    acquire.add_argument("--mm-config", type=Path, metavar="FILE", required=True, help="Micro-Manager's .cfg file")
    command("serve", "live", "Analyse the frames that cellvigil.attach(core) sends.", *_LIVE, "intake")
    analyze = command(
        "analyze", "recorded", "Analyse finished data and write the tables.", *_ANALYSIS, *_DAEMON, "pattern"
    )
    analyze.add_argument(
        "paths", type=Path, nargs="+", metavar="PATH", help="an acquisition, or several that continue each other"
    )
    preview = command(
        "preview",
        "recorded",
        "Find the cells in each image on its own, and draw them.",
        *_IMAGES,
        "interval",
        "pattern",
    )
    preview.add_argument("path", type=Path, metavar="PATH", help="an acquisition, or any images")
    listen = command("listen", "remote", "Print a daemon's messages as JSON lines.", "replay", "keys")
    listen.add_argument(
        "prefixes", nargs="*", metavar="PREFIX", help="only topics that begin so, such as event/ or alert/"
    )
    listen.add_argument(
        "--run", metavar="ID", help="only this run, and exit at its end (default: the newest and later ones)"
    )
    listen.add_argument("--after", type=int, default=0, metavar="SEQ", help="with --run: start after this message")
    status = command("status", "remote", "Summarise a running daemon.", "replay", "keys")
    status.add_argument("--json", action="store_true", help="print the summary as JSON")
    mark = command(
        "mark", "remote", "Note a moment, such as the addition of a drug, in the running experiment.", "replay", "keys"
    )
    mark.add_argument("text", metavar="TEXT", help="what happened")
    command("resume", "remote", "Go on with an acquisition that the closed loop has paused.", "replay", "keys")
    fleet = command("fleet", "live", "Show the daemons of several microscopes on one page.", "http", "keys")
    fleet.add_argument("file", type=Path, metavar="FILE", help="TOML, with the url and keys of each daemon")
    keys = command("keys", "remote", "Make the keys that a daemon needs to listen beyond this computer.")
    keys.add_argument("folder", type=Path, nargs="?", default="cellvigil-keys", metavar="DIR", help="a new folder")
    command("notify-test", "remote", "Send a test notification.", "notify", "instrument")
    export = command(
        "export", "exporting", "Write a run's tables, tracks or movies, also while it goes on.", "plate_map"
    )
    export.add_argument("folder", type=Path, metavar="DIR", help="the run's folder")
    export.add_argument(
        "--format",
        choices=["csv", "parquet", "ctc", "geff", "trackmate", "mp4", "gif"],
        default="csv",
        help="(default: csv)",
    )
    export.add_argument(
        "--field", action="append", metavar="NAME", help="only this field, by id or label; may be repeated"
    )
    report = command("report", "exporting", "Write one page with a run's figures, and summary.csv.", "plate_map")
    report.add_argument("folder", type=Path, metavar="DIR", help="the run's folder")
    report.add_argument(
        "--treated-at", metavar="WHEN", help="a mark's text, or a time such as 5h (default: the first mark)"
    )
    view = command("view", "recorded", "Show the dashboard of a run that is not going on.", "http", "keys")
    view.add_argument("folder", type=Path, metavar="DIR", help="the run's folder, or one with several runs")
    train = command(
        "train", "teaching", "Adapt a model to your own cells.", *_IMAGES, "interval", "pattern", "death_stain"
    )
    train.add_argument(
        "path", type=Path, metavar="PATH", help="images, or a run's folder with labels from its dashboard"
    )
    train.add_argument("--cells", type=Path, metavar="CSV", help="frame, x, y of every cell in some frames")
    train.add_argument("--events", type=Path, metavar="CSV", help="frame, x, y, kind of divisions and deaths")
    train.add_argument("--fine-tune", action="store_true", help="train the whole network; needs the `train` extra")
    train.add_argument("--tracks", action="store_true", help="for fluorescence: the dots' column `track` follows cells")
    train.add_argument("--masks", type=Path, metavar="PATH", help="for wound and myotube: a mask image for each frame")
    train.add_argument("--mask-channel", metavar="NAME", help="likewise: a stain of the myotubes, in place of masks")
    train.add_argument("--edcrf", action="store_true", help="for classic: bright patches and EDCRF decide divisions")
    evaluate = command("evaluate", "teaching", "Score results against labels.")
    evaluate.add_argument("folder", type=Path, metavar="DIR", help="the results of analyze or preview")
    evaluate.add_argument("truth", type=Path, metavar="TRUTH", help="a CSV of labels, or a folder of such tables")
    evaluate.add_argument("--radius", type=float, metavar="PX", help="of a match (default: from the cells' size)")
    evaluate.add_argument("--json", action="store_true", help="print the scores as JSON")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    # Work is shared out by process. Idle threads of the linear-algebra libraries would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYMM_LOG_LEVEL", "ERROR")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a damaged image is reported with its frame
    try:
        options = vars(build_parser().parse_args(arguments))
        module, name = options.pop("command")
        given = {setting: options.pop(setting) for setting in SETTING_TYPES if setting in options}
        if given:
            options["settings"] = make_settings(given, options.pop("config"))
        getattr(import_module(f"cellvigil.cli.{module}"), name)(**options)
    except CellvigilError as error:
        return _fail(str(error))
    except BrokenPipeError:  # as in `cellvigil listen | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (OSError, sqlite3.DatabaseError) as error:
        return _fail(f"{error}. Check the file's permissions and the free disk space, then run the command again.")
    except KeyboardInterrupt:
        pass
    return 0


def _fail(text: str) -> int:
    print("cellvigil:", " ".join(text.splitlines()), file=sys.stderr)
    return 1
