"""Taking samples in turns, and showing them as rows of a table."""

import random
import statistics
import time
from fractions import Fraction
from typing import NamedTuple

HEADER = "| Measure | Ours | Baseline | Ratio | Target | Met |\n|---|---|---|---|---|---|"
is_quick = False  # one round of everything, and a tenth of the numbers: for trying the bench, not for figures


def _amount(value, unit):
    return f"{value:,.{0 if value >= 100 or value == int(value) else 1 if value >= 1 else 2}f} {unit}".strip()


class Row(NamedTuple):
    measure: str
    ours: float | None  # None, here or in the baseline: a program is not installed
    baseline_name: str
    baseline: float | None
    target: str = ""  # the most that is allowed: a ratio such as 1/4, or an amount with the row's unit
    unit: str = "ms"

    def __str__(self):
        ours = "not measured" if self.ours is None else _amount(self.ours, self.unit)
        baseline = "not installed" if self.baseline is None else _amount(self.baseline, self.unit)
        ratio = self.ours / self.baseline if self.ours is not None and self.baseline else None
        limit, _, unit = self.target.partition(" ")
        judged = self.ours if unit else ratio
        met = "" if not limit or judged is None else "yes" if judged <= Fraction(limit) else "**no**"
        cells = [self.measure, ours, f"{baseline} ({self.baseline_name})", "" if ratio is None else f"{ratio:.2f}"]
        return f"| {' | '.join([*cells, self.target, met])} |"


def milliseconds(action):
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def p95(values):
    return statistics.quantiles(values, n=20, method="inclusive")[-1]


def scaled(count):
    return count // 10 if is_quick else count


def in_turns(samplers, rounds=21, warm_up=1):
    """The median of each sampler, or None for one that is None.

    They take turns in a shuffled order, so that a busy moment hits all alike, and after pauses of random length, so
    that none falls in step with a peer that polls.
    """
    samples, shuffler = {name: [] for name, sampler in samplers.items() if sampler}, random.Random(0)
    for _ in range((1 if is_quick else rounds) + warm_up):
        for name in shuffler.sample(list(samples), len(samples)):
            time.sleep(shuffler.uniform(0.02, 0.12))
            samples[name].append(samplers[name]())
    return {name: statistics.median(samples[name][warm_up:]) if name in samples else None for name in samplers}
