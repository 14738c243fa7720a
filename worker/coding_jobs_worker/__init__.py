"""Runs jobs: the Celery worker, the detached runner and the drivers of the agents."""
