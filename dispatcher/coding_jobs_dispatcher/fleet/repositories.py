"""The bare repositories through which code travels: one for each user and repository."""

import json
from pathlib import Path

from coding_jobs.exchange.places import create_bare
from coding_jobs.git import Git
from coding_jobs.home import Home

_SETTINGS = {
    "http.receivepack": "true",
    "receive.denyDeletes": "true",
    "receive.shallowUpdate": "true",
    "uploadpack.allowAnySHA1InWant": "true",
    "gc.autoDetach": "false",
}


class Repository:
    def __init__(self, home: Home, owner: str, source_id: str) -> None:
        self.path = home.exchange / "repositories" / owner / source_id
        self._names_file = self.path / "coding-jobs-names"

    @property
    def _git(self) -> Git:
        return Git(Path("/"), git_dir=self.path)

    @property
    def has_lfs_objects(self) -> bool:
        return (self.path / "lfs").exists()

    def create(self, names: list[str]) -> None:
        create_bare(self.path, self.path.name.endswith("-sha256"), _SETTINGS)
        if self.names() is None:
            draft = self._names_file.with_suffix(f".{id(self)}")
            draft.write_text(json.dumps(names))
            draft.replace(self._names_file)

    def names(self) -> list[str] | None:
        """Those that it was created under. None if there is no such repository."""
        return json.loads(self._names_file.read_bytes()) if self._names_file.exists() else None

    def has(self, commit: str) -> bool:
        return bool(self.path.exists() and self._git.resolve(f"{commit}^{{commit}}"))

    def tip(self, branch: str) -> str | None:
        return self._git.resolve(f"refs/heads/{branch}") if self.path.exists() else None

    def set_tip(self, branch: str, commit: str) -> None:
        self._git.ask("update-ref", f"refs/heads/{branch}", commit)  # fails only where a name is both branch and folder
