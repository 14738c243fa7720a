"""Why a job is not running, in one sentence."""

import shutil
import time
from datetime import datetime
from pathlib import Path

from coding_jobs.agents import CLIS
from coding_jobs.models import Hold, Job, Request, Usage
from coding_jobs.settings import Settings
from coding_jobs.store import Store
from coding_jobs.text import one_line


def daily_cap_reached(settings: Settings, store: Store) -> str | None:
    used = store.usage_today() if settings.daily_max_cost or settings.daily_max_tokens else Usage()
    if settings.daily_max_cost and (used.cost_usd or 0) >= settings.daily_max_cost:
        cap = f"${settings.daily_max_cost:g} (daily_max_cost)"
    elif settings.daily_max_tokens and used.tokens >= settings.daily_max_tokens:
        cap = f"{settings.daily_max_tokens:,} tokens (daily_max_tokens)"
    else:
        return None
    return f"Today's cap of {cap} is used up; the queue goes on at midnight, or when you raise it in config.toml."


def disk_nearly_full(settings: Settings, folder: Path) -> str | None:
    try:
        folder.mkdir(mode=0o700, exist_ok=True)  # a user who is short of room may have deleted it
        free = shutil.disk_usage(folder).free
    except OSError as error:
        return f"{folder} cannot be used ({error.strerror}); bring that folder back."
    if free >= settings.min_free_bytes:
        return None
    return f"The disk has only {free / 1e6:,.0f} MB free (min_free_bytes); `coding-jobs worktree gc` makes room."


def describe_hold(hold: Hold) -> str:
    when = datetime.fromtimestamp(max(hold.until or 0, time.time())).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
    if hold.reason == "login_failed":
        fix = f"run `{CLIS[hold.agent].login}`, then `coding-jobs lift`"
        return f"The login of {hold.agent} on this machine has expired; {fix}."
    cause = "has reached its usage limit or quota" if hold.reason == "usage_limit" else "gets errors from its API"
    until = "the next try is at" if hold.probing else "its jobs are held until"
    return f"{hold.agent} {cause}; {until} {when} (`coding-jobs lift` tries now)."


def _describe_request(request: Request) -> str:
    title = one_line(request.title, 200)
    if request.kind == "question":
        return f'It asks: {title} (coding-jobs answer {request.id} "TEXT")'
    return f"It needs approval for: {title} (coding-jobs approve {request.id}, or deny)"


def explain_waiting(store: Store, jobs: list[Job], paused: str | None) -> None:
    """`paused` is why the whole queue stands still, if it does."""
    for job in jobs:
        if job.request:
            job.waiting_for = _describe_request(job.request)
    queued = [job for job in jobs if job.status == "queued"]
    if not queued:
        return
    holds, workers = store.holds(), [worker for worker in store.workers() if worker.healthy]
    slots, busy = sum(worker.slots for worker in workers), sum(worker.busy for worker in workers)
    for job in queued:
        ahead = store.jobs_ahead(job.id)
        if not workers:
            job.waiting_for = "No worker is running; `coding-jobs status` shows the services."
        elif blockers := store.unfinished(job.after):
            more = f" and {len(blockers) - 1} more" if blockers[1:] else ""
            job.waiting_for = f"It comes after {blockers[0]}{more}."
        elif job.workspace == "current" and (holder := store.checkout_holder(job.id)):
            job.waiting_for = f"{holder} is at work in the same checkout."
        elif ahead is not None and holds and (hold := holds.get(store.credential_of(job.id))):
            job.waiting_for = describe_hold(hold)
        elif ahead is not None and paused:
            job.waiting_for = paused
        elif ahead is None or busy + ahead < slots:
            job.waiting_for = "It has a slot and is about to start."
        else:
            before = f"{ahead} queued job{'s are' if ahead > 1 else ' is'} ahead of it" if ahead else "it is next"
            job.waiting_for = f"It needs a free slot: {busy} of {slots} are busy (max_concurrent), and {before}."
