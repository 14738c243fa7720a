"""Jobs as text for people."""

import os
import shutil
import sys
from collections.abc import Sequence
from datetime import UTC, datetime

import typer

from coding_jobs.api import Json
from coding_jobs.durations import format_duration
from coding_jobs.evidence import describe_with_commit
from coding_jobs.ranking import ranked
from coding_jobs.states import ENDINGS
from coding_jobs.text import one_line, printable

STATUS_COLOURS = {"succeeded": "green", "running": "cyan", "queued": "blue", "waiting": "yellow", "cancelled": "yellow"}
CREDENTIALS = {
    "api_key": "api_key from config.toml",
    "login": "the CLI's stored login",
    "variable": "a key from the environment",
    "provider": "the provider that the CLI is set up for",
}


def coloured(text: str, colour: str) -> str:
    return typer.style(text, fg=colour) if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else text


def _seconds_since(start: str, end: str | None = None) -> float:
    until = datetime.fromisoformat(end) if end else datetime.now(UTC)
    return max((until - datetime.fromisoformat(start)).total_seconds(), 0)


def local_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%F %T %Z}"


def run_time(job: Json) -> str:
    return format_duration(_seconds_since(job["started_at"], job["finished_at"])) if job["started_at"] else ""


def changes(job: Json) -> str:
    counts = job["changes"]
    if not counts["files"]:
        return "changed nothing" if job["worktree_path"] and job["status"] in ENDINGS else ""
    return f"{counts['files']} file{'s' * (counts['files'] != 1)} +{counts['insertions']} -{counts['deletions']}"


def usage(used: Json, is_estimate: bool = False) -> str:
    if not used["input_tokens"] and not used["output_tokens"]:
        return ""
    cost = f"${used['cost_usd']:.4f}" if used["cost_usd"] else "cost not reported"
    if used["cost_usd"] and is_estimate:
        cost += " (an estimate at API prices)"
    return f"{used['input_tokens']:,} tokens in, {used['output_tokens']:,} out, {cost}"


def outcome(job: Json) -> str:
    facts = [run_time(job), summary(job)]
    brackets = f" ({', '.join(filter(None, facts))})" if any(facts) else ""
    return f"{job['id']} {job['status']}{brackets}" + (f": {one_line(job['error'], 300)}" if job["error"] else "")


def request_text(request: Json, with_commands: bool = True) -> str:
    options = [f"{number}. {option}" for number, option in enumerate(request["options"], 1)]
    # Marked off, so that an agent cannot pass off its own text as another request or as our advice.
    body = "\n".join(filter(None, [request["title"], request["detail"], *options]))
    lines = [f"{request['id']}  {request['kind']} for {request['job_id']}"]
    lines += [f"  | {line}" for line in printable(body.replace("\x1b", "\ufffd")).split("\n")]
    if with_commands:
        how = 'answer {0} "TEXT"' if request["kind"] == "question" else "approve {0}, or coding-jobs deny {0} [REASON]"
        lines.append(f"  coding-jobs {how.format(request['id'])}")
    return "\n".join(lines)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The last column takes what room is left on a terminal, and a column named STATUS is coloured."""
    cells = [list(headings), *([one_line(cell, 200) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(headings) - 1)]
    room = shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths) if sys.stdout.isatty() else 200
    lines = []
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=False)]
        if "STATUS" in headings and row is not cells[0]:
            at = headings.index("STATUS")
            padded[at] = coloured(padded[at], STATUS_COLOURS.get(row[at], "red"))
        lines.append("  ".join([*padded, one_line(row[-1], max(room, 20))]).rstrip())
    return "\n".join(lines)


def age(job: Json) -> str:
    return format_duration(max(_seconds_since(job["created_at"]), 1)).partition(" ")[0]


def size(count: int | None) -> str:
    if count is None:
        return "not counted"
    if count < 1e6:
        return f"{count / 1e3:.0f} kB"
    return f"{count / 1e6:.1f} MB" if count < 1e9 else f"{count / 1e9:.1f} GB"


def cost(job: Json) -> str:
    if dollars := job["usage"]["cost_usd"]:
        return f"{'~' * job['cost_is_estimate']}${dollars:.2f}" if dollars >= 0.01 else "<$0.01"
    tokens = job["usage"]["input_tokens"] + job["usage"]["output_tokens"]
    return f"{tokens:,} tokens" if tokens else ""


def summary(job: Json) -> str:
    is_worth_verifying = job["status"] in ENDINGS and (job["changes"]["files"] or job["verify"])
    facts = [
        job["out_of_contact"] and "out of contact",
        changes(job),
        is_worth_verifying and describe_with_commit(job),
        job["denied"] and "denied something",
        job["merged"] and "merged",
    ]
    return ", ".join(fact for fact in facts if fact)


def candidate_table(candidates: Sequence[Json]) -> str:
    rows = [
        [job["id"], job["status"], job["agent"], summary(job), run_time(job), cost(job), job["result"] or ""]
        for job in ranked(candidates)
    ]
    return table(["CANDIDATE", "STATUS", "AGENT", "RESULT", "TIME", "COST", "ANSWER"], rows)


def job_table(jobs: Sequence[Json]) -> str:
    rows = [[job["id"], job["status"], job["agent"], age(job), summary(job), job["name"]] for job in jobs]
    headings = ["ID", "STATUS", "AGENT", "AGE", "RESULT", "TASK"]
    if len({job["owner"] for job in jobs}) > 1:
        for row, owner in zip([headings, *rows], ["OWNER", *(job["owner"] for job in jobs)], strict=True):
            row.insert(1, owner)
    return table(headings, rows)
