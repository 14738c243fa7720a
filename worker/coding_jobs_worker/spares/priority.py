"""How a spare's builder keeps out of the jobs' way."""

import os
from contextlib import suppress
from pathlib import Path

NICENESS = "10"  # a tenth of a busy core; at 19 a spare would never be ready on a machine that is always busy


def lower_session_of(pid: int) -> None:
    """Linux may share the processor by sessions first, and then a process's niceness counts only within its own."""
    with suppress(OSError):
        if os.getsid(pid) == pid:
            Path(f"/proc/{pid}/autogroup").write_text(NICENESS)
