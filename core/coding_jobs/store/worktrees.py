"""Worktrees. What is known about one stands on the latest job that worked in it."""

from collections.abc import Sequence

from coding_jobs.errors import NotFound, Refused
from coding_jobs.models import Job, WorktreeUpdate
from coding_jobs.store.connection import encode, encode_fields, index_key
from coding_jobs.store.jobs import JobStore

_CAN_BE_UNSET = ("merged", "merge_failure")


class WorktreeStore(JobStore):
    def latest_in_worktree(self, named: str, owner: str | None = None) -> Job:
        """`named` starts the id of the worktree, or that of one of its jobs."""
        try:
            worktree_id = self.get(self.resolve(named, owner=owner)).worktree_id
        except NotFound:
            worktree_id = self.resolve(named, "cj_" if named.lower().startswith("cj_") else "wt_", owner)
        return self.get(self.redis.lindex(f"cj:worktree:{worktree_id}", -1))

    def worktree_page(
        self, in_review: bool, limit: int, before: int | None, owner: str | None = None
    ) -> tuple[list[Job], int | None]:
        index = index_key("worktrees:in_review" if in_review else "worktrees", owner)
        found = self.redis.zrevrangebyscore(index, f"({before or '+inf'}", 0, start=0, num=limit + 1, withscores=True)
        jobs = self.latest_in_each([worktree_id for worktree_id, _ in found[:limit]])
        return jobs, int(found[limit - 1][1]) if len(found) > limit else None

    def latest_in_each(self, worktree_ids: Sequence[str]) -> list[Job]:
        with self.redis.pipeline(transaction=False) as batch:
            for worktree_id in worktree_ids:
                batch.lindex(f"cj:worktree:{worktree_id}", -1)
            return self.get_all(batch.execute())

    def annotate(self, update: WorktreeUpdate) -> Job:
        job = self.get(update.job_id)
        given = {
            name: getattr(update, name) for name in update.model_fields_set - {"job_id", "roots", "moves", "in_review"}
        }
        fields = {name: value for name, value in given.items() if value is not None or name in _CAN_BE_UNSET}
        if update.roots:
            fields["roots"] = [
                root.model_copy(update={name: getattr(new, name) for name in new.model_fields_set})
                for root, new in zip(job.roots, update.roots, strict=False)
            ]
        for move in update.moves:
            fields["roots"] = [root.after(move) for root in fields.get("roots", job.roots)]
        if not self._run("annotate", job.id, encode_fields(fields), encode(update.in_review)):
            raise Refused(f"Another job has started in {job.worktree_id}; wait for it, then try again.")
        return self.get(job.id)

    def forget(self, worktree_id: str) -> list[str]:
        return list(self._run("forget", worktree_id))
