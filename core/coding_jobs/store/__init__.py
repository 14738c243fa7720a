"""The job records in Redis. Each change of state is one script in `lua/`."""

from coding_jobs.store.connection import OUTAGES
from coding_jobs.store.jobs import Claim, JobStore
from coding_jobs.store.workers import LOCAL_WORKER, Placement, WorkerStore

__all__ = ["LOCAL_WORKER", "OUTAGES", "Claim", "JobStore", "Placement", "Store", "WorkerStore"]


class Store(JobStore, WorkerStore):
    """Jobs and workers over one pool of connections."""
