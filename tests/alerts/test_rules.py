"""The rules on simulated counts."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from cellvigil.alerts.surge import log_likelihood_ratio
from cellvigil.alerts.tally import Census, Tally
from cellvigil.alerts.watch import Policy, Watch
from cellvigil.codec import pack, unpack
from cellvigil.plate import Place, PlateMap


def tallies(hours, rates, labels=None, live=300, seed=0):
    """Ten-minute steps. `rates(hour)` gives each field's deaths per cell and hour."""
    rng = np.random.default_rng(seed)
    for frame in range(6 * hours):
        for number, rate in enumerate(rates(frame / 6)):
            deaths = [(frame * 600.0, 0.0, 0.0)] * rng.poisson(rate * live / 6)
            census, field = Census(frame, frame * 600.0, live, 0, 0.3, frame), f"p{number}"
            yield Tally(field, census, labels[number] if labels else field, 600.0, 0, deaths)


def alerts(steps, plate=None, **policy):
    watch = Watch(Policy(**policy), plate or PlateMap())
    return [alert for tally in steps for alert in watch.add(tally)]


def summary(found):
    return [(alert.rule, alert.scope, alert.state) for alert in found]


@given(st.integers(0, 40), st.floats(0.01, 20), st.floats(1.5, 50), st.floats(0.01, 0.6))
def test_the_likelihood_is_that_of_poisson_clusters_of_geometric_size(deaths, expected, factor, p):
    def chance(mean):
        clusters = np.arange(1, deaths + 1)
        if not deaths:
            return -mean * (1 - p)
        return logsumexp(
            stats.poisson.logpmf(clusters, mean * (1 - p)) + stats.nbinom.logpmf(deaths - clusters, clusters, 1 - p)
        )

    assert log_likelihood_ratio(deaths, expected, factor, p) == pytest.approx(
        chance(factor * expected) - chance(expected), abs=1e-6
    )


@pytest.mark.parametrize("rate", [0, 0.005, 0.012])
def test_a_background_of_deaths_is_no_surge(rate):
    assert not alerts(tallies(72, lambda _: [rate] * 12))


def test_a_rise_too_small_to_matter_is_no_surge():
    assert not alerts(tallies(48, lambda hour: [0.001 if hour < 24 else 0.005], live=3000))


def test_a_surge_fires_once_resolves_and_does_not_become_the_usual():
    found = alerts(tallies(72, lambda hour: [0.005, 0.06 if 12 <= hour < 36 or hour >= 60 else 0.005]))
    assert summary(found) == [("death_surge", "p1", state) for state in ("firing", "resolved", "firing")]
    for alert, start in ((found[0], 12), (found[2], 60)):
        assert start <= alert.time_s / 3600 <= start + 2
        assert alert.since_s / 3600 == pytest.approx(start, abs=1)
        assert alert.deaths > 4 * alert.expected
        assert not alert.plate_wide


def test_a_culture_that_dies_from_the_first_frame_fires():
    assert summary(alerts(tallies(6, lambda _: [0.06]))) == [("death_surge", "p0", "firing")]


def test_a_small_field_that_dies_all_at_once_fires():
    end = Tally("p0", Census(12, 7200.0, 0, 0, 0.0, 12), "p0", 600.0, 0, [(7200.0, 0.0, 0.0)] * 40)
    assert ("death_surge", "p0", "firing") in summary(alerts([*tallies(2, lambda _: [0], live=40), end]))


def test_a_stricter_budget_fires_later():
    def fired(**policy):
        return alerts(tallies(30, lambda hour: [0.005 if hour < 12 else 0.03]), **policy)[0].frame

    assert fired() < fired(false_alarms=0.001, fields=384)


def test_the_last_deaths_of_a_run_are_set_against_their_own_hours():
    steps = [
        Tally("p0", Census(f, f * 7200.0, 2000, 0, 0.5, f - 3), "p0", 7200.0, 0, [(0.0, 0.0, 0.0)] * 20 * (f > 3))
        for f in range(12)
    ]
    assert not alerts([*steps, Tally("p0", None, deaths=[(11 * 7200.0, 0.0, 0.0)] * 60)])


def test_a_short_steep_surge_fires_in_a_slow_time_lapse_with_an_uneven_past():
    counts = [0, 0, 0, 0, 1, 2, 10, 8, 2, 2, 4, 11, 4, 5, 10]
    steps = [
        Tally("p0", Census(f, f * 7200.0, 170, 0, 0.5, f - 3), "p0", 7200.0, 0, [(0.0, 0.0, 0.0)] * count)
        for f, count in enumerate(counts)
    ]
    assert not alerts(steps)
    last = Tally("p0", None, deaths=[(12 * 7200.0, 0.0, 0.0)] * 62)
    assert summary(alerts([*steps, last])) == [("death_surge", "p0", "firing")]


