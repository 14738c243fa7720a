"""The worker as a program."""

import fcntl
import json
import os
import sys

from coding_jobs.errors import CodingJobsError, Refused
from coding_jobs.home import Home
from coding_jobs.store import LOCAL_WORKER, Store
from coding_jobs_worker.zygote_client import Zygote

_RESTARTED = "CODING_JOBS_RESTARTED"


def main(name: str = LOCAL_WORKER, labels: list[str] | None = None, slots: int | None = None) -> None:
    """With labels, even none, it is a fleet's worker, started by hand."""
    home = Home.locate()
    home.create()
    with (home.state / f"worker-{name}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(
                f"A worker {name} is running on this machine already; give this one another --name."
            ) from None
        if labels is not None:
            from coding_jobs_worker.fleet.enrolment import enrol

            enrol(home)
        zygote = Zygote(name)  # first, so that it loads its imports while we load ours
        from coding_jobs_worker.celery_worker import CeleryWorker
        from coding_jobs_worker.spares.service import SpareService

        SpareService(name, home).start()
        store = Store(home.redis_url())
        store.wait_until_up()
        worker = CeleryWorker(name, home, store, zygote, labels)
        if labels is not None:
            worker.join_fleet(None if os.environ.get(_RESTARTED) else slots)
            os.environ[_RESTARTED] = "1"
        worker.run()


if __name__ == "__main__":
    try:
        main(**json.loads(sys.argv[1]) if sys.argv[1:] else {})
    except KeyboardInterrupt:
        sys.exit(130)
    except CodingJobsError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
