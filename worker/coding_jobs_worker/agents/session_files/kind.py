"""What each CLI must say about its sessions so that they can travel."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from coding_jobs_worker.agents.session_files.folder import Folder


class SessionFiles(ABC):
    """One session. The names are those in its archive."""

    shares_users_folder = False  # unless the job is strict

    def __init__(self, session_id: str) -> None:
        self.id = session_id

    @abstractmethod
    def is_transcript(self, name: str) -> bool: ...

    def goes_along(self, name: str) -> bool:
        return False

    @abstractmethod
    def is_in(self, folder: Folder) -> bool:
        """Whether it can be resumed from there."""

    @abstractmethod
    def collect(self, folder: Folder) -> Iterator[tuple[str, bytes]]: ...

    @abstractmethod
    def place(self, files: dict[str, bytes], folder: Folder, worktree: Path) -> None:
        """Replace the copy in `folder`. Raises ValueError, before any change, if the files are not this session."""

    @abstractmethod
    def discard(self, folder: Folder) -> None: ...

    def bring_in(self, users: Path, private: Path, worktree: Path) -> None:
        """For a strict job, whose agent cannot see the user's folder."""
        source, target = Folder(users, is_users=True), Folder(private)
        if not self.is_in(target) and self.is_in(source):
            self.place(dict(self.collect(source)), target, worktree)
