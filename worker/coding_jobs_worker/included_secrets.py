"""The secrets in the files and settings that a job was given, so that its output can be cleared of them."""

import json
import re
from contextlib import suppress
from pathlib import Path

from coding_jobs.agents.environment import looks_secret, url_passwords

_LARGEST_SETTINGS_FILE = 64_000
_ASSIGNMENT = re.compile(r"""([\w.-]+)["']?[ \t]*[=:][ \t]*(?:"((?:\\.|[^"\\\n])+)"|'([^'\n]+)'|["']?([^\s"']+))""")
_WORD_BREAK = re.compile(r"[.-]|(?<=[a-z])(?=[A-Z])")
_SECRET_SETTING = re.compile(r"(?i)(token|key|secret|password|authorization|^access|^refresh)$")
_SECRET_VALUE = re.compile(r"(?![A-Z_]+$|\$\{).{8,}")  # and not the name of the variable that holds it


def secrets_in(paths: list[Path]) -> list[str]:
    secrets = []
    for path in paths:
        with suppress(OSError):
            if not path.is_symlink() and path.is_file() and path.stat().st_size <= _LARGEST_SETTINGS_FILE:
                text = path.read_text(errors="replace")
                for name, *value in _ASSIGNMENT.findall(text):
                    secrets += ["".join(value)] if looks_secret(_WORD_BREAK.sub("_", name)) else []
                secrets += [*url_passwords([text]), *([text] if "PRIVATE KEY-----" in text else [])]
    return secrets


def secrets_among(settings: object, name: str = "") -> list[str]:
    """In a CLI's settings or stored login."""
    if isinstance(settings, dict):
        return [secret for name, value in settings.items() for secret in secrets_among(value, name)]
    if not isinstance(settings, str):
        return []
    return [settings] if _SECRET_SETTING.search(name) and _SECRET_VALUE.match(settings) else url_passwords([settings])


class LoginWatch:
    """A CLI gets new tokens whenever it refreshes its stored login."""

    def __init__(self, login: Path) -> None:
        self._login = login
        self._version: object = None

    def newcomers(self) -> list[str]:
        with suppress(OSError, ValueError, RecursionError):
            found = self._login.stat()
            version = (found.st_ino, found.st_mtime_ns, found.st_size)
            if version != self._version and 0 < found.st_size <= _LARGEST_SETTINGS_FILE:
                self._version = version
                return secrets_among(json.loads(self._login.read_bytes()))
        return []
