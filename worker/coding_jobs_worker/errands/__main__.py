"""One errand as a program. It reports to Redis itself, so a merge and its outcome outlast a restart of the worker."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from select import select

from coding_jobs.errands import Action, Errand, Outcome
from coding_jobs.home import Home
from coding_jobs.store import OUTAGES, Store
from coding_jobs.store.errands import LEASE_SECONDS
from coding_jobs.text import printable
from coding_jobs_worker.errands.tasks import carry_out

_LONGEST_QUERY = 100  # an action has no limit of ours, since its checks have their own
_STDERR = 2


def _report(store: Store, errand: Errand, outcome: Outcome) -> None:
    """For as long as someone may still be waiting."""
    give_up = time.monotonic() + LEASE_SECONDS
    while time.monotonic() < give_up:
        with suppress(*OUTAGES):
            return store.report_outcome(errand.key, outcome)
        time.sleep(0.2)
    return None


def _relay(store: Store, errand: Errand, progress: int) -> None:
    began = time.monotonic()
    while isinstance(errand.task, Action) or time.monotonic() - began < _LONGEST_QUERY:
        is_readable = select([progress], [], [], LEASE_SECONDS / 4)[0]
        if is_readable and not (lines := os.read(progress, 65536)):
            return
        with suppress(*OUTAGES):
            if is_readable:
                store.report_progress(errand.key, printable(lines.decode(errors="replace")[-8000:]))
                time.sleep(0.05)  # a flood goes in few writes
            else:
                store.renew_errand(errand.key)
    _report(store, errand, Outcome(error=f"git did not answer within {_LONGEST_QUERY} seconds; use the command line."))
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    errand, home = Errand.model_validate_json(sys.stdin.buffer.read()), Home.locate()
    store, log, (progress, sink) = Store(home.redis_url()), os.dup(_STDERR), os.pipe()
    os.dup2(sink, _STDERR)  # also that of the checks that a merge starts
    os.close(sink)
    (relay := threading.Thread(target=_relay, args=[store, errand, progress], daemon=True)).start()
    try:
        outcome = carry_out(home, errand)
    finally:
        os.dup2(log, _STDERR)
    relay.join(LEASE_SECONDS / 4)
    _report(store, errand, outcome)


main()
