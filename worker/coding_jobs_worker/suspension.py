"""Which failures suspend a job, and hold its credential, instead of ending it."""

from coding_jobs.models import Hold, Job
from coding_jobs.plan import Plan
from coding_jobs.routing import account_on
from coding_jobs_worker.verdict import API_FAULT, LOGIN_FAILED, USAGE_LIMIT, Verdict

_FAULT_RETRIES = 3


def hold_for(verdict: Verdict, job: Job, plan: Plan) -> Hold | None:
    faults = sum(attempt.suspended_for == API_FAULT for attempt in job.attempts)
    # A key that is refused stays refused, since the job holds the key itself. A stored login can be renewed.
    waits = {USAGE_LIMIT: True, LOGIN_FAILED: job.credential == "login", API_FAULT: faults < _FAULT_RETRIES}
    if verdict.status != "failed" or not verdict.reason or not waits.get(verdict.reason):
        return None
    return Hold(
        credential=account_on(job.worker or "", plan.account),
        agent=job.agent,
        reason=verdict.reason,
        until=verdict.resets_at,
        probing=False,
        pause=plan.retry_after,
    )
