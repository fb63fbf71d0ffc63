"""Finished data: a folder of images, a folder of such folders, or a multi-page TIFF."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import imagecodecs
import tifffile
from natsort import natsorted, ns

from cellvigil.errors import CellvigilError
from cellvigil.frames import Frame, Stamp, field_id, to_grey
from cellvigil.sources.tiffs import read_stacks

_TIFFS = {".tif", ".tiff"}
_SUFFIXES = _TIFFS | {".png", ".jpg", ".jpeg", ".bmp"}
# Numbers that count something other than time: a channel, a position, a plane, or a well such as B02.
_OTHER_AXIS = re.compile(
    r"(?<![a-z])(?:channel|ch|c|w|position|pos|p|xy|site|s|field|tile|z)_?\d+|(?<![a-z\d])[a-p]\d\d?(?!\d)(?:_\d(?=_))?"
)
_STUDIO_LAYER = re.compile(r"^img_\d{9}_(.*_\d{3})$")  # channel and plane, as Micro-Manager 1.4 names them
Reader = Callable[[Stamp], Frame]


@dataclass(frozen=True)
class Recording:
    """The frames of all fields, time point by time point. Pixels are read as the frames are taken out."""

    fields: list[tuple[str, list[Reader]]]  # label, and a reader for each frame

    def __len__(self) -> int:
        return sum(len(readers) for _, readers in self.fields)

    def __iter__(self) -> Iterator[Frame]:
        for frame in range(max(len(readers) for _, readers in self.fields)):
            for position, (label, readers) in enumerate(self.fields):
                if frame < len(readers):
                    yield _read(
                        readers[frame], Stamp(field_id(position), label, frame, index={"t": frame, "p": position})
                    )


@contextmanager
def open_recording(path: Path, is_movie: bool = True) -> Iterator[Recording]:
    """Unless it `is_movie`, a folder's images need have nothing to do with each other."""
    if not path.exists():
        raise CellvigilError(f"{path} does not exist. Give a folder of images or a multi-page TIFF.")
    with ExitStack() as files:
        if path.is_dir():
            yield _from_folder(path, is_movie)
        elif path.suffix.lower() in _TIFFS:
            try:
                stacks = read_stacks(files.enter_context(tifffile.TiffFile(path)))
            except Exception as error:  # tifffile raises many types on a damaged file
                raise CellvigilError(f"Cannot read {path} as a TIFF ({error}). Copy or export it again.") from error
            yield Recording([(s.name or path.stem, [partial(s.read, t) for t in range(s.times)]) for s in stacks])
        elif path.suffix.lower() in _SUFFIXES:
            yield Recording([(path.stem, [partial(_read_file, path)])])
        else:
            raise CellvigilError(f"{path} is not an image. Give a folder of TIFF, PNG, JPEG or BMP files, or a TIFF.")


def _from_folder(path: Path, is_movie: bool) -> Recording:
    folders = {path: _images_in(path)}
    if not folders[path]:
        folders = {folder: images for folder in _entries(path) if folder.is_dir() and (images := _images_in(folder))}
    if not folders:
        raise CellvigilError(f"There are no images in {path}. Give a folder of TIFF, PNG, JPEG or BMP files.")
    if is_movie:
        for folder, images in folders.items():
            _check_one_series(folder, images)
    return Recording(
        [(f.resolve().name, [partial(_read_file, image) for image in images]) for f, images in folders.items()]
    )


def _entries(folder: Path) -> list[Path]:
    """In natural order, without hidden files such as the `._*` that macOS leaves on shared drives."""
    visible = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return natsorted(sorted(visible), key=lambda entry: entry.stem, alg=ns.IGNORECASE)


def _images_in(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.suffix.lower() in _SUFFIXES and entry.is_file()]


def _check_one_series(folder: Path, images: list[Path]) -> None:
    """Channels or positions that share a folder would be taken for time points, and the result would be nonsense."""

    def series(image: Path) -> tuple[str, ...]:
        name = image.stem.lower()
        return re.sub(r"\d+", "#", name), *_OTHER_AXIS.findall(name), *_STUDIO_LAYER.findall(name)

    counts = Counter(map(series, images))
    if len(counts) > 1 and max(counts.values()) > 1:
        examples = {series(image): image.name for image in reversed(images)}
        (most, _), (other, _) = counts.most_common(2)
        cause = f"{folder} mixes several series of images, such as {examples[most]} and {examples[other]}"
        raise CellvigilError(f"{cause}. Give a folder with one movie, or with a sub-folder for each position.")


def _read(reader: Reader, stamp: Stamp) -> Frame:
    try:
        return reader(stamp)
    except CellvigilError:
        raise
    except Exception as error:  # each codec has its own; one bad file must not end the movie
        cause = str(error).partition("\n")[0][:200]
        return Frame(stamp, {}, (), missing=("rejected", f"damaged: the image cannot be read ({cause})"))


def _read_file(path: Path, stamp: Stamp) -> Frame:
    if path.suffix.lower() not in _TIFFS:
        return Frame(stamp, {"0": to_grey(imagecodecs.imread(path))}, ("0",))
    with tifffile.TiffFile(path) as tiff:
        stack = read_stacks(tiff, z_may_be_time=False)[0]
        if stack.times > 1:
            raise CellvigilError(
                f"{path} holds {stack.times} time points, not one. Give that file instead of its folder."
            )
        return stack.read(0, stamp)
