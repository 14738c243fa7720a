"""The secrets in the ignored files that a job was given, so that its output can be cleared of them."""

import re
from contextlib import suppress
from pathlib import Path

from coding_jobs.agents.environment import looks_secret, url_passwords

_LARGEST_SETTINGS_FILE = 64_000
_ASSIGNMENT = re.compile(r"""([\w.-]+)["']?[ \t]*[=:][ \t]*["']?([^\s"']+)""")


def secrets_in(paths: list[Path]) -> list[str]:
    secrets = []
    for path in paths:
        with suppress(OSError):
            if not path.is_symlink() and path.is_file() and path.stat().st_size <= _LARGEST_SETTINGS_FILE:
                text = path.read_text(errors="replace")
                secrets += [value for name, value in _ASSIGNMENT.findall(text) if looks_secret(name.replace("-", "_"))]
                secrets += [*url_passwords([text]), *([text] if "PRIVATE KEY-----" in text else [])]
    return secrets
