"""Schedules, and the sorted set that says when each next needs the scheduler."""

from collections.abc import Callable

from coding_jobs.errors import NotFound
from coding_jobs.schedules import Schedule
from coding_jobs.store.connection import Connection
from coding_jobs.validation import did_you_mean


def _look_at(schedule: Schedule) -> float | str:
    if schedule.open_run:
        return 0
    return schedule.next_run_at.timestamp() if schedule.next_run_at else ""


class ScheduleStore(Connection):
    def add_schedule(self, schedule: Schedule, sealed_job: str) -> bool:
        """False if its name is taken."""
        record = schedule.model_dump_json()
        return bool(self._run("put_schedule", schedule.key, "", record, _look_at(schedule), sealed_job))

    def schedule(self, key: str) -> Schedule:
        return Schedule.model_validate_json(self._schedule_record(key))

    def schedules(self) -> list[Schedule]:
        return [Schedule.model_validate_json(text) for _, text in sorted(self.redis.hgetall("cj:schedules").items())]

    def schedules_to_look_at(self, now: float) -> list[str]:
        """The keys of those that are due or have an open run."""
        return list(self.redis.zrangebyscore("cj:schedules:due", "-inf", now))

    def scheduled_job(self, schedule_id: str) -> str | None:
        """Sealed. None once the schedule is removed."""
        sealed: str | None = self.redis.hget("cj:schedules:jobs", schedule_id)
        return sealed

    def change_schedule(self, key: str, change: Callable[[Schedule], None]) -> Schedule:
        """`change` is called again if someone else wrote meanwhile."""
        while True:
            before = self._schedule_record(key)
            schedule = Schedule.model_validate_json(before)
            change(schedule)
            after = schedule.model_dump_json()
            if after == before or self._run("put_schedule", schedule.key, before, after, _look_at(schedule)):
                return schedule

    def remove_schedule(self, key: str) -> Schedule:
        while True:
            record = self._schedule_record(key)
            schedule = Schedule.model_validate_json(record)
            if self._run("put_schedule", schedule.key, record, "", ""):
                return schedule

    def _schedule_record(self, key: str) -> str:
        if record := self.redis.hget("cj:schedules", key.lower()):
            return str(record)
        owner, _, name = key.partition(":")
        theirs = [each.partition(":")[2] for each in self.redis.hkeys("cj:schedules") if each.startswith(f"{owner}:")]
        guess = did_you_mean(name, theirs)
        raise NotFound(f"There is no schedule {name[:64]!r}{guess}; `coding-jobs schedule list` shows the names.")
