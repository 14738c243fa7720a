"""Whether the runners of travelling jobs are in contact, and what happens to a job whose runner is not."""

from collections.abc import Sequence

from coding_jobs.models import now
from coding_jobs.store.connection import Connection, encode


class LeaseStore(Connection):
    def renew(self, job_id: str, token: str) -> bool:
        """False means that this attempt has lost the job."""
        return bool(self._run("renew", job_id, token))

    def out_of_contact(self) -> set[str]:
        seconds, micros = self.redis.time()
        return set(self.redis.zrangebyscore("cj:leases", "-inf", seconds + micros / 1e6))

    def sweep_leases(self, lost_after: float, was_interrupted: bool = False) -> None:
        """`was_interrupted`: since the last sweep, runners may have had no way to be heard."""
        if was_interrupted:
            self.redis.delete("cj:sweep")
        self._run("give_up", now(), lost_after, "")

    def give_up(self, job_id: str) -> None:
        """Orphan the job, if its runner is out of contact."""
        self._run("give_up", now(), 0, job_id)

    def keep_late(self, job_id: str, commits: Sequence[str]) -> None:
        self._run("keep_late", job_id, encode(commits))
