"""The report's numbers, on cultures small enough to work out by hand."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from cellvigil.plate import Place, PlateMap
from cellvigil.results.report.measures import measure
from cellvigil.results.report.plots import curves
from cellvigil.results.report.statistics import describe, kaplan_meier, margin
from cellvigil.results.report.study import Study, Well
from cellvigil.results.report.summary import summarise
from made_up import field, history

PLATE = PlateMap(
    wells={f"A{n}": Place(f"A{n}", "DMSO", True) for n in (1, 2)} | {f"B{n}": Place(f"B{n}", "drug") for n in (1, 2)}
)


def study_of(*fields, treated_h=None, pixel_um=None):
    measures = [measure(history(messages, pixel_um=pixel_um)) for messages in fields]
    return Study(measures, PLATE, None if treated_h is None else 3600 * treated_h)


def counted(name, label, *counts, **more):
    """A field with so many live cells in each frame. Those that go are never seen dead."""
    lives = {track + 1: "".join(" s"[count > track] for count in counts) for track in range(max(counts))}
    return field(lives, name=name, label=label, **more)


def test_kaplan_meier_and_welch_agree_with_scipy():
    random = np.random.default_rng(0)
    ends, is_event, times = random.integers(1, 30, 200).astype(float), random.random(200) < 0.6, np.arange(0, 29, 0.5)
    expected = stats.ecdf(stats.CensoredData.right_censored(ends, ~is_event)).sf.evaluate(times)
    np.testing.assert_allclose(kaplan_meier(np.zeros(200), ends, is_event, times), expected)
    a, b = random.normal(0, 1, 3), random.normal(0, 3, 6)
    low, high = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert margin(describe(a)[::2], describe(b)[::2]) == pytest.approx((high - low) / 2)


def test_wells_are_the_replicates_and_detached_cells_are_lost():
    study = study_of(
        counted("p0", "A1", 1, 10, 18),
        counted("p1", "A2", 1, 10, 22),
        counted("p2", "B1_0", 1, 30, 6),
        counted("p3", "B1_1", 1, 10, 10),
        counted("p4", "B2", 1, 5, 4),
        treated_h=1,
    )
    control, drug = ({k: v[-1] for k, v in summarise(study, condition).items()} for condition in study.conditions)
    assert (control["hours"], control["viability"], control["live_fold"]) == pytest.approx((1, 1, 2))
    assert (drug["wells"], drug["dead_fraction"]) == (2, 0)
    assert (drug["viability"], drug["viability_sd"]) == pytest.approx((0.3, np.std([0.2, 0.4], ddof=1)))
    _, high = stats.ttest_ind([0.4, 0.8], [0.3 * 1.8, 0.3 * 2.2], equal_var=False).confidence_interval()
    assert (drug["viability_low"], drug["viability_high"]) == pytest.approx((0, 0.3 + high / 2))


def test_one_well_gives_no_interval_and_no_controls_give_no_viability():
    study = study_of(counted("p0", "A1", 4, 4), counted("p1", "B1_0", 4, 2), counted("p2", "B1_1", 4, 3))
    drug = summarise(study, study.conditions[1])
    np.testing.assert_equal([drug["viability"][1], drug["viability_low"][1]], [5 / 8, np.nan])
    study = study_of(counted("p1", "B1", 4, 2))
    drug = summarise(study, study.conditions[0])
    np.testing.assert_equal([drug["viability"][1], drug["live_fold"][1]], [np.nan, 0.5])


def test_a_field_that_goes_dark_is_no_loss_and_the_baseline_precedes_the_treatment():
    study = study_of(counted("p0", "B1_0", *[9] * 7), counted("p1", "B1_1", 20, 20, 0, 0, 0, 0, 0, delay_s=90))
    assert study.wells[0].live_fold().tolist() == [1] * 7
    (well,) = study_of(counted("p0", "B1", 9, 8, 0, 0, 0, 0, 2, 2), treated_h=5).wells
    assert well.live_fold()[-1] == 0.25


def test_a_corpse_that_floats_away_stays_dead():
    (well,) = study_of(field({1: "ssss", 2: "sd", 3: "sssd", 4: "dddd"}, lost=[2])).wells
    np.testing.assert_allclose(well.dead_fraction(), [0, 1 / 3, 1 / 3, 2 / 3])


def test_survival_censors_and_lets_daughters_in():
    lives = {1: "sdddd", 2: "ss", 3: "  sdd", 4: "  sss", 5: "sss", 6: "sssss", 7: "ddddd"}
    messages = field(lives, {3: 2, 4: 2}, lost=[5])
    (well,) = study_of(messages).wells
    # At hour 1 one of 1, 2, 5 and 6 dies. At hour 3 one of 3, 4, 5 and 6 dies, and another is lost.
    np.testing.assert_allclose(
        kaplan_meier(*well.survival(b"dead"), np.arange(6)), [1, *[3 / 4] * 2, *[9 / 16] * 2, np.nan]
    )
    assert kaplan_meier(*well.survival(b"dead", b"lost"), np.array([4])) == pytest.approx(3 / 8)
    (well,) = study_of(messages, treated_h=2).wells
    assert kaplan_meier(*well.survival(b"dead"), np.array([2])) == pytest.approx(3 / 4)


def test_cycle_time_counts_the_cells_that_have_not_divided_yet():
    lives = {1: "s", 2: " ss", 3: " sssss", 4: "   ssss", 5: "   ssss", 6: "      s", 7: "      s"}
    parents = {2: 1, 3: 1, 4: 2, 5: 2, 6: 3, 7: 3}
    # The finished cycles are of 2 and 5 hours, but at the age of 2 only one cell in four had divided.
    assert study_of(field(lives, parents)).wells[0].cycle_h() == 5
    shorter = {track: life[:6] for track, life in lives.items() if track < 6}
    assert study_of(field(shorter, {2: 1, 3: 1, 4: 2, 5: 2})).wells[0].cycle_h() == np.inf


def test_mitosis_lasts_from_the_last_rounding_that_was_seen_to_begin():
    lives = {1: "rsrr", 2: "sssr", 3: "rrrr", 4: "srrrr"} | dict.fromkeys(range(5, 11), "    s")
    assert study_of(field(lives, {5: 1, 6: 1, 7: 2, 8: 2, 9: 3, 10: 3})).wells[0].mitosis_min() == 90


def test_doubling():
    assert study_of(counted("p0", "A1", 2, 4, 8, 16)).wells[0].doublings_per_day() == pytest.approx(24)


def test_speed_leaves_out_the_stage_and_the_dead():
    def place(track, frame):
        return 50.0 + 7 * (frame % 2) + 3 * frame * (track % 3 - 1) * (track <= 12), 20.0

    lives = dict.fromkeys(range(1, 13), "ssss") | dict.fromkeys(range(13, 20), "dddd")
    study = study_of(field(lives, place=place), pixel_um=1.5)
    assert study.wells[0].speed(study.in_um) == pytest.approx(1.5 * 3 * 2 / 3)


def test_a_figure_of_very_many_conditions_shows_every_well_in_one_panel():
    others = [counted(f"p{n}", f"Pos{n}", 2, 1 + n % 2 * 4) for n in range(1, 101)]
    (axes,) = curves(study_of(counted("p0", "A1", 2, 2), *others), "", Well.live_fold).axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["controls", "100 wells"]
    assert Counter(line.get_ydata()[-1] for line in axes.lines) == {1: 1, 0.5: 50, 2.5: 50, 1.5: 1}
