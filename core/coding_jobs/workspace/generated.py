"""Which files of a checkout come from setup or verify, and so are not the agent's work."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from coding_jobs.disk import replace_file


def fingerprint(path: Path) -> str:
    if path.is_symlink():
        return f"link to {os.readlink(path)}"
    if not path.is_file():
        return "no file"
    with path.open("rb") as file:
        return f"{path.stat().st_mode:o} {hashlib.file_digest(file, 'sha256').hexdigest()}"


class Generated:
    def __init__(self, top: Path, record: Path) -> None:
        self._top = top
        self._record = record
        stored = json.loads(record.read_text()) if record.exists() else {}
        self.changes: dict[str, str] = stored.get("changes", {})  # what git would commit, with fingerprints
        self.loose: set[str] = set(stored.get("loose", []))  # what it would not

    def untouched(self) -> set[str]:
        return {path for path, known in self.changes.items() if fingerprint(self._top / path) == known}

    def set_changes(self, paths: Iterable[str]) -> None:
        if (changes := {path: fingerprint(self._top / path) for path in paths}) != self.changes:
            self.changes = changes
            self._save()

    def drop_changes(self, paths: Collection[str]) -> None:
        if dropped := self.changes.keys() & paths:
            self.changes = {path: known for path, known in self.changes.items() if path not in dropped}
            self._save()

    def add_loose(self, paths: set[str]) -> None:
        if paths - self.loose:
            self.loose |= paths
            self._save()

    def _save(self) -> None:
        replace_file(self._record, json.dumps({"changes": self.changes, "loose": sorted(self.loose)}).encode())
