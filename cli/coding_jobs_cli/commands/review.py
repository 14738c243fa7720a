"""review."""

import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from coding_jobs.api import Json
from coding_jobs.evidence import describe_verification
from coding_jobs.home import Home
from coding_jobs.landing.review_table import findings_as_json, remarks
from coding_jobs.ranking import candidates_together
from coding_jobs.text import one_line
from coding_jobs_cli import render
from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.live import spinner
from coding_jobs_cli.output import hint, say, say_json, tell
from coding_jobs_cli.stack import connect


def _row(job: Json) -> list[str]:
    facts = [describe_verification(job), render.changes(job), render.cost(job)]
    return [job["id"], Path(job["repo"]).name, job["target"] or "", job["agent"], *facts, job["name"]]


def review(
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="Look at the newest N results.")] = 50,
    as_json: AsJson = False,
) -> None:
    api, home = connect(), Home.locate()
    jobs = list(islice(api.worktrees(in_review=True), limit + 1))
    with spinner("looking at the results", sys.stderr):
        found = candidates_together(findings_as_json(api, home, jobs[:limit]))
    if as_json:
        say_json(found)
    elif found:
        headings = ["ID", "REPOSITORY", "TARGET", "AGENT", "VERIFY", "SIZE", "COST", "TASK"]
        heading, *lines = render.table(headings, list(map(_row, found))).split("\n")
        say(heading)
        for line, job in zip(lines, found, strict=True):
            said = "; ".join(remarks(job))
            say(f"{line}\n    ! {one_line(said, 10_000)}" if said else line)
    else:
        hint("No result is waiting to be merged.")
    if jobs[limit:]:
        tell(f"note: There are more than {limit} results; --limit shows more.")
