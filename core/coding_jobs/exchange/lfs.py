"""The LFS objects that a commit needs."""

import hashlib
import re
from pathlib import Path

from coding_jobs.git import Git

_POINTER = re.compile(r"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\nsize \d+\n+")
_POINTER_BYTES = range(120, 200)


def _is_used(repository: Git, commit: str) -> bool:
    return bool(repository.ask("grep", "--files-with-matches", "filter=lfs", commit, "--", "*.gitattributes"))


def _pointed_at(repository: Git, blobs: list[str]) -> dict[str, str]:
    """Each object's id, with the blob that is its pointer."""
    pointers = ((blob, _POINTER.fullmatch(text)) for blob, text in repository.read_blobs(blobs))
    return {pointer[1]: blob for blob, pointer in pointers if pointer}


def objects_of(repository: Git, commit: str) -> dict[str, str]:
    """Each object's id, with a file that has it. This needs no git-lfs."""
    if not _is_used(repository, commit):
        return {}
    candidates = {}
    for entry in repository.paths("ls-tree", "-r", "-z", "--long", commit):
        fields, _, path = entry.partition("\t")
        _, kind, blob, size = fields.split()
        if kind == "blob" and int(size) in _POINTER_BYTES:
            candidates[blob] = path
    return {object_id: candidates[blob] for object_id, blob in _pointed_at(repository, list(candidates)).items()}


def objects_between(repository: Git, start: str, commit: str) -> list[str]:
    """Also the versions that a later commit replaced, since a forge takes no branch without them."""
    if start == commit or not _is_used(repository, commit):
        return []
    filters = ("--filter=object:type=blob", f"--filter=blob:limit={_POINTER_BYTES.stop}", "--filter-provided-objects")
    blobs = repository("rev-list", "--objects", "--no-object-names", *filters, f"{start}..{commit}").split()
    return list(_pointed_at(repository, blobs))


def object_file(git_dir: Path, object_id: str) -> Path:
    return git_dir / "lfs/objects" / object_id[:2] / object_id[2:4] / object_id


def id_of(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
