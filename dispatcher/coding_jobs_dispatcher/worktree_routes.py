"""The routes under /api/v1/worktrees. A worktree is shown as its latest job; its files are the client's business."""

from typing import Annotated

from fastapi import APIRouter, Query

from coding_jobs.errors import BadInput, Forbidden
from coding_jobs.home import Home
from coding_jobs.models import Job, WorktreeUpdate
from coding_jobs.store import Store
from coding_jobs.validation import Word
from coding_jobs_dispatcher.access import Who, visible_job, visible_worktree
from coding_jobs_dispatcher.fleet.files import delete_files
from coding_jobs_dispatcher.views import Cursor, JobPage, PageSize


def worktree_routes(home: Home, store: Store) -> APIRouter:
    router = APIRouter(prefix="/worktrees")

    @router.get("")
    def list_worktrees(
        caller: Who,
        in_review: Annotated[bool, Query(description="Only those with changes not merged or dismissed.")] = False,
        session_id: Annotated[Word | None, Query(description="Only that of this session of yours.")] = None,
        ids: Annotated[
            list[Word] | None, Query(alias="id", max_length=200, description="Only these, by whole id.")
        ] = None,
        limit: PageSize = 50,
        before: Cursor = None,
    ) -> JobPage:
        if session_id:
            found = store.latest_in_session(caller.user, session_id)
            jobs, cursor = store.latest_in_each([found.worktree_id]) if found else [], None
        elif ids:
            jobs, cursor = store.latest_in_each(ids), None
        else:
            jobs, cursor = store.worktree_page(in_review, limit, before, caller.scope)
        return JobPage.of(list(filter(caller.sees_job, jobs)), cursor)

    @router.get("/{worktree_id}")
    def show_worktree(worktree_id: str, caller: Who) -> Job:
        return visible_worktree(store, caller, worktree_id)

    @router.patch("/{worktree_id}")
    def update_worktree(worktree_id: str, update: WorktreeUpdate, caller: Who) -> Job:
        job = visible_job(store, caller, update.job_id)
        if job.worktree_id != worktree_id or len(update.roots or job.roots) != len(job.roots):
            raise BadInput(f"That update does not fit {worktree_id}; read the worktree again.")
        if update.moves and not (caller.is_admin or job.by_member):
            raise Forbidden("Only an admin can say where a checkout on a worker's machine is; ask one.")
        return store.annotate(update.model_copy(update={"job_id": job.id}))

    @router.delete("/{worktree_id}")
    def forget_worktree(worktree_id: str, caller: Who) -> list[str]:
        """Delete the records and logs of its jobs, if they have all ended. Returns their ids."""
        forgotten = store.forget(visible_worktree(store, caller, worktree_id).worktree_id)
        for job_id in forgotten:
            delete_files(home, job_id)
        return forgotten

    return router
