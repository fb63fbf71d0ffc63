"""The spans of time that analysis works with, counted in frames."""

import math

from msgspec import Struct

WINDOW_STEP_S = 600.0
_LEAST_LAG = 3
_MOST_PER_HOUR = 60  # at shorter intervals than a minute the lags shorten too, or the state would grow without bound


class Timing(Struct, frozen=True):
    interval_s: float
    division_lag: int
    death_lag: int
    stride: int  # between the steps of a candidate's window
    longest_gap: int  # that a track survives unseen
    shortest_cycle: int  # from a cell's birth to its own division

    @classmethod
    def of(cls, interval_s: float, division_lag_s: float, death_lag_s: float) -> "Timing":
        frame_s = max(interval_s, 3600 / _MOST_PER_HOUR)
        division_lag = max(_LEAST_LAG, math.floor(division_lag_s / frame_s + 1e-6))
        return cls(
            interval_s,
            division_lag,
            death_lag=max(division_lag, math.floor(death_lag_s / frame_s + 1e-6)),
            stride=max(1, round(WINDOW_STEP_S / frame_s)),
            longest_gap=max(2, round(2400 / frame_s)),
            shortest_cycle=math.ceil(4 * 3600 / frame_s),
        )
