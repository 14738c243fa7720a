"""`make bench`: each measure beside its baseline, taken in turns in one run, as the table of docs/performance.md."""

import argparse
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from coding_jobs.testing import ScriptedModel
from tests.bench import (
    agent_commands,
    commands,
    large_inputs,
    large_repository,
    live,
    many_workers,
    resources,
    submitting,
    timing,
    web,
)
from tests.bench.jobs import small_machine

MEASURES = [
    *(large_repository.large_checkout, large_repository.slow_setup, submitting.submit, submitting.batch),
    *(commands.commands, commands.full_store, live.follow_and_steer, live.cancel, commands.first_command),
    *(resources.memory, resources.crowd, commands.review_and_merge, large_inputs.large_inputs),
    *(agent_commands.agent_commands, web.web_page, many_workers.many_workers),
]


def main():
    parser = argparse.ArgumentParser(prog="make bench BENCH_ARGS=…", description=__doc__)
    names = ", ".join(measure.__name__ for measure in MEASURES)
    parser.add_argument("words", nargs="*", help=f"take only the measures with one of these in their names: {names}")
    parser.add_argument("--quick", action="store_true", help="one round, and a tenth of the jobs and files")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the stacks are stopped
    timing.is_quick = options.quick
    if not (chosen := [each for each in MEASURES if any(word in each.__name__ for word in options.words or [""])]):
        parser.error(f"no measure has such a name; choose from {names}")
    git = subprocess.check_output(["git", "--version"], text=True).split()[2]
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}, git {git}"
    print(f"{os.cpu_count()} cores, {system}{'; a quick run, at a tenth of the sizes' * options.quick}\n")
    print(timing.HEADER, flush=True)
    # Nothing is deleted before the end: for a while after that, ext4 can be slow to make files.
    playground = Path(tempfile.mkdtemp(prefix="cj-", dir="/var/tmp"))
    try:
        for measure in chosen:
            began = time.monotonic()
            with ScriptedModel() as model, small_machine(playground, model) as machine:
                for row in measure(machine):
                    print(row, flush=True)
            print(f"{measure.__name__} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    finally:
        shutil.rmtree(playground, ignore_errors=True)


main()
