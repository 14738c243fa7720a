"""`make bench`: each measure beside its baseline, taken in turns in one run. Arguments choose rows by a word."""

import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

from coding_jobs.testing import ScriptedModel
from tests.bench.measures import MEASURES
from tests.bench.web import web_page
from tests.support.machine import Machine


def main(words):
    print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}\n")
    print("| Measure | Ours | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    playground = Path(tempfile.mkdtemp(prefix="cj-", dir="/var/tmp"))
    with ScriptedModel() as model:
        machine = Machine(playground, model)
        machine.commit({f"src/{n // 20}/file{n}.py": f"value = {n}\n" * 40 for n in range(200)})
        try:
            for measure in [*MEASURES, web_page]:
                if not words or any(word in measure.__name__ for word in words):
                    machine.configure()
                    for row in measure(machine):
                        print(row, flush=True)
        finally:
            machine.shut_down()
            shutil.rmtree(playground)


main(sys.argv[1:])
