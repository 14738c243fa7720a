"""A Gemini CLI session: one transcript, which also holds what it was forked from."""

import re
from collections.abc import Iterator
from pathlib import Path

from coding_jobs.agents.gemini import Gemini
from coding_jobs_worker.agents.session_files.folder import Folder
from coding_jobs_worker.agents.session_files.kind import SessionFiles

CHATS = "tmp/job/chats"


class GeminiSession(SessionFiles):
    def is_transcript(self, name: str) -> bool:
        return bool(re.fullmatch(rf"session-[0-9T-]{{1,30}}-{self.id[:8]}\.jsonl", name))

    def is_in(self, folder: Folder) -> bool:
        return bool(Gemini().find_transcript(folder.path, self.id))

    def collect(self, folder: Folder) -> Iterator[tuple[str, bytes]]:
        transcript = Gemini().find_transcript(folder.path, self.id)
        if transcript and folder.has(path := f"{CHATS}/{transcript.name}"):
            yield transcript.name, folder.read(path)

    def place(self, files: dict[str, bytes], folder: Folder, worktree: Path) -> None:
        self.discard(folder)
        for name, content in files.items():
            folder.write(f"{CHATS}/{name}", content)

    def discard(self, folder: Folder) -> None:
        folder.remove(f"{CHATS}/session-*-{self.id[:8]}.jsonl")
