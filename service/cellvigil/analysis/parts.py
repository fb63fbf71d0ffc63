"""Which methods make up each profile. The order in which they run is the pipeline's, and the same for all."""

from collections.abc import Callable, Sequence
from functools import partial

from cellvigil.analysis.assays.areas import Assay
from cellvigil.analysis.assays.myotubes import Myotubes
from cellvigil.analysis.assays.wound import Wounds
from cellvigil.analysis.crf.states import state_probabilities
from cellvigil.analysis.detection.blobs import Blobs
from cellvigil.analysis.detection.cells import Finder
from cellvigil.analysis.detection.extremal import ExtremalRegions
from cellvigil.analysis.detection.network import Detector
from cellvigil.analysis.detection.proposals import Proposals, ScoringFinder
from cellvigil.analysis.detection.rings import Rings
from cellvigil.analysis.events.fates import Judge
from cellvigil.analysis.events.splits import split_probabilities
from cellvigil.analysis.imaging.flatfield import MODEL_PIXEL_UM, flatten, quantise, resample
from cellvigil.analysis.imaging.fluorescence import levelled
from cellvigil.arrays import Floats, Image
from cellvigil.model import Model, Weights
from cellvigil.profiles import PROFILES, model_pixel_um

PROPOSERS: dict[str, Callable[[Sequence[Image]], Proposals]] = {
    "classic": Blobs,
    "suspension": Rings,
    "fluorescence": ExtremalRegions,
}
ASSAYS: dict[str, Assay] = {"wound": Wounds(), "myotube": Myotubes()}


def apparent_pixel_um(profile: str, pixel_size_um: float) -> float:
    """The pixel size to claim, so that `resample` arrives at the profile's scale."""
    return pixel_size_um * MODEL_PIXEL_UM / model_pixel_um(profile)


def prepare_image(profile: str, image: Image, pixel_size_um: float) -> tuple[Image, Floats | None]:
    """The eight bits that are analysed, and the contrast behind them. Fluorescence has no such thing."""
    resampled = resample(image, apparent_pixel_um(profile, pixel_size_um))
    if PROFILES[profile].is_fluorescent:
        return levelled(resampled), None
    contrast = flatten(resampled)
    return quantise(contrast), contrast


def finder_of(model: Model) -> Finder:
    if propose := PROPOSERS.get(model.weights.profile):
        return ScoringFinder(propose, model.weights)
    return Detector(model.network, model.weights.zoom)


def judge_of(weights: Weights) -> Judge:
    if weights.knows("dead"):
        return partial(split_probabilities, weights.profile == "classic")
    return partial(state_probabilities, weights.states)
