"""Finding and ending every process of a job."""

import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

from coding_jobs.plan import JOB_VARIABLE
from coding_jobs_worker.subreaper import become_subreaper, descendants, may_have_live_children

_TERM_GRACE = 2.0
_KILL_PATIENCE = 10.0  # a process in uninterruptible I/O dies when that returns; do not hang with it


def _marked(job_id: str) -> set[psutil.Process]:
    marked = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(JOB_VARIABLE) == job_id:
                marked.add(process)
    return marked


def _has_no_runner(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        above = [parent.as_dict(["cmdline"], ad_value=[])["cmdline"] for parent in process.parents()]
        return not any("coding_jobs_worker.zygote" in words for words in above)
    return False


def kill_strays(job_id: str) -> None:
    """What a killed runner and keeper left behind. Another installation on this host may by now be running the job."""
    deadline = time.monotonic() + _KILL_PATIENCE
    while (strays := list(filter(_has_no_runner, _marked(job_id)))) and time.monotonic() < deadline:
        for process in strays:
            with suppress(psutil.Error):
                process.kill()


class ProcessTree:
    """The descendants of the calling process.

    Without a subreaper an orphan leaves the tree, so there we also remember what earlier looks found, and search
    all processes for the job's marker in their environment.
    """

    def __init__(self, job_id: str = "") -> None:
        self.job_id = job_id
        self.adopts_orphans = become_subreaper()
        self.agent_pid: int | None = None  # its exit status belongs to whoever started it
        self._seen: set[psutil.Process] = set()

    def look(self, by_marker: bool = False) -> set[psutil.Process]:
        found = descendants() if self.adopts_orphans else set(psutil.Process().children(recursive=True))
        for stray in (self._seen | _marked(self.job_id) if by_marker else self._seen) - found:
            with suppress(psutil.Error):
                if stray not in found and stray.is_running():
                    found |= {stray, *stray.children(recursive=True)}
        self._seen = {process for process in found if self._is_alive(process)}
        return self._seen

    def stop(self, spare: Collection[int] = ()) -> None:
        """TERM, a moment to act on it, then KILL. `spare` are wrappers whose death would cut that moment short."""
        processes = self.look(by_marker=not self.adopts_orphans)
        if not processes and not self._may_have_missed_one():
            return
        # Parents first: a shell that sees its child die moves on to its next command, or exits without its trap.
        for process in sorted(processes, key=lambda process: (process.create_time(), process.pid)):
            if process.pid not in spare:
                with suppress(psutil.Error):
                    process.terminate()
                    process.resume()
        deadline = time.monotonic() + _TERM_GRACE
        while any(map(self._is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.005)
        self.kill()

    def kill(self, by_marker: bool = False) -> None:
        deadline = time.monotonic() + _KILL_PATIENCE
        is_own_tree = self.adopts_orphans and not by_marker  # a process with the marker may be in a stranger's group
        while time.monotonic() < deadline:
            processes = self.look(by_marker or not self.adopts_orphans)
            if not processes and not self._may_have_missed_one():
                return
            for process in processes:
                with suppress(psutil.Error, ProcessLookupError, PermissionError):
                    # Its group too, which also gets a child that it is forking at this moment.
                    if process.is_running() and os.getsid(process.pid) != os.getsid(0) and is_own_tree:
                        os.killpg(os.getpgid(process.pid), signal.SIGKILL)
                    process.kill()
            time.sleep(0.002)

    def _may_have_missed_one(self) -> bool:
        """A process that forks and exits in a loop can slip through a scan, but not past the kernel's count."""
        return self.adopts_orphans and may_have_live_children()

    def _is_alive(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error, ChildProcessError, ProcessLookupError):
            if process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1):
                return True
            # A Popen whose child we reap reports exit code 0. Ours are the agent and those in our own session.
            if process.pid != self.agent_pid and os.getsid(process.pid) != os.getsid(0):
                os.waitpid(process.pid, os.WNOHANG)
        return False
