"""A deny rule of Claude Code's that names a path in the user's checkout means the same path in the worktree."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from coding_jobs.deny_rules import DenyRules
from coding_jobs_worker.agents.users_files import Project

_PATH_RULE = re.compile(r"(Read|Edit|Write|MultiEdit|NotebookEdit|Glob|Grep)\((.+)\)", re.DOTALL)


def in_worktrees(rule: str, origin: DenyRules, projects: list[Project], user_home: Path) -> Iterator[str]:
    """`//a` is absolute, `/a` counts from the settings' place, and `a` from where the user was."""
    if not (match := _PATH_RULE.fullmatch(rule)):
        yield rule
        return
    tool, path = match.groups()
    if not path.startswith(("/", "~/")):
        yield rule
        starts = {each.worktree / folder for each in projects for folder in each.folders}
        yield from (f"{tool}(/{start}/{path.removeprefix('./')})" for start in sorted(starts))
        return
    if path.startswith("//"):
        path = path[1:]
    else:
        path = (
            f"{Path(origin.file).parents[1 if origin.repo else 0]}{path}"
            if path[0] == "/"
            else f"{user_home}{path[1:]}"
        )
    yield f"{tool}(/{path})"
    for project in projects:
        source = project.root.source
        for checkout in {project.source, Path(source.repo if source else project.root.repo)}:
            rests = _below(path.split("/")[1:], list(checkout.parts[1:]))
            yield from (f"{tool}(/{project.worktree}/{'/'.join(rest)})" for rest in rests if rest not in ([], ["**"]))


def _below(pattern: list[str], folders: list[str]) -> Iterator[list[str]]:
    """What is left of a pattern once it has matched those folders."""
    if not folders or not pattern:
        yield pattern
    elif pattern[0] == "**":
        yield from (rest for start in range(len(folders)) for rest in _below(pattern[1:], folders[start:]))
        yield pattern
    elif pattern[0] == folders[0] or fnmatchcase(folders[0], pattern[0]):
        yield from _below(pattern[1:], folders[1:])
