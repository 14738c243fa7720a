"""Worktrees. What is known about one stands on the latest job that worked in it."""

from coding_jobs.errors import NotFound, Refused
from coding_jobs.models import Job, WorktreeUpdate
from coding_jobs.store.connection import encode, encode_fields
from coding_jobs.store.jobs import JobStore


class WorktreeStore(JobStore):
    def latest_in_worktree(self, named: str) -> Job:
        """`named` starts the id of the worktree, or that of one of its jobs."""
        try:
            worktree_id = self.get(self.resolve(named)).worktree_id
        except NotFound:
            worktree_id = self.resolve(named, "cj_" if named.lower().startswith("cj_") else "wt_")
        return self.get(self.redis.lindex(f"cj:worktree:{worktree_id}", -1))

    def worktree_page(self, in_review: bool, limit: int, before: int | None) -> tuple[list[Job], int | None]:
        index = "cj:worktrees:in_review" if in_review else "cj:worktrees"
        found = self.redis.zrevrangebyscore(index, f"({before or '+inf'}", 0, start=0, num=limit + 1, withscores=True)
        with self.redis.pipeline(transaction=False) as batch:
            for worktree_id, _ in found[:limit]:
                batch.lindex(f"cj:worktree:{worktree_id}", -1)
            jobs = self.get_all(batch.execute())
        return jobs, int(found[limit - 1][1]) if len(found) > limit else None

    def annotate(self, update: WorktreeUpdate) -> Job:
        job = self.get(update.job_id)
        fields = {name: getattr(update, name) for name in ("changes", "merged") if getattr(update, name)}
        if update.roots:
            fields["roots"] = [
                root.model_copy(update=dict(new)) for root, new in zip(job.roots, update.roots, strict=False)
            ]
        if not self._run("annotate", job.id, encode_fields(fields), encode(update.in_review)):
            raise Refused(f"Another job has started in {job.worktree_id}; wait for it, then try again.")
        return self.get(job.id)

    def forget(self, worktree_id: str) -> list[str]:
        return list(self._run("forget", worktree_id))
