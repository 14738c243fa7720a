"""/healthz and /metrics, for those who run the installation."""

from collections.abc import Iterator, Mapping
from typing import Any

from fastapi import APIRouter
from starlette.responses import Response
lazy from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
lazy from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily

from coding_jobs import __version__
from coding_jobs.store import Store
from coding_jobs_dispatcher.access import AdminsOnly


class _Collector:
    """Reads the store at each scrape, so the figures outlast a restart."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, text: str, value: float) -> Metric:
            return GaugeMetricFamily(f"coding_jobs_{name}", text, value)

        def gauges(name: str, text: str, label: str, values: Mapping[Any, float]) -> Metric:
            family = GaugeMetricFamily(f"coding_jobs_{name}", text, labels=[label])
            for labelled, value in values.items():
                family.add_metric([labelled], value)
            return family

        store = self._store
        workers, today, failing = store.workers(), store.usage_today(), store.failing_deliveries()
        yield InfoMetricFamily("coding_jobs_build", "The dispatcher's version.", {"version": __version__})
        yield CounterMetricFamily("coding_jobs_submitted", "Jobs ever queued.", store.count_submitted())
        yield gauges("jobs", "Jobs on record.", "status", store.counts())
        yield gauge("oldest_queued_seconds", "The age of the oldest queued job.", store.oldest_queued_seconds())
        yield gauge("results_in_review", "Results that are not merged.", store.count_in_review(None))
        yield gauges("worker_up", "1 while a worker is in contact.", "worker", {w.name: w.healthy for w in workers})
        yield gauges("worker_slots", "A worker's slots.", "worker", {w.name: w.slots for w in workers})
        yield gauges("worker_busy_slots", "Those that hold a job.", "worker", {w.name: w.busy for w in workers})
        yield gauge("holds", "Credentials that a usage limit or an expired login holds.", len(store.holds()))
        tokens = {"input": today.input_tokens, "output": today.output_tokens}
        yield gauges("tokens_today", "Tokens used since midnight.", "direction", tokens)
        yield gauge("cost_today_dollars", "The cost that agents have reported since midnight.", today.cost_usd or 0)
        yield gauge("notices_stuck", "Notices that wait for a failing channel.", sum(each.waiting for each in failing))
        yield gauge("notices_given_up", "Unread notices that a channel will never get.", store.count_given_up())


def operator_routes(store: Store) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.api_route("/healthz", methods=["GET", "HEAD"])
    def health() -> dict[str, str]:
        """Needs no token. 503 while Redis is away."""
        store.redis.ping()
        return {"status": "ok"}

    @router.get("/metrics", dependencies=[AdminsOnly])
    def metrics() -> Response:
        return Response(generate_latest(_Collector(store)), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router
