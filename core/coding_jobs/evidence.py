"""What a job's verification is worth, in the same words wherever it is shown."""

from collections.abc import Mapping
from typing import Any


def describe_outcome(record: Mapping[str, Any]) -> str:
    """The short form, for notices and reports."""
    if not record["passed"]:
        return "failed"
    return "passed with uncommitted files" if record["uncommitted_files"] else "passed"


def describe_verification(job: Mapping[str, Any]) -> str:
    """With whatever makes a pass worth less, or a failure not the job's fault."""
    record = job["verify"]
    if not record or job.get("is_edited") or record["commit"] != job["commit"]:
        return "not verified"
    if not record["passed"]:
        return "red, as was the base" if record["base_was_red"] else "red"
    changed = [
        name for name, field in (("tests", "changed_tests"), ("the check", "changed_check_files")) if record[field]
    ]
    words = [
        "verified with uncommitted files" if record["uncommitted_files"] else "verified",
        f"changed {' and '.join(changed)}" if changed else "",
        record["created_check_files"] and "created what the check names",
    ]
    return ", ".join(filter(None, words))
