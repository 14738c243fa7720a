"""The routes that have a worker merge, verify, remove, restore or clean up, and that follow its work."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from pydantic import BaseModel

from coding_jobs import errands
from coding_jobs.errors import BadInput, Forbidden, Refused
from coding_jobs.models import Job
from coding_jobs.store import Store
from coding_jobs.store.errands import errand_key
from coding_jobs.store.web_feed import WebFeed
from coding_jobs.text import one_line
from coding_jobs_dispatcher.access import Caller, Who, visible_worktree
from coding_jobs_dispatcher.web.errand_runner import ErrandRunner, Workers


class Sent(BaseModel):
    id: str
    worker: str


class ErrandNews(BaseModel):
    lines: list[str]
    outcome: errands.Outcome | None
    next: str


def _worker_for(caller: Caller, workers: Workers, action: errands.Action, jobs: list[Job]) -> str:
    is_merge = action.action in ("merge", "resolve")
    needs_checkout = is_merge or action.action == "verify"
    if not caller.is_admin and action.action not in ("remove", "restore"):
        raise Forbidden("Only an admin can do that on a worker's machine; use the command line on your own.")
    if action.action == "gc":
        if not (worker := workers.on(workers.own_machine)):
            raise Refused("No worker runs on the dispatcher's machine; run `coding-jobs worktree gc` there.")
        return worker
    if not jobs:
        raise BadInput(f"{action.action} needs results; name them in ids.")
    verb = "merge" if is_merge else action.action if needs_checkout else f"worktree {action.action}"
    command = f"coding-jobs {verb} {' '.join(job.id for job in jobs)}"
    try:
        first, *others = set(map(workers.with_checkout if needs_checkout else workers.with_worktree, jobs))
    except Refused as error:
        raise Refused(f"{str(error).rstrip('.')}; use `{command}` where it is.") from None
    if others:
        raise Refused("Those results are on different machines; take them one by one.")
    return first


def errand_routes(store: Store, feed: WebFeed, runner: ErrandRunner) -> APIRouter:
    router = APIRouter()

    @router.post("/errands", status_code=202)
    async def send_errand(action: errands.Action, caller: Who, request: Request) -> Sent:
        """Has the worker with the checkout or worktree do what the command of that name does."""
        jobs = [await asyncio.to_thread(visible_worktree, store, caller, named) for named in action.ids]
        action.ids = [job.id for job in jobs]
        request.state.subject = one_line(" ".join([action.action, *action.ids]), 500)
        worker = _worker_for(caller, await runner.workers(), action, jobs)
        return Sent(id=await runner.send(caller, worker, action), worker=worker)

    @router.get("/errands/{errand_id}")
    async def follow_errand(
        errand_id: Annotated[str, Path(pattern=r"^er_[0-9a-f]{16}$")],
        caller: Who,
        after: Annotated[str, Query(pattern=r"^[0-9]{1,15}(-[0-9]{1,9})?$", description="The last `next`.")] = "0",
    ) -> ErrandNews:
        """Waits some seconds for news. The outcome is kept for ten minutes."""
        lines, outcome, position = await feed.errand_news(errand_key(caller.user, errand_id), after)
        return ErrandNews(lines=lines, outcome=outcome, next=position)

    return router
