"""diff."""

import io
import shutil
import sys
from collections.abc import Iterator
from typing import IO, Annotated

import typer

from coding_jobs.git import GitError
from coding_jobs.home import Home
from coding_jobs.landing.results import Result
from coding_jobs.landing.submodule_work import Span, submodule_spans
from coding_jobs.models import Job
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


def _spans(result: Result) -> Iterator[Span]:
    """Each root, and after it what changed inside its submodules."""
    for root in result.roots:
        result.repository(root)  # says so if it is gone
        tip = result.workspace.latest(root)
        yield Span(result.workspace.worktree(root), root.base, tip)
        for span in submodule_spans(result, root, root.base, tip):
            is_checked_out = span.worktree.exists and span.worktree.admin_dir.is_dir()
            yield span._replace(after=span.worktree.peek()[0]) if is_checked_out else span


def diff(
    job_id: JobId,
    stat: Annotated[bool, typer.Option("--stat", help="Only the files and their numbers of lines.")] = False,
    as_json: AsJson = False,
) -> None:
    api = connect()
    job = Job.model_validate(api.show(job_id))
    if job.workspace != "current":  # what is in the worktree now, whichever of its jobs is named
        job = Job.model_validate(api.worktree(job.id))
    result, collected = Result(api, Home.locate(), job), io.BytesIO()
    on_terminal = sys.stdout.isatty() and not as_json
    form = ["--stat"] if stat else ["--patch"] if on_terminal else ["--patch", "--binary"]
    is_empty = True
    for worktree, before, after in _spans(result):
        folder = worktree.path.relative_to(result.workspace.path)
        prefixes = [f"--src-prefix=a/{folder}/", f"--dst-prefix=b/{folder}/"] if folder.name else []
        with worktree.repository.spawn("diff-tree", "-r", "-M", *form, *prefixes, before, after) as git:
            assert isinstance(git.stdout, io.BufferedReader) and git.stderr
            is_empty &= not git.stdout.peek(1)
            if on_terminal:
                _show_on_terminal(git.stdout)
            else:  # byte for byte, so that `git apply` takes it
                shutil.copyfileobj(git.stdout, collected if as_json else sys.stdout.buffer)
            if git.wait():
                raise GitError(f"git cannot show the changes: {git.stderr.read().decode(errors='replace').strip()}")
    if as_json:
        say_json({"id": job.id, "base": job.base, "diff": collected.getvalue().decode(errors="replace")})
    elif is_empty:
        hint(f"{job.id} has changed nothing.")
