"""Conflicts that --resolve handed to an agent, and that are still there."""

from collections.abc import Collection

from coding_jobs.errors import Refused
from coding_jobs.git import Git
from coding_jobs.landing.results import Result
from coding_jobs.models import Root
from coding_jobs.workspace.combining import name_files

_OUR_MARKER = r"^(<{7,}|>{7,}) [0-9a-f]{40,64}([^0-9a-f]|$)"  # a path or a carriage return may follow


def content_ids(repository: Git, commit: str, paths: Collection[str]) -> dict[str, str]:
    listing = repository.paths("ls-tree", "-r", "-z", commit) if paths else []
    entries = (entry.partition("\t") for entry in listing)
    return {path: facts.split()[2] for facts, _, path in entries if path in paths}


def untouched(repository: Git, root: Root, tip: str) -> list[str]:
    """A conflict over a binary or a deleted file has no markers; it only shows in that nobody changed the file."""
    now = content_ids(repository, tip, root.conflicted)
    return [path for path, content in root.conflicted.items() if now.get(path) == content]


def marked(repository: Git, root: Root, tip: str) -> list[str]:
    suspects = repository.paths("diff-tree", "-r", "-z", "--name-only", f"-G{_OUR_MARKER}", root.submitted, tip)
    if not (paths := [f":(literal){path}" for path in suspects]):
        return []
    found = repository.ask("grep", "--no-color", "-z", "-l", "-E", "-e", _OUR_MARKER, tip, "--", *paths) or ""
    return [entry.removeprefix(f"{tip}:") for entry in found.split("\0") if entry]


def require_resolved(result: Result, accepted: Collection[str]) -> None:
    for root in result.roots:
        repository, tip = result.repository(root), root.commit or root.base
        for find, problem in ((marked, "still has conflict markers in"), (untouched, "never touched the conflict in")):
            if paths := [path for path in map(root.from_top, find(repository, root, tip)) if path not in accepted]:
                raise Refused(
                    f"{result.job.id} {problem} {name_files(paths)}; resume it, edit its worktree, "
                    "or take a file as it is there with --accept PATH."
                )
