"""The cells that were found in one frame."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from msgspec import Struct
from scipy.spatial import KDTree

from cellvigil.analysis.detection.heads import Trait
from cellvigil.arrays import Floats, Image, Ints


class Cells(Struct, frozen=True):
    """One row per cell. Lengths are pixels at the model's scale."""

    centres: Floats  # (n, 2) x, y
    scores: Floats  # how sure the detector is, 0 to 1
    areas: Floats
    elongations: Floats  # long over short axis
    motion: Floats  # (n, 2) towards where the network thinks that the cell, or its mother, was a frame ago
    traits: Floats  # (n, len(Trait)) logits
    looks: Floats | None = None  # (n, any) a descriptor, in the profiles without a network
    signs: Floats | None = None  # (n, 3) of death, likewise: an SVM's margin, and the bright and dark area nearby

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def radii(self) -> Floats:
        radii: Floats = np.sqrt(self.areas / np.pi)
        return radii

    @property
    def deadness(self) -> Floats:
        """A logit. A corpse has let go of the dish: a flat cell beside one, or with debris on it, is not dead."""
        return np.asarray(np.minimum(self.traits[:, Trait.DEAD], self.traits[:, Trait.ROUNDED]))


class Finder(Protocol):
    def find(self, images: Sequence[Image]) -> tuple[Cells, Ints]:
        """The cells of the first image, and the map of their regions. The other images are earlier frames."""


def pairs_within(first: Floats, second: Floats, reach: float) -> tuple[Ints, Ints, Floats]:
    """The rows of all pairs of points at most `reach` apart, in order, and their distances."""
    pairs = KDTree(first).sparse_distance_matrix(KDTree(second), reach, output_type="ndarray")
    order = np.lexsort((pairs["j"], pairs["i"]))
    return pairs["i"][order], pairs["j"][order], pairs["v"][order]
