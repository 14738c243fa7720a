"""Linux only: orphaned descendants become our children, so none can leave the tree."""

import ctypes
import os
import sys
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_libc = ctypes.CDLL(None)


def become_subreaper() -> bool:
    """False where the kernel cannot do it. CODING_JOBS_NO_SUBREAPER lets Linux test what those systems do."""
    if sys.platform != "linux" or os.environ.get("CODING_JOBS_NO_SUBREAPER"):
        return False
    return bool(_libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def _has_children() -> bool:
    """For a subreaper, no children means no descendants, and asking takes no scan of all processes."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def may_have_live_children() -> bool:
    """The dead of our own session do not count: they are for whoever started them to reap."""
    try:
        dead = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return not dead or os.getsid(dead.si_pid) != os.getsid(0)
    except ChildProcessError:
        return False
    except ProcessLookupError:  # another thread has just reaped it
        return True


def descendants() -> set[psutil.Process]:
    """Reads only our own part of /proc where the kernel allows, so that many jobs do not each scan all processes."""
    if not _has_children():
        return set()
    if not _KERNEL_LISTS_CHILDREN:
        return set(psutil.Process().children(recursive=True))
    found, parents = set(), [os.getpid()]
    while parents:
        pid = parents.pop()
        with suppress(OSError, psutil.Error):
            if pid != os.getpid():
                found.add(psutil.Process(pid))
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as children:
                    parents += map(int, children.read().split())
    return found
