"""The dispatcher as a program."""

import gc
import logging
import sys
import threading

import uvicorn

from coding_jobs.errors import CodingJobsError
from coding_jobs.home import Home
from coding_jobs.store import Store
from coding_jobs_dispatcher.app import create_app
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.notices.courier import Courier
from coding_jobs_dispatcher.placer import Placer
from coding_jobs_dispatcher.schedules.scheduler import Scheduler


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    home = Home.locate()
    store = Store(home.redis_url())
    store.wait_until_up()
    configuration = Configuration(home, store)
    threading.Thread(target=Placer(home, store, configuration).run_forever, daemon=True).start()
    threading.Thread(target=Courier(home, store, configuration).run_forever, daemon=True).start()
    threading.Thread(target=Scheduler(home, store, configuration).run_forever, daemon=True).start()
    app = create_app(home, store, configuration)
    gc.freeze()
    uvicorn.run(app, uds=str(home.api_socket), log_level="warning", access_log=False, timeout_graceful_shutdown=1)


if __name__ == "__main__":
    try:
        main()
    except CodingJobsError as error:
        sys.exit(str(error))
