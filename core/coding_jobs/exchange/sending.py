"""Sends the dispatcher what new jobs start from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from coding_jobs.checkout import Checkout
from coding_jobs.errors import Refused
from coding_jobs.exchange.places import mark_of_sender, repository_id
from coding_jobs.exchange.remote import Remote
from coding_jobs.exchange.urls import shown
from coding_jobs.exchange.work import submodule_commits
from coding_jobs.models import Root
from coding_jobs.sources import Sources
from coding_jobs.workspace.submodules import SubmoduleFinder


def send_sources(remote: Remote, sources: Sources, options: Mapping[str, object], with_submodules: bool = True) -> None:
    """Completes their descriptions. A job in the user's own checkout stays here, so nothing is sent for it."""
    stays = str(options.get("workspace")).strip().lower() == "current"
    for checkout, described in zip(sources.checkouts.values(), sources.described, strict=True):
        if "id" not in described:  # the jobs of a batch share theirs
            described |= _send(remote, checkout, described["base"], stays, with_submodules)


def _refuse(problem: str) -> None:
    cause = problem.replace(" is empty, since it cannot be fetched", " cannot be fetched, so it cannot be sent along")
    raise Refused(f"{cause.rstrip('.')}; check it out with `git submodule update --init --recursive`.")


def _send(remote: Remote, checkout: Checkout, base: str, stays: bool, with_submodules: bool) -> dict[str, Any]:
    home, git = remote.home, remote.repository(checkout.git_dir)
    origin = checkout.url or git.ask("config", "remote.origin.url")
    names = [checkout.name, *([] if checkout.url else [str(checkout.repo)]), *([shown(origin)] if origin else [])]
    # A URL means the same repository on every machine, so that the workers keep one copy of it.
    source_id = repository_id("" if checkout.url else home.machine_id, checkout.url or str(checkout.git_dir), base)
    described: dict[str, Any] = {"id": source_id, "names": names, "submodules": []}
    if stays:
        return described

    def send(sent_id: str, git_dir: Path, commit: str, branch: str | None = None) -> None:
        if remote.send(sent_id, names, git_dir, commit, branch):
            remote.report(f"sent {commit[:10]} of {checkout.name} to the dispatcher")
        if not remote.is_for_another:
            mark = mark_of_sender(home, str(remote.owner), sent_id)
            mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            mark.touch()

    root = Root(
        repo=str(checkout.repo), git_dir=str(checkout.git_dir), admin_dir="", submitted=base, base=base, branch=""
    )
    if git.resolve(f"{base}:.gitmodules"):
        if not with_submodules:
            raise Refused(
                f"{checkout.url} has submodules, which this token has no grant for; start the job with the CLI."
            )
        home.create()
        root.submodules = SubmoduleFinder(home, root, git.environment, _refuse).find()
    for module, commit in submodule_commits(remote, root, base):
        module_id = repository_id(home.machine_id, module.git_dir, commit)
        send(module_id, Path(module.git_dir), commit)
        described["submodules"].append({"id": module_id, "path": module.path, "git_dir": module.git_dir})
    branch = checkout.head.removeprefix("refs/heads/")
    send(source_id, checkout.git_dir, base, branch if checkout.branch_tip(branch) == base else None)
    return described
