import random
import statistics
import time
from typing import NamedTuple


class Row(NamedTuple):
    measure: str
    ours: float
    baseline_name: str
    baseline: float
    target: str = ""
    unit: str = "ms"

    def __str__(self):
        baseline = f"{self.baseline:.1f} {self.unit} ({self.baseline_name})"
        cells = [
            self.measure,
            f"{self.ours:.1f} {self.unit}",
            baseline,
            f"{self.ours / self.baseline:.2f}",
            self.target,
        ]
        return f"| {' | '.join(cells)} |"


def milliseconds(action):
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def in_turns(samplers, rounds=31):
    """The median of each sampler. They take turns in a shuffled order, so that a busy moment hits all alike."""
    samples, shuffler = {name: [] for name in samplers}, random.Random(0)
    for _ in range(rounds + 2):
        for name in shuffler.sample(list(samplers), len(samplers)):
            time.sleep(0.08)
            samples[name].append(samplers[name]())
    return {name: statistics.median(values[2:]) for name, values in samples.items()}
