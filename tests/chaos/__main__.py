"""`make chaos`: many jobs on three workers through random faults, judged by the marks that the jobs leave."""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.chaos.clocks import measure_clocks
from tests.chaos.run import Outcome, run_chaos

parser = argparse.ArgumentParser(prog="make chaos CHAOS_ARGS=", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--jobs", type=int, default=1000)
parser.add_argument("--faults", type=int, default=210)
parser.add_argument("--clocks", type=int, metavar="ROUNDS", help="Instead, time the handling of single faults.")
arguments = parser.parse_args()

signal.signal(
    signal.SIGINT, signal.default_int_handler
)  # else a run in the background would pass on that it is ignored
playground = Path(tempfile.mkdtemp(prefix="cj-chaos-", dir="/var/tmp")).resolve()
if arguments.clocks:
    outcome = Outcome(measure_clocks(playground, arguments.clocks), [])
else:
    outcome = run_chaos(playground, arguments.seed, arguments.jobs, arguments.faults, report=print)
print(*(f"{name}: {value}" for name, value in outcome.figures.items()), sep="\n")
if outcome.violations:
    sys.exit("\n".join([*outcome.violations, f"FAILED; the marks and logs are in {playground}"]))
shutil.rmtree(playground)
