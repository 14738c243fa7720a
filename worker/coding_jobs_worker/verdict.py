"""How an attempt ended."""

from dataclasses import dataclass

from coding_jobs.states import Status

MAX_RESULT_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Verdict:
    """With the status `queued` or `waiting` the job is suspended rather than ended."""

    status: Status
    reason: str | None = None
    error: str | None = None
    result: str | None = None
    exit_code: int | None = None
    output: object = None
    resets_at: float | None = None  # when a usage limit ends, if the vendor said


class Stop(Exception):
    """Leaves the remaining phases out."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


CANCELLED = Verdict("cancelled", "cancelled")
MOVED = Verdict("queued", "moved", "it is being moved to another worker")
CUT_OFF = Verdict("queued", "cut_off", "its runner was out of contact, and stopped so that another may go on")
LOST = Verdict("orphaned", "lost")  # the job is no longer this runner's, so nobody hears of this
# Failures that a driver tells from typed fields, and that waiting can cure.
USAGE_LIMIT, LOGIN_FAILED, API_FAULT = "usage_limit", "login_failed", "api_fault"


def failure(reason: str, error: str, result: str | None = None, exit_code: int | None = None) -> Verdict:
    return Verdict("failed", reason, error, result, exit_code)


def reason_for_status(http_status: int | None) -> str:
    if http_status in (401, 429):
        return LOGIN_FAILED if http_status == 401 else USAGE_LIMIT
    return API_FAULT if http_status and http_status >= 500 else "api_error"
