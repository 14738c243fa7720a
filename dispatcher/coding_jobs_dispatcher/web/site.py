"""Puts the page and its routes into the dispatcher's application."""

from fastapi import FastAPI

from coding_jobs.home import Home
from coding_jobs.store import Store
from coding_jobs.store.web_feed import WebFeed
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.web.card_routes import card_routes
from coding_jobs_dispatcher.web.diff_routes import diff_routes
from coding_jobs_dispatcher.web.errand_routes import errand_routes
from coding_jobs_dispatcher.web.errand_runner import ErrandRunner
from coding_jobs_dispatcher.web.guard import BrowserGuard
from coding_jobs_dispatcher.web.operations import operator_routes
from coding_jobs_dispatcher.web.pages import page_routes
from coding_jobs_dispatcher.web.result_routes import result_routes
from coding_jobs_dispatcher.web.sign_in import sign_in_routes
from coding_jobs_dispatcher.web.start_routes import start_routes


def add_web_page(app: FastAPI, home: Home, store: Store, configuration: Configuration) -> None:
    """Call it after the gate is in place, so that the browser's guard stands in front of that."""
    feed = WebFeed(home.redis_url())
    runner = ErrandRunner(home, store, feed)
    for router in (
        card_routes(home, store, feed, configuration),
        diff_routes(home, store, runner),
        result_routes(store, runner),
        errand_routes(store, feed, runner),
        start_routes(store, configuration, runner),
        sign_in_routes(home, store, configuration.is_fleet),
    ):
        app.include_router(router, prefix="/api/v1")
    app.include_router(operator_routes(store))
    app.router.routes += page_routes(home, store)
    app.add_middleware(BrowserGuard, home, feed, configuration.is_fleet)
