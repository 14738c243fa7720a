"""A Claude Code session: one transcript, which also holds what it was forked from, and a folder beside it."""

import re
from collections.abc import Iterator
from pathlib import Path

from coding_jobs.agents.claude_code import ClaudeCode
from coding_jobs_worker.agents.session_files.folder import Folder
from coding_jobs_worker.agents.session_files.kind import SessionFiles

_LONGEST_PROJECT_NAME = 200


def project_name(worktree: Path) -> str:
    """Of the folder in which the CLI keeps the sessions that ran there."""
    return re.sub(r"[^a-zA-Z0-9]", "-", str(worktree))[:_LONGEST_PROJECT_NAME]


class ClaudeCodeSession(SessionFiles):
    shares_users_folder = True

    def is_transcript(self, name: str) -> bool:
        return name == f"{self.id}.jsonl"

    def goes_along(self, name: str) -> bool:
        return bool(re.fullmatch(rf"{self.id}/(subagents|tool-results)(/\w[\w.-]{{0,200}}){{1,4}}", name))

    def is_in(self, folder: Folder) -> bool:
        return bool(ClaudeCode().find_transcript(folder.path, self.id))

    def collect(self, folder: Folder) -> Iterator[tuple[str, bytes]]:
        transcript = ClaudeCode().find_transcript(folder.path, self.id)
        own = [name for name in folder.find(f"projects/*/{self.id}.jsonl") if folder.path / name == transcript]
        paths = {name.split("/", 2)[2]: name for name in [*own, *folder.find(f"projects/*/{self.id}/**/*")]}
        for name, path in paths.items():
            if self.is_transcript(name) or self.goes_along(name):
                yield name, folder.read(path)

    def place(self, files: dict[str, bytes], folder: Folder, worktree: Path) -> None:
        """With two copies the CLI finds neither."""
        self.discard(folder)
        for name, content in files.items():
            folder.write(f"projects/{project_name(worktree)}/{name}", content)

    def discard(self, folder: Folder) -> None:
        for name in (f"{self.id}.jsonl", self.id):
            folder.remove(f"projects/*/{name}")
