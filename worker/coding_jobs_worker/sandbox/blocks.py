"""Spots, in a command's output, a path that confinement kept from it. No agent reports that in a typed field."""

import re
from collections.abc import Callable
from pathlib import Path

from coding_jobs_worker.progress import Progress

_READ_ONLY = re.compile(r"(?i)read-only file system|\bEROFS\b")
_UNREADABLE = re.compile(r"(?i)no such file|permission denied|not found|\bENOENT\b|\bEACCES\b|operation not permitted")
_PATH = re.compile(r"""(?<![\w.~/:])(?:/|\.\./)[^\s'"`‘’:,()\\]+""")  # noqa: RUF001
_MOST_LOOKED_AT = 200


class BlockSpotter:
    def __init__(self, progress: Progress, worktree: Path, is_hidden: Callable[[Path], bool]) -> None:
        self._progress = progress
        self._worktree = worktree
        self._is_hidden = is_hidden
        self._seen: set[str] = set()

    def scan(self, output: str) -> None:
        lowered = output.lower()
        if not any(
            word in lowered for word in ("read-only", "erofs", "no such", "denied", "not found", "not permitted")
        ):
            return
        for line in output.splitlines():
            if len(self._seen) >= _MOST_LOOKED_AT:
                return
            line = line[:2000]
            # The first path is often the shell or the program that complains.
            paths = _PATH.findall(line)
            if _READ_ONLY.search(line):
                self._report(self._write_refusal(paths[-1] if paths else None, line))
            elif paths and _UNREADABLE.search(line) and self._is_hidden(self._worktree / paths[-1]):
                self._report(f"reading {paths[-1]}, which is hidden; to allow it, add it to readable in config.toml")

    def _write_refusal(self, path: str | None, line: str) -> str:
        job = self._progress.job
        if job.permission_level == "safe":
            return f"writing under safe ({line.strip()}); to allow it, use --permission-level edit"
        if path and any(Path(path).is_relative_to(root.git_dir) for root in job.roots):
            return f"writing {path}: the repository's git data is read-only, and coding-jobs makes the commit"
        return f"writing {path or f'({line.strip()})'}; to allow it, add its folder to writable in config.toml"

    def _report(self, message: str) -> None:
        if message not in self._seen:
            self._seen.add(message)
            self._progress.denied(message)
