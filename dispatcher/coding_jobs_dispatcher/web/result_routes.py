"""The routes that list results and worktrees, with what only a worker can find out about them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from coding_jobs import errands
from coding_jobs.checkout import is_url
from coding_jobs.errors import CodingJobsError, Refused
from coding_jobs.evidence import describe_verification
from coding_jobs.models import Changes, Job
from coding_jobs.ranking import candidates_together
from coding_jobs.store import Store
from coding_jobs.text import one_line
from coding_jobs_dispatcher.access import Caller, Who, visible_job
from coding_jobs_dispatcher.views import Cursor, PageSize
from coding_jobs_dispatcher.web.cards import Card, card_of
from coding_jobs_dispatcher.web.errand_runner import ErrandRunner, Workers
lazy from coding_jobs.landing.review_table import remarks  # it brings all of landing along

_NOT_AN_ADMIN = "Only an admin can merge into a checkout on a worker's machine."
Chooser = Callable[[Job], str]


class ReviewRow(BaseModel):
    job: Card
    target: str | None
    commits: list[str] = Field(description="What this row is about, for each root. A merge names them.")
    remarks: list[str]
    can_resolve: bool = Field(description="It conflicts with its target, and its agent can be asked to clear that.")
    can_remove: bool
    why_not_here: str | None = Field(description="Why no worker can merge it.")
    command: str = Field(description="What lands it by hand.")


class ReviewPage(BaseModel):
    rows: list[ReviewRow]
    next: int | None


class WorktreeRow(BaseModel):
    job: Card
    is_on_disk: bool | None = Field(description="Unset if no worker could be asked.")
    bytes: int | None
    why_not_here: str | None


class WorktreePage(BaseModel):
    rows: list[WorktreeRow]
    next: int | None


def _obstacle(choose: Chooser, job: Job) -> str | None:
    try:
        choose(job)
    except Refused as error:
        return str(error)
    return None


def _review_row(caller: Caller, workers: Workers, job: Job, found: dict[str, Any]) -> ReviewRow:
    card = card_of(job)
    card.verdict, card.changes = describe_verification(found), Changes(**found["changes"])
    return ReviewRow(
        job=card,
        target=job.target,
        commits=found.get("commits") or [root.commit or root.base for root in job.roots],
        remarks=[one_line(remark, 10_000) for remark in remarks(found)],
        can_resolve=bool(found.get("conflicts") and job.session_id),
        can_remove=not _obstacle(workers.with_worktree, job),
        why_not_here=_obstacle(workers.with_checkout, job) or (None if caller.is_admin else _NOT_AN_ADMIN),
        command=f"coding-jobs {'pr' if is_url(job.repo) else 'merge'} {job.id}",
    )


def result_routes(store: Store, runner: ErrandRunner) -> APIRouter:
    router = APIRouter()

    async def worktrees(
        caller: Caller, in_review: bool, limit: int, before: int | None
    ) -> tuple[list[Job], int | None]:
        jobs, cursor = await asyncio.to_thread(store.worktree_page, in_review, limit, before, caller.scope)
        return [job for job in jobs if caller.sees_job(job)], cursor

    async def ask_about(
        caller: Caller, action: Literal["review", "measure"], jobs: dict[str, Job], choose: Chooser
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """Each worker about its share, side by side. Returns the answers, and for the rest why there are none."""
        shares, answers = defaultdict[str, list[str]](list), dict[str, Any]()
        problems = {name: why for name, job in jobs.items() if (why := _obstacle(choose, job))}
        for name in jobs.keys() - problems:
            shares[choose(jobs[name])].append(name)

        async def ask(worker: str, names: list[str]) -> None:
            try:
                answers.update(await runner.ask(caller, worker, errands.Query(action=action, ids=sorted(names))))
            except CodingJobsError as error:
                problems.update(dict.fromkeys(names, str(error)))

        await asyncio.gather(*(ask(*share) for share in shares.items()))
        return answers, problems

    @router.get("/review")
    async def review(
        caller: Who,
        inspect: Annotated[bool, Query(description="Have workers look for conflicts and edits.")] = True,
        limit: PageSize = 50,
        before: Cursor = None,
    ) -> ReviewPage:
        (jobs, cursor), workers = await worktrees(caller, True, limit, before), await runner.workers()
        by_id = {job.id: job for job in jobs}
        asked = {job.id: job for job in jobs if inspect and not _obstacle(workers.with_checkout, job)}
        facts, problems = await ask_about(caller, "review", asked, workers.with_checkout)
        facts |= {job_id: {"problem": why} for job_id, why in problems.items()}
        unmerged = [job for job in jobs if job.id in facts or job.id not in asked]
        found = candidates_together([job.model_dump(mode="json") | facts.get(job.id, {}) for job in unmerged])
        return ReviewPage(rows=[_review_row(caller, workers, by_id[each["id"]], each) for each in found], next=cursor)

    @router.get("/review/{job_id}")
    async def review_one(job_id: str, caller: Who) -> ReviewRow:
        """Has a worker look at the job's worktree as it is now. Edits that it finds go on the job's record."""
        job, workers = await asyncio.to_thread(visible_job, store, caller, job_id), await runner.workers()
        asked = {job.id: job} if job.ended and job.worktree_path and not job.followed_by else {}
        facts, _ = await ask_about(caller, "review", asked, workers.for_reading)
        return _review_row(caller, workers, job, job.model_dump(mode="json") | facts.get(job.id, {}))

    @router.get("/worktree-sizes")
    async def measure_worktrees(caller: Who, limit: PageSize = 50, before: Cursor = None) -> WorktreePage:
        (jobs, cursor), workers = await worktrees(caller, False, limit, before), await runner.workers()
        kept = {job.worktree_id: job for job in jobs if job.worktree_path and job.workspace != "current"}
        sizes, problems = await ask_about(caller, "measure", kept, workers.with_worktree)
        rows = [
            WorktreeRow(
                job=card_of(job),
                is_on_disk=None if name in problems else name in sizes,
                bytes=sizes.get(name),
                why_not_here=problems.get(name),
            )
            for name, job in kept.items()
        ]
        return WorktreePage(rows=rows, next=cursor)

    return router
