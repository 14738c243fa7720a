"""What a schedule tells its owner. A job's own ending has its notice already."""

import hashlib

from coding_jobs.models import Notice, now
from coding_jobs.schedules import Schedule


def notice_after_run(before: Schedule, after: Schedule, default_channels: list[str]) -> Notice | None:
    if before.runs == after.runs:
        return None
    run = after.runs[0]
    if before.state == "active" and after.state == "paused":
        what, command = f"is paused after {after.failures} failures in a row", "resume"
    elif after.state == "finished" and run.status == "refused" and run.due_at == after.at:
        what, command = "could not start its job", "run"
    else:
        return None
    return Notice(
        id=f"nt_{hashlib.sha256(run.key.encode()).hexdigest()[:12]}",
        kind="schedule",
        owner=after.owner,
        origin=after.origin,
        channels=default_channels if after.notify is None else after.notify,
        schedule_id=after.id,
        summary=f"The schedule {after.name} {what}. {run.error or f'Its last job was {run.job_ids[0]}.'}",
        next_command=f"coding-jobs schedule {command} {after.name}",
        created_at=now(),
    )
