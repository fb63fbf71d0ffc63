"""Tells which layout a path has."""

from pathlib import Path

from cellvigil.errors import CellvigilError
from cellvigil.sources.layouts import ndtiff, separate, stacks
from cellvigil.sources.layouts.base import Layout, natural
from cellvigil.sources.layouts.folders import Folders, Pattern, SingleImage, is_image
from cellvigil.sources.layouts.listing import is_hidden, names_in
from cellvigil.sources.layouts.tiffs import TIFF_SUFFIXES, MultiPageTiff

_ZARR_MARKS = {"zarr.json", ".zgroup"}


def studio_layout(folder: Path) -> Layout | None:
    """If Micro-Manager has saved an acquisition as this very folder."""
    names = _visible(folder)
    if ndtiff.INDEX in names or (folder / ndtiff.FULL_RESOLUTION / ndtiff.INDEX).exists():
        return ndtiff.NdTiff(folder)
    if any(stacks.prefix_of(name) is not None and stacks.is_stack(folder / name) for name in names):
        return stacks.Stacks(folder)
    below = (name for sub in names if not is_image(sub) for name in names_in(folder / sub) or [])
    if any(map(separate.is_plane, names)) or any(map(separate.is_plane, below)):
        return separate.SeparateFiles(folder)
    return None


def acquisitions_in(root: Path) -> list[Path]:
    """The sub-folders that are Micro-Manager's acquisitions."""
    folders = (root / name for name in _visible(root) if not is_image(name))
    return [folder for folder in folders if names_in(folder) and studio_layout(folder)]


def detect(path: Path, pattern: str | None = None, is_movie: bool = True) -> Layout | None:
    """None for a folder that holds no images of its own. Raises OSError if the path is out of reach."""
    if path.is_file():
        return _file_layout(path)
    if pattern:
        return Pattern(path, pattern)
    if any((path / mark).exists() for mark in _ZARR_MARKS):
        from cellvigil.sources.layouts.zarrs import OmeZarr  # zarr is slow to load

        return OmeZarr(path)
    if layout := studio_layout(path):
        return layout
    if acquisitions_in(path):
        return None
    if any(_is_plain(name) and (path / name).is_file() for name in _visible(path)):
        return Folders(path, False, is_movie)
    if any(_is_plain(name) for sub in _visible(path) for name in names_in(path / sub) or []):
        return Folders(path, True, is_movie)
    return None


def _is_plain(name: str) -> bool:
    """An NDTiff may be there before its index."""
    return is_image(name) and "NDTiffStack" not in name


def _file_layout(path: Path) -> Layout:
    if path.name == ndtiff.INDEX or ("NDTiffStack" in path.name and path.with_name(ndtiff.INDEX).exists()):
        return ndtiff.NdTiff(path.parent)
    if path.suffix.lower() in TIFF_SUFFIXES:
        return stacks.Stacks(path) if stacks.is_stack(path) else MultiPageTiff(path)
    if is_image(path.name):
        return SingleImage(path)
    raise CellvigilError(f"{path} is not an image. Give a folder of TIFF, PNG, JPEG or BMP files, or a TIFF.")


def _visible(folder: Path) -> list[str]:
    return sorted((path.name for path in folder.iterdir() if not is_hidden(path)), key=natural)
