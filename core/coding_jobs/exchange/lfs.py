"""The LFS objects that a commit needs."""

import hashlib
import re
from pathlib import Path

from coding_jobs.git import Git

_POINTER = re.compile(r"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\nsize \d+\n+")
_POINTER_BYTES = range(120, 200)


def objects_of(repository: Git, commit: str) -> dict[str, str]:
    """Each object's id, with a file that has it. This needs no git-lfs."""
    if not repository.ask("grep", "--files-with-matches", "filter=lfs", commit, "--", "*.gitattributes"):
        return {}
    candidates = {}
    for entry in repository.paths("ls-tree", "-r", "-z", "--long", commit):
        fields, _, path = entry.partition("\t")
        _, kind, blob, size = fields.split()
        if kind == "blob" and int(size) in _POINTER_BYTES:
            candidates[blob] = path
    pointers = ((blob, _POINTER.fullmatch(text)) for blob, text in repository.read_blobs(list(candidates)))
    return {pointer[1]: candidates[blob] for blob, pointer in pointers if pointer}


def object_file(git_dir: Path, object_id: str) -> Path:
    return git_dir / "lfs/objects" / object_id[:2] / object_id[2:4] / object_id


def id_of(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
