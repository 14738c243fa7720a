"""What a job's verification is worth, in the same words wherever it is shown."""

from collections.abc import Mapping
from typing import Any


def describe_outcome(record: Mapping[str, Any]) -> str:
    """The short form, for notices and reports."""
    if not record["passed"]:
        return "failed"
    return "passed with uncommitted files" if record["uncommitted_files"] else "passed"


def is_about_the_result(job: Mapping[str, Any]) -> bool:
    """Whether the check ran on what a merge of this job would take now."""
    if not (record := job["verify"]) or job["is_edited"] or job["followed_by"]:
        return False
    checked, present = record["commits"] or [record["commit"]], [root["commit"] for root in job["roots"]]
    return bool(checked == present[: len(checked)])


def describe_verification(job: Mapping[str, Any], commit: str = "") -> str:
    """With whatever makes a pass worth less, or a failure not the job's fault."""
    record = job["verify"]
    if job["followed_by"] and record:
        return "has a follow-up"
    if not is_about_the_result(job):
        return "not verified"
    if not record["passed"]:
        return "red, as was the base" if record["base_was_red"] else "red"
    if not record["commit"]:
        return "passed in your checkout"
    changed = [
        name for name, field in (("tests", "changed_tests"), ("the check", "changed_check_files")) if record[field]
    ]
    words = [
        "verified" + f" at {commit}" * bool(commit) + " with uncommitted files" * bool(record["uncommitted_files"]),
        f"changed {' and '.join(changed)}" if changed else "",
        record["created_check_files"] and "created what the check names",
    ]
    return ", ".join(filter(None, words))


def describe_with_commit(job: Mapping[str, Any]) -> str:
    """For where nobody has looked whether the worktree was edited since."""
    return describe_verification(job, (job["commit"] or "")[:7])
