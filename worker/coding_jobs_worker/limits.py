"""The limits on memory and processes, over the whole tree of a job."""

from collections.abc import Callable
from contextlib import suppress

import psutil

from coding_jobs.settings import Limits
from coding_jobs_worker.process_tree import ProcessTree
from coding_jobs_worker.verdict import Verdict, failure

RUNAWAY = ("memory_limit", "process_limit")


def _memory_exceeds(processes: set[psutil.Process], limit: int) -> bool:
    """Resident size is quick to read but counts shared pages once for each process, so it only raises the suspicion."""

    def total(size_of: Callable[[psutil.Process], int]) -> int:
        size = 0
        for process in processes:
            with suppress(psutil.Error):
                size += size_of(process)
        return size

    def own_share(process: psutil.Process) -> int:
        with suppress(psutil.AccessDenied, AttributeError):
            return int(process.memory_full_info().pss)
        return process.memory_info().rss

    return total(lambda process: process.memory_info().rss) > limit and total(own_share) > limit


def excess(tree: ProcessTree, limits: Limits, agent: str) -> Verdict | None:
    processes, fix = tree.look(), f"under [agents.{agent}] in config.toml, and resume it"
    if len(processes) > limits.processes_max:
        return failure(
            "process_limit", f"The job ran over {limits.processes_max} processes; raise limits.processes_max {fix}."
        )
    if _memory_exceeds(processes, limits.memory_max_bytes):
        size = f"{limits.memory_max_bytes / 1e6:,.0f} MB"
        return failure("memory_limit", f"The job used over {size} of memory; raise limits.memory_max_bytes {fix}.")
    return None
