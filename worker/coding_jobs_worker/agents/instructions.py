"""What an agent is told before its task. The CLIs drop their instruction files along with a repository's settings."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.output_schema import demand

_FILES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md")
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
            f"When you finish, every change in it is committed to the branch {job.branch} for you, "
            "so do not commit, push or switch branches."
        )
    if job.checks and job.permission_level != "safe":
        lines.append(f"Your work is then checked with: {'; '.join(check.command for check in job.checks)}.")
    if job.sandbox == "unavailable":
        lines.append("This machine has no sandbox, so a command runs only if a person approves it.")
    if folder := job.roots[0].folder:
        lines.append(f"The user gave you the task from the folder {folder} of the repository.")
    lines.append("Before you work in a folder, read its AGENTS.md or CLAUDE.md if it has one that is not quoted here.")
    plan = assignment.plan
    ending = "End with a short account of what you did and of anything that you could not do."
    role = f"\n\nYour role is {plan.role.name}:\n{plan.role.prompt}" if plan.role else ""
    return f"{' '.join(lines)} {demand(plan.output_schema) if plan.output_schema else ending}{role}"


def instructions(assignment: Assignment, user_files: Iterable[Path] = ()) -> str:
    """The briefing, the user's own instruction files, and the repository's."""
    worktree = assignment.files.worktree
    reader = _Reader(assignment.files.user_home)
    parts = [briefing(assignment)]
    for path in user_files:
        parts += reader.read(path, within=None)
    for root in assignment.job.roots:
        top, folder = worktree / (root.name or ""), PurePosixPath(root.folder)
        paths = [top / parent / name for parent in [*reversed(folder.parents), folder] for name in _FILES]
        for path in [*paths, *sorted(top.glob(".claude/rules/**/*.md"))]:
            parts += reader.read(path, within=worktree)
    return "\n\n".join(parts)


class _Reader:
    def __init__(self, user_home: Path) -> None:
        self._user_home = user_home
        self._seen: set[Path] = set()
        self._room = _MAX_CHARACTERS

    def read(self, path: Path, within: Path | None, depth: int = 0) -> Iterator[str]:
        """A file and its `@path` imports. We read unconfined, so a repository's links and imports must stay in it."""
        with suppress(OSError, RuntimeError):
            real = path.resolve()
            if real in self._seen or not real.is_file() or (within and not real.is_relative_to(within)):
                return
            self._seen.add(real)
            with real.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(self._room)
            self._room -= len(text)
            if text.strip():
                yield f"Instructions from {real.relative_to(within) if within else real}:\n\n{text.strip()}"
            for name in _IMPORT.findall(_CODE.sub("", text)) if depth < _IMPORT_DEPTH else []:
                target = self._user_home / name[2:] if name.startswith("~/") else real.parent / name
                yield from self.read(target, within, depth + 1)
