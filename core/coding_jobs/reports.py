"""A job in a few lines, for a model that has asked about it."""

from typing import Any

from coding_jobs.evidence import describe_outcome, is_about_the_result
from coding_jobs.text import printable, shorten

_ANSWER_CHARACTERS = 20_000
_PROGRESS_LINES = 8


def _verification(job: dict[str, Any]) -> str | None:
    if not is_about_the_result(job):
        return "not verified" if job["changes"]["files"] else None
    return describe_outcome(job["verify"])


def report(job: dict[str, Any]) -> str:
    changes = job["changes"]
    fields = {
        "job_id": job["id"],
        "status": job["status"],
        "waiting_for": job["waiting_for"],
        "options": job["request"] and ", ".join(job["request"]["options"]),
        "error": job["error"],
        "session_id": job["session_id"],
        "worktree_id": job["worktree_id"],
        "changes": changes["files"] and f"{changes['files']} files, +{changes['insertions']} -{changes['deletions']}",
        "branch": changes["files"] and job["branch"],
        "verify": _verification(job),
        "candidates": ", ".join(job["candidates"]),
        "denied": "; ".join(job["denied"][:5]),
        "warnings": " ".join(job["warnings"]),
        "answer": job["result"] and shorten(job["result"], _ANSWER_CHARACTERS),
        "progress": not job["finished_at"] and "\n".join(job.get("tail", [])[-_PROGRESS_LINES:]),
    }
    # Indented, so that an agent's text cannot pose as one of our fields.
    return "\n".join(f"{name}: " + printable(value).replace("\n", "\n  ") for name, value in fields.items() if value)
