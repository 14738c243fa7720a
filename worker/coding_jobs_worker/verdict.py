"""How a job ended."""

from dataclasses import dataclass

from coding_jobs.states import Status


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str | None = None
    error: str | None = None
    result: str | None = None
    exit_code: int | None = None


CANCELLED = Verdict("cancelled", "cancelled")


def failure(reason: str, error: str, result: str | None = None, exit_code: int | None = None) -> Verdict:
    return Verdict("failed", reason, error, result, exit_code)
