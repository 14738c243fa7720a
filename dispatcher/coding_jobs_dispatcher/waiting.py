"""Why a job is not running, in one sentence."""

import time
from datetime import datetime

from coding_jobs.agents import CLIS
from coding_jobs.credentials import is_own_account
from coding_jobs.models import Hold, Job, Request, Worker
from coding_jobs.routing import account_on, why_not
from coding_jobs.store import Store
from coding_jobs.text import one_line
from coding_jobs_dispatcher.configuration import Configuration


def describe_hold(hold: Hold) -> str:
    when = datetime.fromtimestamp(max(hold.until or 0, time.time())).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
    if hold.reason == "login_failed" and is_own_account(hold.credential):
        return f"The login of {hold.credential.partition('/')[0]} has expired; run `coding-jobs login {hold.agent}`."
    if hold.reason == "login_failed":
        fix = f"run `{CLIS[hold.agent].login}`, then `coding-jobs lift`"
        return f"The login of {hold.agent} on {hold.credential.partition('@')[2] or 'this machine'} has expired; {fix}."
    cause = "has reached its usage limit or quota" if hold.reason == "usage_limit" else "gets errors from its API"
    until = "the next try is at" if hold.probing else "its jobs are held until"
    return f"{hold.agent} {cause}; {until} {when} (`coding-jobs lift` tries now)."


def _describe_request(request: Request) -> str:
    title = one_line(request.title, 200)
    if request.kind == "question":
        return f'It asks: {title} (coding-jobs answer {request.id} "TEXT")'
    return f"It needs approval for: {title} (coding-jobs approve {request.id}, or deny)"


def nobody_can_run(workers: list[Worker], route: str) -> str | None:
    """None if some worker can, now or once it has a slot."""
    if not (alive := [worker for worker in workers if worker.healthy]):
        return "No worker is running; `coding-jobs status` shows the services."
    reasons = {worker.name: why_not(worker, route) or (worker.draining and "is draining") for worker in alive}
    if not all(reasons.values()):
        return None
    reasons |= {each.name: "is out of contact" for each in workers if not each.healthy and not why_not(each, route)}
    told = [f"{name} {reason}" for name, reason in reasons.items()]
    return f"No worker can run it now: {'; '.join(told[:5])}{f'; and {len(told) - 5} more' if told[5:] else ''}."


def _describe_silence(job: Job) -> str:
    then = "it will go on elsewhere" if job.failover else f"`coding-jobs resume {job.id}` gives that attempt up"
    return f"{job.worker} is out of contact, so the job may still be at work there; {then}."


def explain_waiting(store: Store, jobs: list[Job], configuration: Configuration) -> None:
    silent = store.out_of_contact() if any(job.lease and not job.ended for job in jobs) else set()
    for job in jobs:
        job.out_of_contact = job.id in silent and not job.ended
        if job.out_of_contact:
            job.waiting_for = _describe_silence(job)
        elif job.request:
            job.waiting_for = _describe_request(job.request)
    if queued := [job for job in jobs if job.status == "queued"]:
        holds, workers, paused = store.holds(), store.workers(), configuration.pause()
        for job in queued:
            job.waiting_for = _why_queued(store, job, holds, workers, paused or configuration.pause_of(job.owner))


def _why_queued(store: Store, job: Job, holds: dict[str, Hold], workers: list[Worker], paused: str | None) -> str:
    if blockers := store.unfinished(job.after):
        return f"It comes after {blockers[0]}{f' and {len(blockers) - 1} more' if blockers[1:] else ''}."
    if job.workspace == "current" and (holder := store.checkout_holder(job.id)):
        return f"{holder} is at work in the same checkout."
    ahead, route = store.jobs_ahead(job.id, job.owner), store.route_of(job.id)
    if ahead is not None:
        able = [each for each in workers if each.healthy and not each.draining and not why_not(each, route)]
        held = [holds.get(account_on(worker.name, route)) for worker in able]
        if held and held[0] and all(held):
            return describe_hold(held[0])
        if obstacle := paused or nobody_can_run(workers, route):
            return obstacle
        slots, busy = sum(worker.slots for worker in able), sum(worker.busy for worker in able)
        if busy + ahead >= slots:
            before = f"{ahead} queued job{'s are' if ahead > 1 else ' is'} ahead of it" if ahead else "it is next"
            setting = "`coding-jobs workers scale`" if job.travels else "max_concurrent"
            return f"It needs a free slot: {busy} of {slots} are busy ({setting}), and {before}."
    return "It has a slot and is about to start."
