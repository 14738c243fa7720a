"""What an agent is told before its task. The CLIs drop their instruction files along with a repository's settings."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.users_files import Project
from coding_jobs_worker.output_schema import demand

_FILES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md", "CLAUDE.local.md", "AGENTS.override.md")
_LOCAL_FILES = _FILES[-2:]
_MAX_CHARACTERS = 200_000
_IMPORT_DEPTH = 5
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_IMPORT = re.compile(r"(?:^|(?<=\s))@([\w~./-]*[\w/])")


def briefing(assignment: Assignment) -> str:
    job = assignment.job
    place = "the user's own checkout" if job.workspace == "current" else "a git worktree of your own"
    lines = [f"You are running as a coding-jobs job, in {place}: {assignment.files.worktree}."]
    if names := [root.name for root in job.roots if root.name]:
        lines.append(f"It holds these repositories, each in its folder: {', '.join(names)}. Put no file beside them.")
    if job.permission_level == "safe":
        lines.append("This job is read-only: investigate and answer, and change nothing.")
    elif job.workspace == "current":
        lines.append("Leave your changes uncommitted, and do not undo changes that you did not make.")
    else:
        lines.append(
            f"Commit on the branch {job.branch} as you see fit, with messages in the style of its log; when you "
            "finish, the rest is committed for you. Do not push."
        )
    if job.permission_level != "safe":
        lines.append(
            "What you start in the background runs until your final answer and is then stopped, "
            "so wait for any result that you need."
        )
    if assignment.files.is_confined and any(root.submodules for root in job.roots):
        lines.append("You can work and commit in submodules, but must not move or remove one: git would fail halfway.")
    if assignment.files.is_confined:
        lines.append("You are in a sandbox that hides the user's other files; your HOME and /tmp vanish with the job.")
    if job.checks and job.permission_level != "safe":
        lines.append(f"Your work is then checked with: {'; '.join(check.command for check in job.checks)}.")
    if job.sandbox == "unavailable":
        lines.append("This machine has no sandbox, so a command runs only if a person approves it.")
    if assignment.files.cwd != assignment.files.worktree:
        lines.append(f"You start in its package {job.working_folder}.")
    if (folder := job.roots[0].folder).rstrip("/") not in ("", job.working_folder):
        lines.append(f"The user gave you the task from the folder {folder} of the repository.")
    lines.append("Before you work in a folder, read its AGENTS.md or CLAUDE.md if it has one that is not quoted here.")
    plan = assignment.plan
    ending = "End with a short account of what you did and of anything that you could not do."
    role = f"\n\nYour role is {plan.role.name}:\n{plan.role.prompt}" if plan.role else ""
    return f"{' '.join(lines)} {demand(plan.output_schema) if plan.output_schema else ending}{role}"


class Instructions:
    def __init__(self, assignment: Assignment, loaded_by_cli: Sequence[str] = ()) -> None:
        """`loaded_by_cli` are the names that the CLI reads in the worktree by itself."""
        self._assignment = assignment
        self._loaded_by_cli = tuple(loaded_by_cli)
        self._seen: set[Path] = set()
        self._room = _MAX_CHARACTERS
        self.files: list[str] = []

    def read(self, user_files: Iterable[Path] = ()) -> str:
        """The briefing, the user's own instruction files, and the repository's."""
        parts = [briefing(self._assignment)]
        for path in user_files:
            parts += self._read(path, str(path), within=None)
        for project in self._assignment.users_files.projects:
            parts += self._of_project(project)
        return "\n\n".join(parts)

    def _of_project(self, project: Project) -> Iterator[str]:
        worktree, label = self._assignment.files.worktree, project.root.from_top
        names = [(str(folder / name), name) for folder in project.folders for name in _FILES]
        for top in {project.worktree, project.source}:
            names += [(inner := str(path.relative_to(top)), inner) for path in top.glob(".claude/rules/**/*.md")]
        names = sorted(dict.fromkeys(names), key=lambda each: not self._is_loaded_by_cli(project, *each))
        for inner, name in names:
            here, theirs = project.worktree / inner, project.source / inner
            if name == "AGENTS.md" and self._is_overridden(here, theirs):
                continue
            if os.path.isfile(here) and here.resolve().is_relative_to(worktree):
                found = list(self._read(here, label(inner), worktree))
                yield from [] if self._is_loaded_by_cli(project, inner, name) else found
            elif project.is_checkout and self._is_for_agents(theirs):
                is_own = not self._assignment.users_files.is_tracked(theirs)  # then it may import any of their files
                yield from self._read(theirs, label(inner), None if is_own else theirs.resolve().parent, project)
        for folder in self._other_folders(project):
            for name in (name for name in _LOCAL_FILES if os.path.isfile(f"{project.source}/{folder}/{name}")):
                if not os.path.lexists(project.worktree / folder / name) and self._is_for_agents(
                    project.source / folder / name
                ):
                    title = f"{label(folder)}/{name}, for work in that folder"
                    is_own = not self._assignment.users_files.is_tracked(file := project.source / folder / name)
                    yield from self._read(file, title, None if is_own else file.resolve().parent, project)

    def _is_loaded_by_cli(self, project: Project, inner: str, name: str) -> bool:
        """One in a folder below the top, it reads only once it works there."""
        if project.root.name:
            return False
        if inner == "AGENTS.md" and self._loaded_by_cli:  # which it falls back on
            return not any(os.path.isfile(project.worktree / own) for own in self._loaded_by_cli)
        return inner == name and name.startswith(self._loaded_by_cli)

    def _is_overridden(self, *files: Path) -> bool:
        has_override = any(os.path.isfile(file.with_name("AGENTS.override.md")) for file in files)
        return has_override and self._assignment.launch.driver == "codex"

    def _is_for_agents(self, path: Path) -> bool:
        """A repository's link is followed out of it only to another file of instructions."""
        real, assignment = path.resolve(), self._assignment
        if real.suffix != ".md" or not os.path.isfile(real) or assignment.files.is_secret(real):
            return False
        return real.name in (path.name, *_FILES) or assignment.users_files.may_follow(path)

    def _other_folders(self, project: Project) -> list[str]:
        """Those that git tracks: a search of the checkout would go through all its dependencies."""
        if not project.is_checkout:
            return []
        repository = self._assignment.files.workspace.repository(project.root)
        return repository.paths("ls-tree", "-r", "-d", "-z", "--name-only", project.root.submitted)

    def _read(
        self, path: Path, title: str, within: Path | None, project: Project | None = None, depth: int = 0
    ) -> Iterator[str]:
        """A file and its `@path` imports. We read unconfined, so a repository's links and imports must stay in it."""
        with suppress(OSError):
            real = path.resolve()
            if real in self._seen or not real.is_file() or (within and not real.is_relative_to(within)):
                return
            if project and depth and (real.suffix != ".md" or self._assignment.files.is_secret(real)):
                return
            self._seen.add(real)
            with real.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(self._room)
            self._room -= len(text)
            if text.strip():
                self.files.append(title.partition(", ")[0])
                yield f"Instructions from {title}:\n\n{text.strip()}"
            for name in _IMPORT.findall(_CODE.sub("", text)) if depth < _IMPORT_DEPTH else []:
                target = self._assignment.files.user_home / name[2:] if name.startswith("~/") else real.parent / name
                yield from self._read(target, name, within, project, depth + 1)
