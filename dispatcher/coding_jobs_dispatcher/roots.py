"""The roots of a new job, from what its caller found in its repositories."""

import os
import re
from typing import Any

lazy import tomlkit

from coding_jobs.config.monorepo import settings_in
from coding_jobs.errors import BadInput
from coding_jobs.exchange.places import repository_id
from coding_jobs.models import ABOUT_SETUP, Check, Job, Root, RootSource, Submodule
from coding_jobs.settings import Settings
from coding_jobs.spec import ChildSpec, JobSpec, Source
from coding_jobs.text import one_line
from coding_jobs.workspace.workspace import admin_dir


def settings_text(source: Source) -> str:
    """The repository's, overridden by its packages'."""
    if not source.packages:
        return source.settings
    return tomlkit.dumps(settings_in(source.settings, source.packages).values)


def _in_package(source: Source, setup: str | None, is_verify_from_files: bool) -> dict[str, Any]:
    if not source.packages:
        return {"setup": setup}
    return settings_in(source.settings, source.packages).as_fields(setup, is_verify_from_files)


def _check_of(source: Source, command: str) -> Check:
    folder = ""
    if source.packages:
        found = settings_in(source.settings, source.packages)
        folder = found.verify_folder if command == found.values.get("verify") else found.package
    return Check(command=command, folder=os.path.normpath(f"{source.name or '.'}/{folder}"))


def sources_of(spec: JobSpec) -> list[Source]:
    """A caller without our client names one repository by its path and a commit."""
    if sources := spec.submitter.sources:
        if len(sources) > 1 and len({source.name for source in sources} - {None}) < len(sources):
            raise BadInput("Each of several roots needs a name of its own; name them.")
        return sources
    if not spec.repo or not os.path.isabs(spec.repo):
        raise BadInput("The job has no repository; change into one, or give its URL or absolute path as repo.")
    if not spec.base or not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", spec.base):
        raise BadInput("base must be the full id of a commit; get it with `git rev-parse HEAD`.")
    git_dir = os.path.join(spec.repo, ".git")
    return [
        Source(
            repo=spec.repo,
            git_dir=git_dir,
            own_git_dir=git_dir,
            base=spec.base,
            names=[os.path.basename(spec.repo), spec.repo],
        )
    ]


def _branch_name(title: str, job_id: str) -> str:
    words = "-".join(re.findall(r"[a-z0-9]+", one_line(title, 80).lower())[:5])[:32].strip("-")
    return "cj/" + "-".join(filter(None, [words, job_id.removeprefix("cj_")]))


def child_roots(parent: Job, task: ChildSpec, job_id: str, worktree_id: str) -> list[Root]:
    """`submitted` stays the parent's: the files that a child starts from are an agent's work."""
    theirs = {root.name or "": root for root in parent.roots}
    if not task.bases or not set(task.bases) <= set(theirs):
        raise BadInput(f"A child can only have roots of {parent.id}; name some of those.")
    return [
        Root(
            **theirs[name].model_dump(
                include={
                    "name",
                    "repo",
                    "git_dir",
                    "source",
                    "submitted",
                    "target",
                    "folder",
                    "setup_inputs",
                    *ABOUT_SETUP,
                }
            ),
            admin_dir=admin_dir(theirs[name].git_dir, worktree_id, theirs[name].name),
            submodules=theirs[name].submodules if parent.travels else [],
            base=base,
            snapshots=[*theirs[name].snapshots, *([base] if base != theirs[name].submitted else [])],
            branch=_branch_name(task.prompt, job_id),
        )
        for name, base in task.bases.items()
    ]


def make_root(
    spec: JobSpec, source: Source, settings: Settings, job_id: str, worktree_id: str, machine: str | None
) -> Root:
    """`machine` is the one that has the source, if the job travels."""
    root = Root(
        name=source.name,
        repo=source.repo,
        git_dir=source.git_dir,
        admin_dir=admin_dir(source.git_dir, worktree_id, source.name),
        submitted=source.base,
        base=source.base,
        snapshots=[source.base] if source.is_snapshot else [],
        branch=spec.branch or _branch_name(spec.name or spec.prompt, job_id),
        is_own_branch=not source.branch_exists,
        target=spec.target or source.base_branch or source.checked_out,
        folder=source.folder,
        **_in_package(source, settings.setup, is_verify_from_files=spec.verify is None),
        setup_inputs=settings.setup_inputs or [],
    )
    if machine or source.url:
        source_id = source.id or repository_id(machine or "", source.git_dir, source.base)
        root.source = RootSource(
            id=source_id,
            machine=machine or "",
            repo=source.url or source.repo,
            git_dir=source.git_dir,
            names=source.names,
        )
        for module in source.submodules if machine else []:
            theirs = root.source.model_copy(update={"id": module.id, "git_dir": module.git_dir})
            root.submodules.append(Submodule(path=module.path, git_dir=module.git_dir, source=theirs))
    if spec.workspace == "current":
        if not source.own_git_dir or source.name:
            raise BadInput("--workspace current needs one repository with files checked out; leave it out.")
        root.admin_dir, root.branch, root.setup = source.own_git_dir, source.checked_out or "HEAD", ""
    return root


def checks_of(sources: list[Source], settings: list[Settings]) -> list[Check]:
    return [_check_of(source, own.verify) for source, own in zip(sources, settings, strict=True) if own.verify]
