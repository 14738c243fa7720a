"""The job records in Redis. Each change of state is one script in `lua/`."""

from coding_jobs.store.browsing import BrowsingStore
from coding_jobs.store.connection import OUTAGES, patiently
from coding_jobs.store.errands import ErrandStore
from coding_jobs.store.holds import HoldStore
from coding_jobs.store.jobs import Claim, Submission
from coding_jobs.store.leases import LeaseStore
from coding_jobs.store.notes import NoteStore
from coding_jobs.store.notices import NoticeStore
from coding_jobs.store.orders import OrderStore
from coding_jobs.store.schedules import ScheduleStore
from coding_jobs.store.users import UserStore
from coding_jobs.store.workers import LOCAL_WORKER, Placement, WorkerStore
from coding_jobs.store.worktrees import WorktreeStore

__all__ = ["LOCAL_WORKER", "OUTAGES", "Claim", "Placement", "Store", "Submission", "patiently"]


class Store(
    WorktreeStore,
    OrderStore,
    HoldStore,
    NoteStore,
    NoticeStore,
    WorkerStore,
    ScheduleStore,
    LeaseStore,
    UserStore,
    BrowsingStore,
    ErrandStore,
):
    """All of it over one pool of connections."""
