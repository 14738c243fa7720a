"""The worker as a program."""

import os
import signal
import sys

from coding_jobs.errors import CodingJobsError
from coding_jobs.home import Home
from coding_jobs.store import LOCAL_WORKER, Store
from coding_jobs_worker.zygote_client import Zygote


def main() -> None:
    home = Home.locate()
    zygote = Zygote(LOCAL_WORKER)  # first, so that it loads its imports while we load ours
    from celery.signals import worker_ready

    from coding_jobs_worker.celery_worker import CeleryWorker

    store = Store(home.redis_url())
    store.wait_until_up()

    @worker_ready.connect(weak=False)
    def stop_at_once_on_sigterm(**_: object) -> None:
        # Celery would wait for the tasks. They only watch runners, which the next worker adopts.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))

    CeleryWorker(LOCAL_WORKER, home, store, zygote).run()
    os._exit(1)  # Celery gave up. A normal exit would wait for the watching threads, and so delay the restart.


if __name__ == "__main__":
    try:
        main()
    except CodingJobsError as error:
        sys.exit(str(error))
