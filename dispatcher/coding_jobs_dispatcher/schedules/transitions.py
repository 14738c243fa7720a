"""How a schedule's record changes. Each function is applied in one atomic write, and does no more than that."""

from datetime import datetime

from coding_jobs.errors import Refused
from coding_jobs.schedules import Run, Schedule
from coding_jobs_dispatcher.schedules.timing import next_due

FAILURES_TO_PAUSE = 5
_RUNS_KEPT = 10


def run_key(schedule: Schedule, occasion: str) -> str:
    return f"schedule:{schedule.name}:{schedule.id}:{occasion}"


def _open(schedule: Schedule, occasion: str, due_at: datetime) -> None:
    schedule.runs = [Run(key=run_key(schedule, occasion), due_at=due_at), *schedule.runs][:_RUNS_KEPT]


def come_due(schedule: Schedule, now: datetime) -> None:
    """The next due time is counted from now, so all that were missed make one run."""
    due_at = schedule.next_run_at
    if not due_at or due_at > now:
        return
    if schedule.open_run:
        schedule.skipped += 1
    else:
        _open(schedule, f"{due_at:%FT%TZ}", due_at)
    schedule.next_run_at = next_due(schedule, now)
    if not schedule.next_run_at:
        schedule.state = "finished"


def run_now(schedule: Schedule, request_id: str, now: datetime) -> None:
    if any(run.key == run_key(schedule, request_id) for run in schedule.runs):
        return
    if run := schedule.open_run:
        which = f" ({', '.join(run.job_ids)})" if run.job_ids else ""
        raise Refused(f"The last run of {schedule.name}{which} is unfinished; wait for it, or cancel it first.")
    _open(schedule, request_id, now)


def record(schedule: Schedule, run: Run) -> None:
    """What became of the open run. A cancelled one says nothing about the schedule's health."""
    if not schedule.open_run or schedule.open_run.key != run.key:
        return
    schedule.runs[0] = run
    if run.status == "succeeded":
        schedule.failures = 0
    elif run.status in ("failed", "refused"):
        schedule.failures += 1
        if schedule.failures >= FAILURES_TO_PAUSE:
            pause(schedule)


def pause(schedule: Schedule) -> None:
    if schedule.state == "active":
        schedule.state, schedule.next_run_at = "paused", None


def resume(schedule: Schedule, now: datetime) -> None:
    if schedule.state == "active":
        return
    if not (due_at := next_due(schedule, now)):
        raise Refused(
            f"The time of {schedule.name} has passed; `coding-jobs schedule run {schedule.name}` runs it now."
        )
    schedule.state, schedule.next_run_at, schedule.failures = "active", due_at, 0
