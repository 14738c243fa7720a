"""How much room folders take, and how much is left."""

import shutil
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
