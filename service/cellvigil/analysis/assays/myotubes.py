"""The area that myotubes cover (Huh 2013, section 5.2): diffraction patterns, superpixels and their textures."""

import cv2
import numpy as np
from scipy import sparse

from cellvigil.analysis.assays.areas import Patches, without_specks
from cellvigil.analysis.detection.proposals import region_means
from cellvigil.analysis.detection.textures import lbp_histograms
from cellvigil.analysis.imaging.phase import diffraction_filtered
from cellvigil.arrays import Bools, Floats, Image

_SUPERPIXEL_PX, _SMALLEST_PX = 5, 500


class Myotubes:
    def describe(self, image: Image) -> Patches:
        from skimage.segmentation import slic  # slow to load, and only this profile needs it

        grey = image.astype(np.float32)
        contrast = cv2.GaussianBlur((grey - grey.mean()) / np.float32(grey.std() + 1), (0, 0), 0.7)
        wanted = max(image.size // _SUPERPIXEL_PX**2, 1)
        regions = slic(contrast, wanted, compactness=0.08, max_num_iter=4, channel_axis=None).astype(np.int32)
        count, columns = int(regions.max()), []
        for filtered in diffraction_filtered(contrast):
            mean, square = (region_means(values, regions, count) for values in (filtered, filtered**2))
            columns += [
                lbp_histograms(filtered, regions, count, 1),
                np.sqrt(mean),
                np.maximum(square - mean**2, 0) ** 0.25,
            ]
        roughness, along = (
            dict[float, Floats](),
            [cv2.Sobel(contrast, cv2.CV_32F, *order) for order in ((1, 0), (0, 1))],
        )
        for sigma in (1.5, 3, 6, 12):  # myotubes are long and straight: along them, little changes
            xx, yy, xy = (cv2.GaussianBlur(a * b, (0, 0), sigma) for a, b in ((along[0],) * 2, (along[1],) * 2, along))
            spread = cv2.magnitude(xx - yy, 2 * xy)
            straightness, lengthwise = spread / (xx + yy + 1e-3), np.log(np.maximum(xx + yy - spread, 0) + 1e-3)
            lengthwise -= np.quantile(lengthwise[::4, ::4], 0.75)
            roughness[sigma] = region_means(lengthwise, regions, count)
            maps = straightness, straightness**3, np.log(xx + yy + 1e-3), lengthwise, np.minimum(lengthwise + 1.5, 0)
            columns += [region_means(values, regions, count) for values in maps]
        # Whether myotubes are dark or bright depends on the optics. The smoothest parts of the image tell.
        tone = region_means(contrast, regions, count)
        smoothest = np.argsort(roughness[3])[: count // 30 + 1]
        columns += [tone * tone[smoothest].mean(), np.abs(tone - np.median(tone[smoothest]))]
        own = np.column_stack(columns).astype(np.float32)
        # The superpixels around each are part of its description: an edge's halo lies in the next one.
        first = np.r_[regions[1:].ravel(), regions[:, 1:].ravel()] - 1
        second = np.r_[regions[:-1].ravel(), regions[:, :-1].ravel()] - 1
        first, second = first[first != second], second[first != second]
        touching = sparse.csr_array((np.ones(len(first), np.float32), (first, second)), shape=(count, count))
        touching = touching + touching.T
        around = touching @ own / np.maximum(touching.sum(axis=1), 1)[:, None]
        return Patches(np.hstack([own, around]), regions - 1)

    def tidy(self, mask: Bools) -> Bools:
        smooth = (
            cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 2.5) > 0.36
        )  # its rim goes with its halo's superpixel
        return ~without_specks(~without_specks(smooth, _SMALLEST_PX), min(_SMALLEST_PX / 2, mask.size / 30))
