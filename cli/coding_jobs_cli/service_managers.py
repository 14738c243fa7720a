"""systemd and launchd, which bring the stack up at boot or login.

Either runs `up` once and owns no process, so it does not matter whether it or a command starts the stack first.
"""

import getpass
import os
import plistlib
import shlex
import subprocess
import sys
import zlib
from pathlib import Path
from typing import Protocol

from coding_jobs.errors import Refused
from coding_jobs.git import absolute_entries
from coding_jobs.home import Home

_PROGRAM = [sys.executable, "-P", "-m", "coding_jobs_cli"]


class Manager(Protocol):
    file: Path
    advice: str

    def definition(self) -> bytes: ...

    def enable(self) -> None: ...

    def disable(self) -> None:
        """Leaves the stack running."""


def _name(home: Home) -> str:
    """Each CODING_JOBS_HOME has a stack, and so a service, of its own."""
    is_usual = home.data == Home.of_platform().data
    return "coding-jobs" if is_usual else f"coding-jobs-{zlib.crc32(os.fsencode(home.data)):08x}"


def _variables(home: Home) -> dict[str, str]:
    """Those that find the programs and the data. The file is not secret, so no others go in."""
    variables = {name: os.environ[name] for name in ("LANG", "XDG_DATA_HOME", "XDG_CONFIG_HOME") if name in os.environ}
    if os.environ.get("CODING_JOBS_HOME"):
        variables["CODING_JOBS_HOME"] = str(home.data)
    return {"PATH": absolute_entries(os.environ.get("PATH", os.defpath)), **variables}


def _call(*argv: str, may_fail: bool = False) -> None:
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise Refused(
            f"This machine has no {argv[0]}; have its own init system or cron run `coding-jobs up`."
        ) from None
    if done.returncode and not may_fail:
        complaint = " ".join(done.stderr.split())
        raise Refused(f"`{shlex.join(argv)}` failed ({complaint}); fix that, or try again from a login session.")


def _quoted(word: str) -> str:
    """As systemd.syntax(7) reads it, with % kept from being a specifier."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return '"' + "".join(f"\\x{ord(letter):02x}" if letter < " " else letter for letter in escaped) + '"'


class Systemd:
    def __init__(self, home: Home) -> None:
        self._home = home
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self.file = config / "systemd/user" / f"{_name(home)}.service"
        self.advice = f"To start it at boot and keep it after logout, run: loginctl enable-linger {getpass.getuser()}"

    def definition(self) -> bytes:
        program = " ".join([_quoted(f":{_PROGRAM[0]}"), *_PROGRAM[1:]])  # the colon keeps a $ as it is
        lines = [
            "[Unit]",
            "Description=coding-jobs: Redis, the dispatcher and the worker",
            "",
            "[Service]",
            "Type=oneshot",
            "RemainAfterExit=yes",
            f"ExecStart={program} up",
            f"ExecStop={program} down",
            "Restart=on-failure",
            "RestartSec=30",
            "# Running jobs outlive a restart.",
            "KillMode=process",
            *(f"Environment={_quoted(f'{name}={value}')}" for name, value in _variables(self._home).items()),
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        return os.fsencode("\n".join(lines) + "\n")

    def enable(self) -> None:
        _call("systemctl", "--user", "daemon-reload")
        _call("systemctl", "--user", "enable", "--now", self.file.name)

    def disable(self) -> None:
        _call("systemctl", "--user", "disable", self.file.name)


class Launchd:
    advice = "It starts whenever you log in."

    def __init__(self, home: Home) -> None:
        self._home = home
        self._domain = f"gui/{os.getuid()}"
        self.file = Path.home() / "Library/LaunchAgents" / f"local.{_name(home)}.plist"

    def definition(self) -> bytes:
        return plistlib.dumps(
            {
                "Label": self.file.stem,
                "ProgramArguments": [*_PROGRAM, "up"],
                "EnvironmentVariables": _variables(self._home),
                "RunAtLoad": True,
                "AbandonProcessGroup": True,
            }
        )

    def enable(self) -> None:
        self.disable()  # launchd refuses to load a label twice
        _call("launchctl", "bootstrap", self._domain, str(self.file))

    def disable(self) -> None:
        _call("launchctl", "bootout", f"{self._domain}/{self.file.stem}", may_fail=True)


def manager_for(home: Home) -> Manager:
    return Launchd(home) if sys.platform == "darwin" else Systemd(home)
