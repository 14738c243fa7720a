"""Whether there is room for new jobs. They are refused early, so that those under way can still report."""

import shutil

from coding_jobs.errors import Full, Refused, Unreachable
from coding_jobs.home import Home
from coding_jobs.store import Store, patiently

_KEPT_FOR_RUNNING_JOBS, _KEPT_FOR_REDIS = 100_000_000, 20_000_000
_MEMORY_SHARE = 0.9


def disk_problem(home: Home, needed: int = _KEPT_FOR_RUNNING_JOBS) -> str | None:
    if (free := shutil.disk_usage(home.state).free) >= needed:
        return None
    return f"The dispatcher's disk is full ({free / 1e6:.0f} MB free); make room there."


def require_disk(home: Home, more: int = 0) -> None:
    """For a transfer of `more` bytes."""
    if problem := disk_problem(home, _KEPT_FOR_REDIS + more):
        raise Full(problem)


def without_redis(home: Home) -> Unreachable:
    """Redis exits when it cannot write."""
    away = "The dispatcher cannot reach Redis; `coding-jobs status` shows the services."
    return Unreachable(disk_problem(home, _KEPT_FOR_REDIS) or away)


def require_room(home: Home, store: Store) -> None:
    if problem := disk_problem(home):
        raise Full(problem)
    memory = store.redis.info("memory")
    if (most := memory.get("maxmemory")) and memory["used_memory"] > _MEMORY_SHARE * most:
        fix = "raise its maxmemory, or delete old records with `coding-jobs worktree gc`"
        raise Full(f"The memory of Redis is nearly full, so no new job is taken; {fix}.")


def check_redis(store: Store) -> str | None:
    """Refuses a server that would throw jobs away. Returns a warning for one that a crash would make forget some."""
    info = patiently(store.redis.info)
    if info.get("maxmemory") and info.get("maxmemory_policy", "").startswith("allkeys"):
        raise Refused("Redis would delete jobs when its memory is full; set its maxmemory-policy to noeviction.")
    return None if info.get("aof_enabled") else "Redis has appendonly off, so a crash of it loses jobs; turn that on."
