"""Makes the analysis for a kind of experiment, ready for its first frame."""

import numpy as np

from cellvigil.analysis.imaging.flatfield import MODEL_PIXEL_UM
from cellvigil.analysis.pipeline import Pipeline
from cellvigil.errors import CellvigilError
from cellvigil.frames import Exposure, Stamp
from cellvigil.model import Method


def prepare(method: Method) -> Pipeline:
    """Two frames of one bright spot go through every stage, which compiles the kernels and tries out the model."""
    y, x = np.indices((64, 64)) - 32
    spot = (100 + 100 * np.exp(-(x**2 + y**2) / 30)).astype(np.uint8)
    try:
        analysis = Pipeline(method)
        state = analysis.start(600.0)
        for frame, image in enumerate((spot, spot + 1)):
            analysis.step(state, Exposure(Stamp("trial", "", frame, 0.0), image, MODEL_PIXEL_UM, 600.0, spot))
        analysis.flush(state)
    except Exception as error:  # onnxruntime's errors have no common base
        cause = str(error).partition("\n")[0]
        raise CellvigilError(
            f"The model is damaged or made for another version ({cause}). Give --model another."
        ) from error
    return analysis
