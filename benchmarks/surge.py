"""How often `death_surge` cries wolf and how soon it fires, on simulated counts and on tables of real death times.

python benchmarks/surge.py [--runs 400] [--death-times FOLDER]
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from cellvigil.alerts.tally import Census, Tally
from cellvigil.alerts.watch import Policy, Watch

FIELDS, CELLS, STEPS, STEP_H = 96, 300, 432, 1 / 6
HEALTHY, SURGING = 0.005, 0.05  # deaths per cell and hour


def draw_deaths(rng: np.random.Generator, rate: float, cluster: float, shape: tuple[int, ...]) -> np.ndarray:
    clusters = rng.poisson(rate * CELLS * STEP_H / cluster, shape)
    return clusters + rng.negative_binomial(np.maximum(clusters, 1), 1 / cluster) * (clusters > 0)


def first_alerts(
    deaths: np.ndarray, cell_hours: np.ndarray, step_s: float, until_first: bool = False
) -> dict[str, int]:
    """The step at which each field of `deaths` (steps, fields) first fires."""
    watch, fired, names = Watch(Policy()), {}, [f"p{n}" for n in range(deaths.shape[1])]
    for name in names:
        watch.add(Tally(name, Census(0, 0.0, CELLS, 0, 0.0, 0), name, step_s))
    for step, (counts, hours) in enumerate(zip(deaths.tolist(), cell_hours.tolist(), strict=True)):
        for name, count in zip(names, counts, strict=True):
            if watch.add_deaths(Tally(name, None, deaths=[(0.0, 0.0, 0.0)] * count), hours):
                fired.setdefault(name, step)
        if until_first and "p0" in fired:
            break
    return fired


def monte_carlo(runs: int) -> None:
    cell_hours = np.full(STEPS, CELLS * STEP_H)
    for cluster in (1.0, 1.5):
        rng, delays = np.random.default_rng(0), []
        false = sum(
            bool(first_alerts(draw_deaths(rng, HEALTHY, cluster, (STEPS, FIELDS)), cell_hours, 600))
            for _ in range(runs)
        )
        for _ in range(runs // 4):
            deaths, onset = draw_deaths(rng, HEALTHY, cluster, (STEPS, FIELDS)), int(rng.integers(12, STEPS - 72))
            deaths[onset:, 0] = draw_deaths(rng, SURGING, cluster, (STEPS - onset,))
            fired = first_alerts(deaths, cell_hours, 600, until_first=True).get("p0", STEPS)
            delays.append(10 * (fired - onset + 1))
        median, late = np.percentile(delays, [50, 90])
        print(f"clusters of mean {cluster}: a false surge in {false} of {runs} runs; ", end="")
        print(f"in {len(delays)} surges, median delay {median:.0f} min, nine in ten within {late:.0f} min", flush=True)


def replay_table(path: Path) -> tuple[int, int]:
    """The deaths in a table, and those that had happened when the alert fired, after 24 hours without any."""
    with path.open(newline="") as file:
        minutes = np.array([float(row["death_time"]) for row in csv.DictReader(file)])
    step = np.diff(np.unique(minutes)).min()
    deaths = np.concatenate([np.zeros(round(1440 / step), int), np.bincount(np.rint(minutes / step).astype(int))])
    live = len(minutes) - np.cumsum(deaths)
    fired = first_alerts(deaths[:, None], live * step / 60, step * 60).get("p0", len(deaths))
    return len(minutes), int(deaths[: fired + 1].sum())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--death-times", type=Path)
    options = parser.parse_args()
    for table in sorted(options.death_times.glob("*.csv")) if options.death_times else []:
        total, needed = replay_table(table)
        print(f"{table.stem}: fired at {needed} of {total} deaths ({needed / total:.0%})")
    monte_carlo(options.runs)
