"""Diffs that workers have made, kept for a while as files so that the page can read them in pieces."""

import hashlib
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile

from coding_jobs.errors import NotFound
from coding_jobs.home import Home
from coding_jobs_dispatcher.web.patches import File, Line, Page, files_in, lines_of

_KEPT_SECONDS = 3600
_MOST_KEPT = 50
_GONE = "That view of the changes has expired; refresh it."
Index = list[tuple[File, list[Page]]]


@lru_cache(2)
def _index_of(patch: Path) -> Index:
    return files_in(patch.read_bytes())


class Snapshots:
    def __init__(self, home: Home) -> None:
        self._folder = home.state / "diffs"

    def add(self, job_id: str, patch: bytes) -> str:
        snapshot = hashlib.sha256(patch).hexdigest()[:16]
        self._folder.mkdir(exist_ok=True)
        self._prune()
        with NamedTemporaryFile(dir=self._folder, delete=False) as draft:
            draft.write(patch)
        Path(draft.name).replace(self._folder / f"{job_id}-{snapshot}")
        return snapshot

    def path(self, job_id: str, snapshot: str) -> Path:
        if not (path := self._folder / f"{job_id}-{snapshot}").exists():
            raise NotFound(_GONE)
        return path

    def files(self, job_id: str, snapshot: str) -> list[File]:
        return [file for file, _ in _index_of(self.path(job_id, snapshot))]

    def lines(self, job_id: str, snapshot: str, index: int, number: int) -> list[Line]:
        path = self.path(job_id, snapshot)
        try:
            file, pages = _index_of(path)[index]
            page = pages[number]
        except IndexError:
            raise NotFound("The changes have no such file or page; refresh them.") from None
        with path.open("rb") as patch:
            patch.seek(page.start)
            return lines_of(patch.read(page.end - page.start), page, file.path)

    def _prune(self) -> None:
        with suppress(FileNotFoundError):  # another request is at it too
            made = sorted(((path.stat().st_mtime, path) for path in self._folder.iterdir()), reverse=True)
            for position, (at, path) in enumerate(made):
                if position >= _MOST_KEPT or time.time() - at > _KEPT_SECONDS:
                    path.unlink()
