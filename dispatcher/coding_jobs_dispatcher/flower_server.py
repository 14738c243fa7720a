"""Flower as a program: behind a login, and knowing the jobs from before it started."""

import logging
import os
import sys
from contextlib import suppress
from datetime import datetime
from typing import Any

from flower.app import Flower
from flower.options import options
from flower.urls import settings

from coding_jobs.doorbell import celery_app, flower_event
from coding_jobs.home import Home
from coding_jobs.store import Store

_USER = "admin"
_EARLIER_JOBS = 200


def _add_earlier_jobs(state: Any, store: Store) -> None:
    """Flower learns of tasks only from live events."""
    for job in reversed(store.page([], _EARLIER_JOBS, None)[0]):
        events: list[tuple[str, str, dict[str, str]]] = [
            ("task-received", job.created_at, {"name": job.name, "args": job.id})
        ]
        if job.started_at or job.ended:
            kind, fields = flower_event(job)
            events += [
                ("task-started", job.started_at or job.created_at, {}),
                (kind, job.finished_at or job.created_at, fields),
            ]
        for kind, at, fields in events:
            seconds = datetime.fromisoformat(at).timestamp()
            origin = {"hostname": f"{job.worker or 'local'}@coding-jobs", "uuid": job.id, "clock": 0}
            state.event({"type": kind, "timestamp": seconds, "local_received": seconds, **origin, **fields})


def main(host: str, port: int) -> None:
    logging.basicConfig(level=logging.ERROR)
    home = Home.locate()
    given = os.environ.get("CODING_JOBS_FLOWER_PASSWORD")
    password = given or home.secret("flower-password")[:24]
    options.address, options.port, options.basic_auth = host, port, [f"{_USER}:{password}"]
    options.enable_events = False  # our workers always send them
    flower = Flower(capp=celery_app(home), options=options, **settings)
    (store := Store(home.redis_url())).wait_until_up()
    _add_earlier_jobs(flower.events.state, store)
    try:
        port = flower.start_http_server()
    except OSError as error:
        sys.exit(f"error: Cannot listen on port {port} ({error.strerror}); choose another with --port.")
    store.set_flower_port(port)
    print(f"http://{_USER}{'' if given else f':{password}'}@{host}:{port}/", flush=True)
    print(
        f"Flower is running at that address{'' if given else ', which includes its login'}. Ctrl-C stops it.",
        file=sys.stderr,
    )
    with suppress(KeyboardInterrupt):
        flower.start()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
