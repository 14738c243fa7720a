"""Errands: a list for each worker, and for each errand a stream with its progress and outcome.

The stream's lifetime is the lease. An errand that nobody took in time is never run, and one whose program died expires.
"""

import os

from coding_jobs.errands import Errand, Outcome
from coding_jobs.store.connection import LONGEST_BLOCK, Connection, index_key

LEASE_SECONDS = 20
_KEPT_SECONDS = 600
_LINES_KEPT = 1000


def new_errand_id() -> str:
    return f"er_{os.urandom(8).hex()}"


def errand_key(user: str, errand_id: str) -> str:
    """Only the user who asked can name it."""
    return index_key(f"errand:{errand_id}", user)


class ErrandStore(Connection):
    def send_errand(self, worker: str, errand: Errand) -> None:
        batch = self.redis.pipeline().xadd(errand.key, {"lines": ""}, id="1-0").expire(errand.key, LEASE_SECONDS)
        batch.rpush(f"cj:errands:{worker}", errand.model_dump_json()).expire(f"cj:errands:{worker}", LEASE_SECONDS)
        batch.execute()

    def take_errand(self, worker: str) -> Errand | None:
        """Blocks for some seconds."""
        if not (popped := self.redis.blpop([f"cj:errands:{worker}"], LONGEST_BLOCK)):
            return None
        errand = Errand.model_validate_json(popped[1])
        return errand if self.renew_errand(errand.key) else None

    def renew_errand(self, key: str) -> bool:
        return bool(self.redis.expire(key, LEASE_SECONDS))

    def report_progress(self, key: str, lines: str) -> None:
        self.redis.pipeline().xadd(key, {"lines": lines}, maxlen=_LINES_KEPT).expire(key, LEASE_SECONDS).execute()

    def report_outcome(self, key: str, outcome: Outcome) -> None:
        self.redis.pipeline().xadd(key, {"outcome": outcome.model_dump_json()}).expire(key, _KEPT_SECONDS).execute()
