"""A runner's proof that it is in contact."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from coding_jobs.home import Home
from coding_jobs.store import OUTAGES, Claim, Store
from coding_jobs_worker.verdict import CUT_OFF, LOST, Verdict

_RENEWALS = 6  # in one lease
_OWN_SHARE = 2 / 3  # the rest is for stopping, before the dispatcher may give the job to another
_LOOK_SECONDS = 0.1


def clock() -> float:
    """It runs on while the machine sleeps, which on macOS the monotonic one does."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Lease:
    def __init__(self, home: Home, claim: Claim, claimed_at: float) -> None:
        assert claim.job.lease
        # A connection that has died must be given up in time for another to be tried.
        self._store = Store(home.redis_url(), socket_timeout=max(claim.job.lease / _RENEWALS, 2))
        self._claim = claim
        self._seconds = claim.job.lease
        self._renewed_at = claimed_at
        self.is_lost = False
        threading.Thread(target=self._renew_forever, daemon=True).start()

    async def watch(self, stop: Callable[[Verdict], None]) -> None:
        """Only a failover job stops for want of contact. Any other works on, and reports later."""
        while not self.is_lost:
            if self._claim.job.failover and clock() - self._renewed_at > _OWN_SHARE * self._seconds:
                return stop(CUT_OFF)
            await asyncio.sleep(_LOOK_SECONDS if self._claim.job.failover else 5 * _LOOK_SECONDS)
        return stop(LOST)

    def _renew_forever(self) -> None:
        while not self.is_lost:
            time.sleep(max(self._renewed_at + self._seconds / _RENEWALS - clock(), 0.2))
            with suppress(*OUTAGES):
                asked_at = clock()
                self.is_lost = not self._store.renew(self._claim.job.id, self._claim.token)
                self._renewed_at = asked_at
