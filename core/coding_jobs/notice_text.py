"""A notice in words. Nothing here repeats an agent's text, which is all in the notice's summary."""

from collections.abc import Mapping
from typing import Any

from coding_jobs.evidence import describe_outcome

_EVENTS = {"request": "is waiting for you", "login": "needs a new login", "schedule": "needs attention"}


def headline(notice: Mapping[str, Any]) -> str:
    subject = "A schedule" if notice["kind"] == "schedule" else notice["job_id"]
    changes, verify, facts = notice["changes"], notice["verify"], []
    if changes and changes["files"]:
        files = f"{changes['files']} file{'s' * (changes['files'] != 1)}"
        facts.append(f"{files} +{changes['insertions']} -{changes['deletions']}")
    if verify:
        facts.append(f"verify {describe_outcome(verify)}")
    return f"{subject} {_EVENTS.get(notice['kind'], notice['status'])}" + (f" ({'; '.join(facts)})" if facts else "")


def footer(notice: Mapping[str, Any]) -> str:
    ids = ", ".join(f"{name} {notice[f'{name}_id']}" for name in ("worktree", "session") if notice[f"{name}_id"])
    return f"{ids}\nNext: {notice['next_command']}".lstrip()
