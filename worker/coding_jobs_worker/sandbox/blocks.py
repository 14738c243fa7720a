"""Spots, in a command's output, what confinement kept from it. No agent reports that in a typed field."""

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import psutil

from coding_jobs.models import Blocked, Job
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.sandbox.files import JobFiles

_SIGNS = (
    "read-only",
    "erofs",
    "no such",
    "nonexistent",
    "enoent",
    "denied",
    "not found",
    "not permitted",
    "connect",
    "refused",
)
_READ_ONLY = re.compile(r"(?i)read-only file system|\bEROFS\b")
_UNREADABLE = re.compile(
    r"(?i)no such file|directory nonexistent|permission denied|not found|\bENOENT\b|\bEACCES\b|operation not permitted"
)
_WRITING = re.compile(r"(?i)\b(create|touch|write|mkdir|nonexistent)")
_NO_PROGRAM = re.compile(r"command not found: ([\w.+-]+)|: ([\w.+-]+): (?:(?:command )?not found|Permission denied)")
_REFUSED = re.compile(r"(?i)refused|(?:failed to|couldn't|could not) connect")
_LOOPBACK_PORT = re.compile(r"""(?:localhost|127\.0\.0\.1)['")]*,? ?(?::|port[ =])(\d{1,5})\b""")
_PATH = re.compile(r"""(?<![\w.~/:])(?:/|\.\./)[^\s'"`‘’:,()\\]+""")  # noqa: RUF001
_QUOTED_PATH = re.compile(r"""['"‘]((?:/|\.\./)[^'"’]+)['"’]""")  # noqa: RUF001
_SPEAKER = re.compile(r"^\S*sh: (?:line )?\d+: ")
_TOOLS_FOLDERS = ("go", "node_modules", "Library", "snap")
_MOST_LOOKED_AT = 200


class Refusal(NamedTuple):
    message: str
    blocked: Blocked | None = None


def network_refusal(job: Job, destination: str, why: str) -> Refusal:
    is_strict = job.sandbox == "strict"
    setting = f"allowed_egress under [agents.{job.agent}]" if is_strict else "allowed_hosts"
    return Refusal(
        f'network access: {destination} {why}; to allow it, add "{destination}" to {setting} in config.toml',
        None if is_strict else Blocked(setting="allowed_hosts", entry=destination),
    )


def _hidden(what: str, path: Path) -> Refusal:
    message = f"{what}, which is hidden; to allow it, add it to readable in config.toml"
    return Refusal(message, Blocked(setting="readable", entry=os.path.normpath(path)))


def _machine_listens_on(port: int) -> bool:
    with suppress(psutil.AccessDenied):
        return any(c.status == psutil.CONN_LISTEN and c.laddr[1:] == (port,) for c in psutil.net_connections("tcp"))
    return False


class BlockSpotter:
    def __init__(self, progress: Progress, files: JobFiles) -> None:
        self._progress = progress
        self._files = files
        self._seen: set[str | int] = set()

    def scan(self, output: str) -> None:
        lowered = output.lower()
        if not any(sign in lowered for sign in _SIGNS):
            return
        for line in output.splitlines():
            if len(self._seen) >= _MOST_LOOKED_AT:
                return
            if (refusal := self._explain(line[:2000])) and refusal.message not in self._seen:
                self._seen.add(refusal.message)
                self._progress.denied(*refusal)

    def failed_write(self, path: Path) -> None:
        """For a tool that does not say why."""
        files = self._files
        if not files.may_write or not any(map(path.is_relative_to, (files.worktree, Path("/tmp"), *files.writable))):
            self._progress.denied(*self._write_refusal(str(path), str(path)))

    def lost_in_home(self, own_home: Path) -> None:
        """Tools keep their own files under a dot. A plain file was meant for the user."""
        files = (
            Path(folder, name).relative_to(own_home)
            for top in own_home.glob("[!.]*")
            if top.name not in _TOOLS_FOLDERS and not top.is_symlink()
            for folder, _, names in (os.walk(top) if top.is_dir() else [(str(own_home), [], [top.name])])
            for name in names
            if os.lstat(Path(folder, name)).st_size and not Path(folder, name).is_symlink()
        )
        with suppress(OSError):
            if names := [f"~/{file}" for file in islice(files, 3)]:
                self._progress.denied(
                    f"keeping {', '.join(names)}, since a job's HOME is its own and is deleted with it"
                )

    def _explain(self, line: str) -> Refusal | None:
        # The first path is often the shell or the program that complains.
        said, files = _SPEAKER.sub("", line), self._files
        paths = _QUOTED_PATH.findall(said) or _PATH.findall(said)
        if _READ_ONLY.search(line):
            closed = [path for path in paths if not any(map(Path(path).is_relative_to, files.writable))] or paths
            return self._write_refusal(closed[-1] if closed else None, line)
        if (missing := _NO_PROGRAM.search(line)) and (folder := files.hidden_folder_of(missing[1] or missing[2])):
            return _hidden(f"running a program in {folder}", folder)
        if paths and _UNREADABLE.search(line):
            path = files.cwd / paths[-1]
            if files.is_hidden(path):
                return _hidden(f"reading {paths[-1]}", path)
            # A shell complains of a redirection.
            is_a_write = not said.startswith("cd: ") and (_WRITING.search(line) or _SPEAKER.match(line))
            if is_a_write and not os.path.lexists(path) and files.is_hidden(path.parent):
                return self._write_refusal(paths[-1], line)
        if _REFUSED.search(line) and (port := _LOOPBACK_PORT.search(line)):
            return self._loopback_refusal(int(port[1]))
        return None

    def _write_refusal(self, path: str | None, line: str) -> Refusal:
        job = self._progress.job
        if job.permission_level == "safe":
            return Refusal(f"writing under safe ({line.strip()}); to allow it, use --permission-level edit")
        if path and any(Path(path).is_relative_to(root.git_dir) for root in job.roots):
            return Refusal(f"writing {path}: the git data of your own checkout is read-only for a job")
        folder = os.path.dirname(os.path.normpath(self._files.cwd / path)) if path else "/"
        return Refusal(
            f"writing {path or f'({line.strip()})'}; to allow it, add its folder to writable in config.toml",
            Blocked(setting="writable", entry=folder) if folder != "/" else None,
        )

    def _loopback_refusal(self, port: int) -> Refusal | None:
        """A job has a loopback of its own, so the proxy never hears of an attempt to reach the machine's."""
        if port in self._seen:
            return None
        self._seen.add(port)
        if not _machine_listens_on(port):
            return None
        return network_refusal(self._progress.job, f"127.0.0.1:{port}", "is not listed")
