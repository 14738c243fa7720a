"""Measuring, deleting and replacing files and folders."""

import os
import shutil
import stat
import subprocess
from collections.abc import Sequence
from pathlib import Path


def disk_use(paths: Sequence[Path], seconds: float | None = None) -> dict[Path, int]:
    """Bytes for each that exists, as far as they could be counted in the time given."""
    sizes = {}
    existing = [path for path in paths if path.exists()]
    for start in range(0, len(existing), 1000):
        try:
            report = subprocess.run(
                ["du", "-sk", *existing[start : start + 1000]], capture_output=True, timeout=seconds
            ).stdout
        except subprocess.TimeoutExpired as unfinished:
            report = unfinished.stdout or b""
        for line in report.decode(errors="surrogateescape").splitlines():
            size, _, path = line.partition("\t")
            sizes[Path(path)] = int(size) * 1024
    return sizes


def disk_nearly_full(min_free_bytes: int, folder: Path) -> str | None:
    try:
        folder.mkdir(mode=0o700, exist_ok=True)  # a user who is short of room may have deleted it
        free = shutil.disk_usage(folder).free
    except OSError as error:
        return f"{folder} cannot be used ({error.strerror}); bring that folder back."
    if free >= min_free_bytes:
        return None
    return f"The disk has only {free / 1e6:,.0f} MB free (min_free_bytes); `coding-jobs worktree gc` makes room."


def remove_folder(folder: Path) -> None:
    """A build may have left folders that even their owner cannot write to."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists() and not folder.is_symlink():
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)


def remove_file_or_folder(path: Path) -> None:
    """A link goes, and not what it leads to."""
    if path.is_dir() and not path.is_symlink():
        remove_folder(path)
    else:
        path.unlink()


def replace_file(path: Path, content: bytes) -> None:
    """Neither a kill nor a full disk leaves it half written. For one writer at a time."""
    (draft := path.with_name(f"{path.name}.new")).write_bytes(content)
    draft.replace(path)
