"""This machine's spare worktrees, as `worktree` deals with them."""

from coding_jobs.api import Json
from coding_jobs.disk import disk_use
from coding_jobs.errors import NotFound, Refused
from coding_jobs.home import Home
from coding_jobs.workspace.spares import Spares
from coding_jobs_cli.output import say


def listed(home: Home) -> list[Json]:
    spares = Spares(home)
    found = spares.all()
    sizes = disk_use([home.worktree(spare.id) for spare in found])
    return [
        {
            "id": spare.id,
            "status": "spare" if spares.ready(spare) else "unfinished spare",
            "path": str(home.worktree(spare.id)),
            "bytes": sizes.get(home.worktree(spare.id), 0),
            "repo": spare.job.repo,
            "created_at": spare.job.created_at,
            **dict.fromkeys(["job_id", "worker", "branch", "merged", "name"]),
        }
        for spare in found
    ]


def remove(home: Home, named: str, as_json: bool) -> Json:
    spares = Spares(home)
    if len(found := [spare for spare in spares.all() if spare.id.startswith(named)]) != 1:
        raise NotFound(f"{named} does not name one spare worktree; `coding-jobs worktree list` shows them.")
    if not spares.remove_if_ready(found[0]):
        raise Refused(f"{found[0].id} is being prepared or taken; wait for that, or stop it with `coding-jobs down`.")
    if not as_json:
        say(f"{found[0].id} is removed; `spares = 0` in config.toml keeps another from being made.")
    return {"id": found[0].id, "commit": None, "kept_files": 0}
