"""diff."""

import io
import shutil
import sys
from typing import IO, Annotated

import typer

from coding_jobs.home import Home
from coding_jobs.landing.patch import patches, result_to_show
from coding_jobs.text import printable
from coding_jobs_cli.arguments import AsJson, JobId
from coding_jobs_cli.output import hint, say_json
from coding_jobs_cli.render import coloured
from coding_jobs_cli.stack import connect

_COLOURS = {"+": "green", "-": "red", "@": "cyan", "d": "yellow"}


def _show_on_terminal(patch: IO[bytes]) -> None:
    for line in patch:
        text = printable(line.decode(errors="replace").rstrip("\r\n").replace("\r", "\ufffd").replace("\x1b", "\ufffd"))
        print(coloured(text, _COLOURS[text[0]]) if text[:1] in _COLOURS else text)


def diff(
    job_id: JobId,
    stat: Annotated[bool, typer.Option("--stat", help="Only the files and their numbers of lines.")] = False,
    as_json: AsJson = False,
) -> None:
    result, collected = result_to_show(connect(), Home.locate(), job_id), io.BytesIO()
    on_terminal = sys.stdout.isatty() and not as_json
    form = ["--stat"] if stat else ["--patch"] if on_terminal else ["--patch", "--binary"]
    job, is_empty = result.job, True
    for patch in patches(result, *form):
        is_empty &= not patch.peek(1)
        if on_terminal:
            _show_on_terminal(patch)
        else:  # byte for byte, so that `git apply` takes it
            shutil.copyfileobj(patch, collected if as_json else sys.stdout.buffer)
    if as_json:
        say_json({"id": job.id, "base": job.base, "diff": collected.getvalue().decode(errors="replace")})
    elif is_empty:
        hint(f"{job.id} has changed nothing.")
