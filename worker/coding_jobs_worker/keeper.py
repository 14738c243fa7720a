"""The process above a runner. It does nothing but end the job's processes if the runner is killed."""

import os
import signal
import traceback
from collections.abc import Callable
from typing import NoReturn

from coding_jobs_worker.attempt import Machine, run_attempt
from coding_jobs_worker.process_tree import ProcessTree


def _exit_after(work: Callable[[], None]) -> NoReturn:
    """A forked process must never return into its parent's code."""
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def keep(machine: Machine, job_id: str, journal: int) -> NoReturn:
    def run_and_sweep() -> None:
        os.setsid()
        tree = ProcessTree(job_id)
        runner = os.fork()
        if runner == 0:
            _exit_after(lambda: run_attempt(machine, job_id, journal))
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # at shutdown the runner needs us until it has saved its work
        _, status = os.waitpid(runner, 0)
        if status:
            tree.kill()

    _exit_after(run_and_sweep)
