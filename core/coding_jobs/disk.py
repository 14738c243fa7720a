"""How much room folders take."""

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
