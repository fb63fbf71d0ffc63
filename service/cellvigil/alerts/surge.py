"""The rule `death_surge`: CUSUMs of deaths against the hours that live cells have been at risk.

Deaths are taken to come in clusters of geometric size, and the clusters as a Poisson process. A surge is a rise in
the rate of clusters. Rates are per cell and hour.
"""

import math

from msgspec import Struct, field

from cellvigil.alerts.alarm import Alarm

_PRIOR_DEATHS, _PRIOR_CELL_HOURS = 6.0, 750.0  # a culture is taken to be healthy until its own past says more
_LOWEST_RATE = 0.0025
_LEAST_RISE, _LEAST_FACTOR = 0.02, 2.0  # the smallest surge that is looked for exceeds both
_STEEP_RISE, _STEEP_FACTOR = 0.06, 4.0  # a test for the smallest makes little of a steep one, so this has its own
_STEEP_DEATHS = 12  # with fewer, the luckiest field would fire before a plate-wide surge can be known as such
_COLLAPSE_RATE = 1.0  # a third test looks for this: everything dying at once would pass for one large cluster
_PRIOR_EXCESS, _PRIOR_WEIGHT, _MOST_EXCESS = 1.0, 30.0, 3.0  # clusters of mean 1.5, until many deaths say otherwise
_CONTROL_MEMORY_H = 3.0


class Counts(Struct):
    deaths: float = 0.0
    cell_hours: float = 0.0
    company: float = 0.0  # Σ over the deaths of the others close in time, beyond those that chance brings

    def add(self, other: "Counts") -> None:
        self.deaths += other.deaths
        self.cell_hours += other.cell_hours
        self.company += other.company

    @property
    def rate(self) -> float:
        """One standard error above the estimate, so that a lucky start does not make the usual look like a surge."""
        deaths = self.deaths + _PRIOR_DEATHS
        return max(_LOWEST_RATE, (deaths + math.sqrt(deaths)) / (self.cell_hours + _PRIOR_CELL_HOURS))

    @property
    def clustering(self) -> float:
        """p, the chance that a cluster has one more death. Variance over mean of the counts is (1 + p) / (1 − p)."""
        excess = (self.company + _PRIOR_EXCESS * _PRIOR_WEIGHT) / (self.deaths + _PRIOR_WEIGHT)
        excess = min(max(excess, 0.0), _MOST_EXCESS)
        return excess / (excess + 2)


class Controls(Struct):
    """The recent deaths of the control wells."""

    recent: Counts = field(default_factory=Counts)
    time_s: float = 0.0

    def add(self, step: Counts, time_s: float) -> None:
        kept = math.exp(-max(time_s - self.time_s, 0) / 3600 / _CONTROL_MEMORY_H)
        self.recent = Counts(self.recent.deaths * kept + step.deaths, self.recent.cell_hours * kept + step.cell_hours)
        self.time_s = max(time_s, self.time_s)

    @property
    def rate(self) -> float:
        """A short memory never outgrows the prior, which must not hide that the controls are dying too."""
        deaths = self.recent.deaths
        seen = (deaths + math.sqrt(deaths)) / self.recent.cell_hours if deaths > _PRIOR_DEATHS else 0.0
        return max(self.recent.rate, seen)


class Surge(Struct):
    """The test for one field, or for several together."""

    rise: Alarm = field(default_factory=Alarm)
    collapse: Alarm = field(default_factory=Alarm)
    usual: Counts = field(default_factory=Counts)
    # Since the evidence last stood at zero. These join the usual only once they have proved harmless.
    suspect: Counts = field(default_factory=Counts)
    expected: float = 0.0
    since_s: float | None = None
    firing: bool = False
    steep: Alarm = field(default_factory=Alarm)

    def add(
        self, step: Counts, onset_s: float | None, rate: float, clustering: float, threshold: float
    ) -> Counts | None:
        """Test a step against `rate`. Returns the counts that have just proved harmless, if any."""
        expected, deaths = rate * step.cell_hours, int(step.deaths)
        tests = (
            (self.rise, max(rate + _LEAST_RISE, rate * _LEAST_FACTOR)),
            (self.steep, max(rate + _STEEP_RISE, rate * _STEEP_FACTOR)),
            (self.collapse, rate + _COLLAPSE_RATE),
        )
        for alarm, higher in tests:
            alarm.add(log_likelihood_ratio(deaths, expected, higher / rate, clustering), threshold)
        self.suspect.add(step)
        self.expected += expected
        if self.since_s is None:
            self.since_s = onset_s
        self.firing |= self.rise.firing or self.collapse.firing
        self.firing |= self.steep.firing and self.suspect.deaths >= _STEEP_DEATHS
        if self.rise.evidence or self.steep.evidence or self.collapse.evidence:
            return None
        harmless = Counts() if self.firing else self.suspect
        self.usual.add(harmless)
        self.suspect, self.expected, self.since_s, self.firing = Counts(), 0.0, None, False
        return harmless


def log_likelihood_ratio(deaths: int, expected: float, factor: float, p: float) -> float:
    """Of `factor` times the expected deaths against the expected. With λ = expected · (1 − p) clusters,

    P(n) = exp(−λ) Σ_j=1..n  C(n − 1, j − 1) · (λ (1 − p))^j · p^(n − j) / j!     (Pólya-Aeppli)
    """
    clusters = expected * (1 - p)
    ratio = deaths * math.log(factor) - (factor - 1) * clusters
    if deaths < 2 or p <= 0:
        return ratio
    odds = max(clusters, 1e-9) * (1 - p) / p
    return ratio + _log_partitions(deaths, factor * odds) - _log_partitions(deaths, odds)


def _log_partitions(n: int, odds: float) -> float:
    """log of the sum in P(n) over its last term, in which each death is a cluster of its own."""
    total = 0.0
    for j in range(1, n):  # Horner's scheme, in logarithms
        total += math.log(j * (j + 1) / ((n - j) * odds))
        total = max(total, 0) + math.log1p(math.exp(-abs(total)))
    return total
