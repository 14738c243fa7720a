"""Whether jobs can be confined on this machine, and if not, what fixes that."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from coding_jobs.confinement import HAS_NAMESPACES, bubblewrap, seatbelt
from coding_jobs.text import one_line

_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_CONTAINER_MARKS = (Path("/.dockerenv"), Path("/run/.containerenv"))
_works: set[tuple[str, ...]] = set()  # only success is remembered, so that a fix holds at once


def sandbox_problem(search_path: str, strict: bool = False) -> str | None:
    """A clause with the cause and its fix, or None if all is well."""
    if not HAS_NAMESPACES:
        if strict:
            return "the strict profile needs Linux; run the job there"
        return (
            None if os.path.exists(seatbelt.PROGRAM) else "this system has neither bubblewrap nor Seatbelt; use Linux"
        )
    if not shutil.which("bwrap", path=search_path):
        return f"bubblewrap cannot be found; run `{_installer()} bubblewrap`"
    view = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
    argv = (*bubblewrap.isolation(search_path), *view, "/bin/sh", "-c", ":")
    if argv in _works:
        return None
    trial = subprocess.run(argv, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL, env={})
    if trial.returncode == 0:
        _works.add(argv)
        return None
    return diagnose(one_line(trial.stderr, 200))


def diagnose(
    complaint: str, apparmor_switch: Path = _APPARMOR_SWITCH, container_marks: Sequence[Path] = _CONTAINER_MARKS
) -> str:
    if any(mark.exists() for mark in container_marks):
        fix = (
            "start the container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
            "--security-opt systempaths=unconfined`"
        )
    elif apparmor_switch.exists() and apparmor_switch.read_text().strip() == "1":
        fix = (
            "AppArmor restricts user namespaces, so run `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`"
        )
    else:
        fix = "allow user namespaces with `sudo sysctl -w user.max_user_namespaces=15000`"
    return f"bubblewrap does not start ({complaint}); {fix}"


def _installer() -> str:
    managers = {"dnf": "dnf install", "pacman": "pacman -S", "zypper": "zypper install", "apk": "apk add"}
    found = (command for name, command in managers.items() if shutil.which(name, path="/usr/bin:/sbin"))
    return f"sudo {next(found, 'apt install')}"
