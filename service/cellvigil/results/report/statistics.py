"""Estimators. Where they take a value for each well, NaN stands for a well that has none."""

import numpy as np
from scipy.special import stdtrit

from cellvigil.arrays import Bools, Floats


def divide(above: Floats, below: Floats) -> Floats:
    """NaN where `below` is zero."""
    quotient: Floats = above / np.where(below == 0, np.nan, below)
    return quotient


def describe(wells: Floats) -> tuple[Floats, Floats, Floats]:
    """The number, the mean and the sample standard deviation along the first axis."""
    count = np.sum(~np.isnan(wells), axis=0)
    mean = divide(np.nansum(wells, axis=0), count)
    return count, mean, np.sqrt(divide(np.nansum((wells - mean) ** 2, axis=0), np.maximum(count - 1, 0)))


def margin(*terms: tuple[Floats, Floats]) -> Floats:
    """Half the 95% confidence interval of a sum of independent means, each given by its count and deviation.

    With v = s² / n for each, it is t(ν) √Σv, where ν = (Σv)² / Σ(v² / (n − 1)) after Welch and Satterthwaite.
    """
    variances = np.array([divide(deviation**2, count) for count, deviation in terms])
    total, counts = variances.sum(axis=0), np.array([count for count, _ in terms])
    freedom = divide(total**2, divide(variances**2, counts - 1).sum(axis=0))
    return np.where(total == 0, 0, stdtrit(freedom, 0.975) * np.sqrt(total))


def kaplan_meier(entry: Floats, leaving: Floats, is_event: Bools, times: Floats) -> Floats:
    """S(t) = Π over event times u ≤ t of 1 − events(u) / at risk(u), where at risk means entry < u ≤ leaving.

    It is NaN once nobody is observed any more, unless it has reached zero.
    """
    seen = leaving > entry
    moments, events = np.unique(leaving[seen & is_event], return_counts=True)
    at_risk = np.searchsorted(np.sort(entry[seen]), moments) - np.searchsorted(np.sort(leaving[seen]), moments)
    survival = np.cumprod([1.0, *(1 - events / at_risk)])[np.searchsorted(moments, times, "right")]
    return np.where((times <= leaving[seen].max(initial=-np.inf)) | (survival == 0), survival, np.nan)


def median_time(entry: Floats, leaving: Floats, is_event: Bools) -> float:
    """When `kaplan_meier` reaches a half: infinite if it does not, and NaN if nobody was observed."""
    if not np.any(leaving > entry):
        return np.nan
    times = np.unique(leaving[is_event])
    return float(times[kaplan_meier(entry, leaving, is_event, times) <= 0.5 + 1e-9].min(initial=np.inf))