def test_a_well_fires_before_any_of_its_sparse_fields():
    labels = [f"{well}-Site_{site}" for well in ("A1", "B02") for site in range(9)]
    found = alerts(tallies(30, lambda hour: [0.004] * 9 + [0.004 if hour < 20 else 0.05] * 9, labels, live=20))
    assert summary(found)[0] == ("death_surge", "well-B2", "firing")
    assert not any("A1" in alert.message for alert in found)


def test_treated_wells_are_compared_with_controls_and_pooled_by_treatment():
    treated = Place(treatment="ML162 1 µM")
    plate = PlateMap(wells={"A1": Place(control=True), "B1": treated, "B2": treated})
    labels = ["A1", "B1", "B2"]
    # The whole incubator has a bad night: that is the controls' news, not the drug's.
    everywhere = alerts(tallies(40, lambda hour: [0.004 + 0.002 * max(hour - 12, 0)] * 3, labels, live=1500), plate)
    assert {alert.scope for alert in everywhere} == {"p0"}
    drugged = alerts(tallies(20, lambda hour: [0.004, *[0.004 if hour < 12 else 0.05] * 2], labels), plate)
    assert {alert.scope[:11] for alert in drugged} == {"p1", "p2", "group-ML162"}
    assert all("ML162 1 µM" in alert.message and "control wells" in alert.message for alert in drugged)


def test_a_plate_wide_surge_is_known_as_such_from_its_first_alert():
    found = alerts(tallies(16, lambda hour: [0.005 if hour < 12 else 0.05] * 96))
    assert len(found) == 96
    assert found[0].plate_wide


def test_a_restart_changes_no_alert():
    steps = list(tallies(20, lambda hour: [0.08 * (6 < hour < 10), 0.004], ["A1_0", "A1_1"]))
    watch, again = Watch(Policy()), []
    for tally in steps:
        again += watch.add(tally)
        watch = unpack(pack(watch), Watch)
    assert again == alerts(steps) != []


def course(live=lambda _: 300, rounded=lambda _: 0.05, cover=lambda _: 0.3, births=lambda _: 2, deaths=lambda _: 0):
    for frame in range(6 * 60):
        hour, cells = frame / 6, round(live(frame / 6))
        census = Census(frame, frame * 600.0, cells, round(cells * rounded(hour)), cover(hour), frame)
        yield Tally("p0", census, "p0", 600.0, births(hour), [(0.0, 0.0, 0.0)] * deaths(hour))


# name: the culture's course, and the alerts of the rules on living cells with the hours between which each comes
COURSES = {
    "healthy": ({"live": lambda h: 100 * 2 ** (h / 24) + 8 * math.sin(9 * h)}, []),
    "empty": ({"live": lambda _: 0, "births": lambda _: 0}, []),
    "one frame loses half of its cells": ({"live": lambda h: 150 if h == 20 else 300}, []),
    "cells float away": (
        {"live": lambda h: max(300 - 50 * max(h - 20, 0), 50)},
        [("cells_vanishing", "firing", 21, 27)],
    ),
    "cells are seen to die": (
        {"live": lambda h: 300 - 30 * min(max(h - 20, 0), 5), "deaths": lambda h: 5 * (20 < h <= 25)},
        [],
    ),
    "just seeded": ({"rounded": lambda h: 0.9 if h < 6 else 0.05}, []),
    "arrest and release": (
        {"rounded": lambda h: 0.6 if 10 < h < 30 else 0.05},
        [("mitotic_arrest", "firing", 12, 14), ("mitotic_arrest", "resolved", 30, 36)],
    ),
    "growth stops": ({"births": lambda h: 2 * (h < 24)}, [("growth_stopped", "firing", 30, 44)]),
    "confluence, with a count that flickers, explains the end of growth": (
        {"cover": lambda h: min(0.5 + h / 70, 0.84) + 0.02 * math.sin(9 * h), "births": lambda h: 2 * (h < 24)},
        [("confluence_reached", "firing", 20, 25)],
    ),
}


@pytest.mark.parametrize(("culture", "expected"), COURSES.values(), ids=COURSES)
def test_rules_on_living_cells(culture, expected):
    found = [alert for alert in alerts(course(**culture)) if alert.rule != "death_surge"]
    assert [(alert.rule, alert.state) for alert in found] == [row[:2] for row in expected]
    assert all(early <= alert.time_s / 3600 <= late for alert, (*_, early, late) in zip(found, expected, strict=True))
