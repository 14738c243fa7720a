"""The files that a CLI would read in the user's checkout. Those in the worktree are the agent's to edit."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from coding_jobs.deny_rules import DenyRules, repositorys_deny_rules, require_readable, users_deny_rules
from coding_jobs.disk import remove_folder
from coding_jobs.git import GITLINK, LINK, Git
from coding_jobs.models import Job, Root
from coding_jobs.plan import Plan
from coding_jobs_worker.sandbox.files import JobFiles

_SETTINGS = (
    *(".claude", ".agents", ".codex", ".gemini", ".opencode", ".coding-jobs"),
    *(".mcp.json", "opencode.json", "opencode.jsonc"),
)
_FOR_AGENTS = {"skills", "commands", "command", "agents", "rules", "roles"}
_LINK_ROUNDS = 3


class Project(NamedTuple):
    root: Root
    source: Path  # the user's checkout, or where that is not here, the settings of the commit that they gave
    worktree: Path
    is_checkout: bool

    @property
    def folders(self) -> list[PurePosixPath]:
        """From the top down to where the user was."""
        folder = PurePosixPath(self.root.folder)
        return [*reversed(folder.parents), folder]


class UsersFiles:
    def __init__(self, job: Job, plan: Plan, files: JobFiles) -> None:
        self._job = job
        self._plan = plan
        self._files = files
        # A worker's own skills and the like are not a member's.
        self.settings_dir = None if job.by_member else plan.launch.settings_dir

    @cached_property
    def projects(self) -> list[Project]:
        found = []
        for root in self._job.roots:
            is_checkout, worktree = root.repo != root.git_dir, self._files.workspace.worktree(root).path
            found.append(
                Project(root, Path(root.repo) if is_checkout else self.as_submitted(root), worktree, is_checkout)
            )
        return found

    def as_submitted(self, root: Root) -> Path:
        """A folder with the CLIs' settings from the commit that the user gave, and with what those link to."""
        folder = self._files.scratch / "submitted" / (root.name or "top")
        if not folder.exists():
            remove_folder(draft := folder.with_suffix(".new"))
            draft.mkdir(parents=True)
            inner = PurePosixPath(root.folder)
            wanted = [str(parent / name) for parent in (*inner.parents, inner) for name in _SETTINGS]
            for _ in range(_LINK_ROUNDS):
                wanted = list(_export(self._files.workspace.repository(root), root.submitted, wanted, draft))
            draft.rename(folder)
        return folder

    def deny_rules(self) -> list[DenyRules]:
        """From this machine, and from the one that the job was started on."""
        agent, own = self._plan.launch.driver, self._plan.launch.settings_dir
        found = users_deny_rules(agent, own) if own else []
        for project in self.projects:
            repo = project.root.source.repo if project.root.source else project.root.repo
            for folder in project.folders:
                found += repositorys_deny_rules(agent, project.source / folder, repo)
        found += [each for each in self._plan.deny_rules if each.agent == agent]
        require_readable(found)
        return found

    def is_tracked(self, path: Path) -> bool:
        """For a path in one of the sources."""
        project = max((each for each in self.projects if path.is_relative_to(each.source)), key=_depth, default=None)
        if not project or not project.is_checkout:
            return bool(project)
        git = Git(project.source, environment=self._plan.host_environment)
        name = str(path.relative_to(project.source))
        return name in git.paths("--literal-pathspecs", "ls-files", "-z", "--recurse-submodules", "--", name)

    def may_follow(self, path: Path) -> bool:
        """The user's own links may lead anywhere. A repository may be a stranger's, and its links to their diary."""
        real = path.resolve()
        links = [each.parent.resolve() / each.name for each in (path, *path.parents) if each.is_symlink()]
        if not links:
            return True
        if self._files.is_secret(real):
            return False
        is_for_agents = real.suffix in (".md", ".toml") and not _FOR_AGENTS.isdisjoint(real.parent.parts[-2:])
        return is_for_agents or self.is_tracked(real) or not any(map(self.is_tracked, links))


def _depth(project: Project) -> int:
    return len(project.source.parts)


def _export(repository: Git, commit: str, paths: list[str], folder: Path) -> Iterator[str]:
    """Yields the paths that the links among them lead to. A link out of the repository is left out."""
    if not (
        entries := repository.paths("--literal-pathspecs", "ls-tree", "-r", "-z", commit, "--", *paths) if paths else []
    ):
        return
    with repository.blob_reader() as read:
        for entry in entries:
            facts, _, name = entry.partition("\t")
            mode, _, blob = facts.split()
            place = folder / name
            if mode == GITLINK or os.path.lexists(place) or not place.resolve().is_relative_to(folder.resolve()):
                continue
            with suppress(OSError):
                place.parent.mkdir(parents=True, exist_ok=True)
                content = read(blob) or b""
                if mode != LINK:
                    place.write_bytes(content)
                    place.chmod(int(mode[3:], 8))
                    continue
                target = os.path.normpath(os.path.join(os.path.dirname(name), os.fsdecode(content)))
                if not target.startswith(("/", "..")):
                    place.symlink_to(os.path.relpath(folder / target, place.parent))
                    yield target
