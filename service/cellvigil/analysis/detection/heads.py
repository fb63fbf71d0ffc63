"""What goes into the network and what comes out of it: the contract between training and analysis."""

from enum import IntEnum

FRAMES_IN = 3  # the current frame, then the two before it, aligned with it
PADDING = 16  # the sides of the input are multiples of this
FAINT = 0.25  # a score this high can continue a track
CLEAR = 0.45  # a score this high is a cell without further evidence
FINE_STRIDE = 2  # px between the samples of the motion map
COARSE_STRIDE = 4  # px between the samples of the trait maps
MOTION_UNIT = 4.0  # px per unit of the motion map
SIZE_UNIT = 8.0  # px; the motion map's third channel, if it has one, is log(radius / SIZE_UNIT) of the cell there


class Trait(IntEnum):
    """The channels of the coarse output. Each is a logit, read at a cell's centre."""

    ROUNDED = 0
    DEAD = 1
    MOTHER = 2  # divides within `EVENT_SPAN_S`
    SPLITTING = 3  # the last frame of a mother or the first of a daughter
    NEWBORN = 4  # born within `EVENT_SPAN_S`


EVENT_SPAN_S = 40 * 60.0
