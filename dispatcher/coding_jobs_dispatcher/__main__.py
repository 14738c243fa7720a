"""The dispatcher as a program."""

import gc
import logging
import sys
import threading
from typing import Any

import uvicorn

from coding_jobs.errors import CodingJobsError
from coding_jobs.home import Home
from coding_jobs.store import Store
from coding_jobs_dispatcher.app import create_app
from coding_jobs_dispatcher.capacity import check_redis
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.fleet.listener import Listener
from coding_jobs_dispatcher.notices.courier import Courier
from coding_jobs_dispatcher.placer import Placer
from coding_jobs_dispatcher.schedules.scheduler import Scheduler


def main(listener: Listener | None) -> None:
    """Without a listener it is the local stack's, on a unix socket."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    home = Home.locate()
    serving: dict[str, Any] = listener.open(home) if listener else {"uds": str(home.api_socket)}
    store = Store(home.redis_url())
    store.wait_until_up()
    if warning := check_redis(store):
        print(f"warning: {warning}", file=sys.stderr, flush=True)
    configuration = Configuration(home, store, is_fleet=bool(listener))
    threading.Thread(target=Placer(home, store, configuration).run_forever, daemon=True).start()
    threading.Thread(target=Courier(home, store, configuration).run_forever, daemon=True).start()
    threading.Thread(target=Scheduler(home, store, configuration).run_forever, daemon=True).start()
    app = create_app(home, store, configuration, listener.own_certificate(home) if listener else None)
    gc.freeze()
    sockets = serving.pop("sockets", None)
    options: dict[str, Any] = {"log_level": "warning", "access_log": False, "timeout_graceful_shutdown": 1, **serving}
    uvicorn.Server(uvicorn.Config(app, **options)).run(sockets)


if __name__ == "__main__":
    try:
        main(Listener.model_validate_json(sys.argv[1]) if sys.argv[1:] else None)
    except KeyboardInterrupt:
        sys.exit(130)
    except CodingJobsError as error:
        sys.exit(f"error: {error}")
