"""A merge without a checkout still reads .gitattributes from files, so these are put where git finds them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coding_jobs.git import Git

_NAME = ".gitattributes"
_texts_by_commit: dict[str, dict[str, str]] = {}  # a review merges against one commit many times


def _texts(repository: Git, commit: str) -> dict[str, str]:
    if commit not in _texts_by_commit:
        entries = (entry.partition("\t") for entry in repository.paths("ls-tree", "-r", "-z", commit))
        blobs = {
            path: facts.split()[2]
            for facts, _, path in entries
            if f"/{path}".endswith(f"/{_NAME}") and facts.startswith("100") and "/../" not in f"/{path}"
        }
        texts = dict(repository.read_blobs(list(blobs.values())))
        _texts_by_commit[commit] = {path: texts.get(blob, "") for path, blob in blobs.items()}
    return _texts_by_commit[commit]


@contextmanager
def with_attributes_of(repository: Git, commit: str) -> Iterator[Git]:
    """Attributes choose merge drivers and filters, so no agent may have had a hand in `commit`."""
    with tempfile.TemporaryDirectory() as folder:
        # Without one at the top, git may fall back on that of the merged commits.
        for path, text in {_NAME: "", **_texts(repository, commit)}.items():
            (file := Path(folder, path.lstrip("/"))).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
        yield repository.in_folder(Path(folder))
