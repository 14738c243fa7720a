"""The lock files that a killed git of ours leaves where the user's own git works too."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

lazy import psutil

_LONGEST_ORDINARY_USE = 1.0  # seconds; only a git that waits for its user holds a lock for longer
SHARED_LOCKS = ("packed-refs.lock", "packed-refs.new", "config.lock", "reftable/tables.list.lock")


def _is_git_at_work(folder: str) -> bool:
    for process in psutil.process_iter(["name", "cwd"]):
        if process.info["name"] == "git" and process.info["cwd"] == folder:
            return True
    return False


def remove_stale_locks(locks: Iterable[Path], since: Path, checkout: str) -> None:
    """Those that have no owner, and are no older than the intent at `since`, whose step was interrupted."""
    for lock in locks:
        with suppress(FileNotFoundError, NotADirectoryError):
            if (made := lock.stat().st_mtime) < since.stat().st_mtime:
                continue
            time.sleep(min(max(made + _LONGEST_ORDINARY_USE - time.time(), 0), _LONGEST_ORDINARY_USE))
            if lock.stat().st_mtime == made and not _is_git_at_work(checkout):
                lock.unlink()
