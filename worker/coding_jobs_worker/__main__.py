"""The worker as a program."""

import sys

from coding_jobs.errors import CodingJobsError
from coding_jobs.home import Home
from coding_jobs.store import LOCAL_WORKER, Store
from coding_jobs_worker.zygote_client import Zygote


def main() -> None:
    home = Home.locate()
    zygote = Zygote(LOCAL_WORKER)  # first, so that it loads its imports while we load ours
    from coding_jobs_worker.celery_worker import CeleryWorker

    store = Store(home.redis_url())
    store.wait_until_up()
    CeleryWorker(LOCAL_WORKER, home, store, zygote).run()


if __name__ == "__main__":
    try:
        main()
    except CodingJobsError as error:
        sys.exit(str(error))
