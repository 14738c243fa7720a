"""worktree list, path, remove, restore and gc."""

from pathlib import Path
from typing import Annotated

import typer

from coding_jobs.disk import disk_use
from coding_jobs.durations import parse_duration
from coding_jobs.errors import Refused
from coding_jobs.home import Home
from coding_jobs.landing import clean_up
from coding_jobs.landing.results import hold
from coding_jobs.settings import load_settings
from coding_jobs.workspace.spares import PREFIX
from coding_jobs_cli import spares
from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.output import hint, say, say_json, tell
from coding_jobs_cli.render import age, size, table
from coding_jobs_cli.stack import connect

app = typer.Typer(no_args_is_help=True)
WorktreeId = Annotated[str, typer.Argument(metavar="ID", help="A worktree's id, or that of one of its jobs.")]


@app.command("list")
def list_worktrees(
    everything: Annotated[bool, typer.Option("--all", help="Also the removed ones.")] = False, as_json: AsJson = False
) -> None:
    """List the worktrees with their sizes."""
    api = connect()
    known = api.worktrees() if everything or api.transport.link.url else api.worktrees_here()
    jobs = [job for job in known if job["worktree_path"] and job["workspace"] != "current"]
    elsewhere = {job["id"] for job in jobs if job["holder"] not in (None, api.transport.home.machine_id)}
    sizes = disk_use([Path(job["worktree_path"]) for job in jobs if job["id"] not in elsewhere])
    found = [
        {
            "id": job["worktree_id"],
            "job_id": job["id"],
            "status": job["status"] if job["id"] in elsewhere or Path(job["worktree_path"]) in sizes else "removed",
            "worker": job["worker"] if job["id"] in elsewhere else None,
            "path": job["worktree_path"],
            "bytes": sizes.get(Path(job["worktree_path"]), 0),
            **{name: job[name] for name in ("repo", "branch", "merged", "created_at", "name")},
        }
        for job in jobs
        if everything or job["id"] in elsewhere or Path(job["worktree_path"]) in sizes
    ] + spares.listed(api.transport.home)
    if as_json:
        say_json(found)
    elif found:
        rows = [
            [
                w["id"],
                w["job_id"] or "",
                w["status"],
                age(w),
                f"on {w['worker']}" if w["worker"] else size(w["bytes"]),
                Path(w["repo"]).name,
                w["branch"] or "",
            ]
            for w in found
        ]
        print(table(["ID", "LATEST JOB", "STATUS", "AGE", "SIZE", "REPOSITORY", "BRANCH"], rows))
    else:
        hint("There are no worktrees.")


@app.command()
def path(named: WorktreeId, as_json: AsJson = False) -> None:
    """Print a worktree's path."""
    job = connect().worktree(named)
    if job["holder"] not in (None, Home.locate().machine_id):
        raise Refused(
            f"{job['worktree_id']} is on {job['worker']}; `coding-jobs worktree restore {named}` brings it here."
        )
    if not job["worktree_path"] or not Path(job["worktree_path"]).is_dir():
        fix = (
            f"`coding-jobs worktree restore {named}` brings it back"
            if job["worktree_path"]
            else "its job has not started"
        )
        raise Refused(f"{job['worktree_id']} is not on disk; {fix}.")
    if as_json:
        say_json({"id": job["worktree_id"], "path": job["worktree_path"]})
    else:
        say(job["worktree_path"])


@app.command()
def remove(names: Annotated[list[str], typer.Argument(metavar="ID...")], as_json: AsJson = False) -> None:
    """Remove worktrees. What is in them is saved first, and their branches stay."""
    api, home, removed = connect(), Home.locate(), []
    for named in names:
        if named.startswith(PREFIX):
            removed.append(spares.remove(home, named, as_json))
            continue
        removed.append(clean_up.dismiss(api, home, named))
        if not as_json:
            say(removed[-1]["said"])
    if as_json:
        say_json(removed)


@app.command()
def restore(named: WorktreeId, as_json: AsJson = False) -> None:
    """Bring a removed worktree back, and print its path."""
    warnings: list[str] = []
    with hold(connect(), Home.locate(), named) as (result, _):
        clean_up.restore(result, warnings)
    for warning in warnings:
        tell(f"warning: {warning}")
    path(named, as_json)


@app.command()
def gc(
    older_than: Annotated[
        str | None, typer.Option(metavar="D", help="Instead of keep_worktrees and keep_caches.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove old worktrees, caches, logs and records, by the keep_* settings."""
    api, home = connect(), Home.locate()
    settings = load_settings(home.config_file)
    if older_than is not None:
        settings.keep_worktrees = settings.keep_caches = parse_duration(older_than)
    removals = []
    for removal in clean_up.collect(api, home, settings, dry_run):
        removals.append(removal)
        if removal.problem:
            tell(f"warning: {removal.name} stays: {removal.problem}")
        elif not as_json:
            say(f"{'would remove' if dry_run else 'removed'} {removal.kind} {removal.name} ({size(removal.bytes)})")
    if as_json:
        say_json([removal._asdict() for removal in removals])
    elif not removals:
        hint("Nothing is old enough; --older-than lowers the bar.")
