"""Celery, set up as a doorbell: a message carries a job's id, and may be lost or repeated without harm."""

from celery import Celery
from kombu.transport.redis import Channel
from redis.connection import parse_url

from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.store import Placement
from coding_jobs.store.connection import NOTICING_A_CUT, TlsConnection
from coding_jobs.text import one_line
from coding_jobs.transport import KEEPALIVE_OPTIONS

TASK_NAME = "start_coding_task"


def celery_app(home: Home) -> Celery:
    url = home.redis_url()
    options = parse_url(url)  # type: ignore[no-untyped-call]
    broker = url.partition("?")[0]
    if url.startswith("unix:"):
        broker = f"redis+socket:{broker.removeprefix('unix:')}?virtual_host={options.get('db', 0)}"
    # Left to itself, Celery would accept any certificate.
    tls = {"ssl_cert_reqs": "required", **{name: value for name, value in options.items() if name.startswith("ssl_")}}
    Channel.connection_class_ssl = TlsConnection
    app = Celery("coding-jobs", broker=broker, fixups=[])
    app.conf.update(
        broker_use_ssl=tls if url.startswith("rediss:") else None,
        broker_transport_options={
            "ack_emulation": False,  # with it, every dropped connection would send a running task again
            "socket_keepalive": True,  # a worker waits for its messages with no timeout
            "socket_keepalive_options": KEEPALIVE_OPTIONS,
            **NOTICING_A_CUT,
        },
        broker_connection_max_retries=None,
        broker_connection_timeout=NOTICING_A_CUT["socket_connect_timeout"],
        broker_connection_retry_on_startup=True,
        task_ignore_result=True,
        # Once more, since a pooled connection may be from before a restart of Redis.
        task_publish_retry_policy={"max_retries": 1, "interval_start": 0, "interval_step": 0},
        worker_prefetch_multiplier=1,
        worker_send_task_events=True,
    )
    return app


def queue_of(worker: str) -> str:
    return f"coding-jobs.{worker}"


def ring(app: Celery, placement: Placement) -> None:
    """The task's id is the job's, so that Flower's page and its Terminate button name the job."""
    app.send_task(
        TASK_NAME,
        args=[placement.job_id],
        task_id=placement.job_id,
        queue=queue_of(placement.worker),
        shadow=one_line(placement.name, 80),
        argsrepr=placement.job_id,
        ignore_result=True,
    )


def flower_event(job: Job) -> tuple[str, dict[str, str]]:
    """The Celery event that shows the job's state, and its fields."""
    summary = one_line(job.error or job.result or job.status, 300)
    if job.status == "succeeded":
        return "task-succeeded", {"result": summary}
    if job.status == "cancelled":
        return "task-cancelled", {"result": "cancelled"}  # Celery ignores a task-revoked that follows any progress
    if job.ended:
        return "task-failed", {"result": job.status, "exception": summary}
    return "task-progress", {"result": job.status}
