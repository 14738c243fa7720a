"""Notes that jobs keep about a repository."""

import time

from coding_jobs.store.connection import Connection

_MOST_NOTES = 1000


class NoteStore(Connection):
    def remember(self, notebook: str, note: str) -> None:
        key = f"cj:notes:{notebook}"
        self.redis.pipeline().zadd(key, {note: time.time()}).zremrangebyrank(key, 0, -_MOST_NOTES - 1).execute()

    def notes(self, notebook: str) -> list[str]:
        """Newest first."""
        return list(self.redis.zrevrange(f"cj:notes:{notebook}", 0, -1))
