"""diff."""

import io
import shutil
import sys
from typing import IO, Annotated

import typer

from coding_jobs.home import Home
from coding_jobs.landing.patch import Patch
from coding_jobs.text import as_written
from coding_jobs_cli.arguments import AsJson, Into, JobId
from coding_jobs_cli.output import hint, say_json, tell
from coding_jobs_cli.render import coloured
from coding_jobs_cli.stack import connect

_COLOURS = {"+": "green", "-": "red", "@": "cyan", "d": "yellow"}


def _show_on_terminal(patch: IO[bytes]) -> None:
    for line in patch:
        text = as_written(line.decode(errors="replace").removesuffix("\n"))
        print(coloured(text, _COLOURS[text[0]]) if text[:1] in _COLOURS else text)


def diff(
    job_id: JobId,
    stat: Annotated[bool, typer.Option("--stat", help="Only the files and their numbers of lines.")] = False,
    into: Into = None,
    as_json: AsJson = False,
) -> None:
    patch, collected = Patch(connect(), Home.locate(), job_id, into), io.BytesIO()
    on_terminal = sys.stdout.isatty() and not as_json
    form = ["--stat"] if stat else ["--patch"] if on_terminal else ["--patch", "--binary"]
    job, first, is_empty = patch.job, patch.previews[0], True
    for part in patch.parts(*form):
        is_empty &= not part.peek(1)
        if on_terminal:
            _show_on_terminal(part)
        else:  # byte for byte, so that `git apply` takes it
            shutil.copyfileobj(part, collected if as_json else sys.stdout.buffer)
    if as_json:
        facts = {"base": first.before, "commit": first.tip, "commits": [each.tip for each in patch.previews]}
        say_json({"id": job.id, **facts, "note": patch.note, "diff": collected.getvalue().decode(errors="replace")})
    elif patch.note:
        sys.stdout.flush()
        tell(f"note: {patch.note}")
    elif is_empty and job.merged:
        hint(f"Nothing of {job.id} is left to land; `git show {job.merged.commit[:10]}` shows what has landed.")
    elif is_empty:
        hint(f"{job.id} has changed nothing" + (f" that {first.target} lacks." if job.changes.files else "."))
