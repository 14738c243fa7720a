"""The plugins that OpenCode would load from a worktree and the folders above it, whatever its switches say."""

import os
from collections.abc import Iterator
from pathlib import Path

from coding_jobs.errors import CodingJobsError, Refused
from coding_jobs.json_settings import read_commented_json

_FOLDERS = (".opencode/plugin", ".opencode/plugins")
_CONFIGS = ("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc")


def _may_name_plugins(config: Path) -> bool:
    try:
        return any(map(read_commented_json(config).get, ("plugin", "plugins")))
    except CodingJobsError:
        return True


def _sources(folder: Path) -> Iterator[Path]:
    yield from (folder / name for name in _FOLDERS if os.path.isdir(folder / name))
    yield from (
        folder / name for name in _CONFIGS if os.path.isfile(folder / name) and _may_name_plugins(folder / name)
    )


def plugins_to_hide(worktree: Path, cwd: Path, can_hide: bool) -> list[Path]:
    """They would run with the CLI's rights, so what cannot be hidden stops the job."""
    inside = [folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(worktree)]
    named = (folder / name for folder in inside for name in (".opencode", *_FOLDERS, *_CONFIGS))
    for link in filter(os.path.islink, named):
        raise Refused(f"OpenCode could load plugins through the link {link}; replace it, or use another agent.")
    sources = [path for folder in (cwd, *cwd.parents) for path in _sources(folder)]
    if sources and not can_hide:
        raise Refused(f"Without a sandbox OpenCode would run the plugins in {sources[0]}; use one, or another agent.")
    return sources
