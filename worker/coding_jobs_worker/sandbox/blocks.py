"""Spots, in a command's output, what confinement kept from it. No agent reports that in a typed field."""

import re
from contextlib import suppress
from pathlib import Path

import psutil

from coding_jobs.models import Job
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.sandbox.files import JobFiles

_SIGNS = ("read-only", "erofs", "no such", "enoent", "denied", "not found", "not permitted", "connect", "refused")
_READ_ONLY = re.compile(r"(?i)read-only file system|\bEROFS\b")
_UNREADABLE = re.compile(r"(?i)no such file|permission denied|not found|\bENOENT\b|\bEACCES\b|operation not permitted")
_NO_PROGRAM = re.compile(r"command not found: ([\w.+-]+)|: ([\w.+-]+): (?:(?:command )?not found|Permission denied)")
_REFUSED = re.compile(r"(?i)refused|(?:failed to|couldn't|could not) connect")
_LOOPBACK_PORT = re.compile(r"""(?:localhost|127\.0\.0\.1)['")]*,? ?(?::|port[ =])(\d{1,5})\b""")
_PATH = re.compile(r"""(?<![\w.~/:])(?:/|\.\./)[^\s'"`‘’:,()\\]+""")  # noqa: RUF001
_QUOTED_PATH = re.compile(r"""['"‘]((?:/|\.\./)[^'"’]+)['"’]""")  # noqa: RUF001
_SPEAKER = re.compile(r"^/\S*sh: (?:line )?\d+: ")
_MOST_LOOKED_AT = 200


def network_refusal(job: Job, destination: str, why: str) -> str:
    setting = f"allowed_egress under [agents.{job.agent}]" if job.sandbox == "strict" else "allowed_hosts"
    return f'network access: {destination} {why}; to allow it, add "{destination}" to {setting} in config.toml'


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
            if (message := self._explain(line[:2000])) and message not in self._seen:
                self._seen.add(message)
                self._progress.denied(message)

    def _explain(self, line: str) -> str | None:
        # The first path is often the shell or the program that complains.
        said = _SPEAKER.sub("", line)
        paths = _QUOTED_PATH.findall(said) or _PATH.findall(said)
        if _READ_ONLY.search(line):
            return self._write_refusal(paths[-1] if paths else None, line)
        if (missing := _NO_PROGRAM.search(line)) and (folder := self._files.hidden_folder_of(missing[1] or missing[2])):
            return f"running a program in {folder}, which is hidden; to allow it, add it to readable in config.toml"
        if paths and _UNREADABLE.search(line) and self._files.is_hidden(self._files.worktree / paths[-1]):
            return f"reading {paths[-1]}, which is hidden; to allow it, add it to readable in config.toml"
        if _REFUSED.search(line) and (port := _LOOPBACK_PORT.search(line)):
            return self._loopback_refusal(int(port[1]))
        return None

    def _write_refusal(self, path: str | None, line: str) -> str:
        job = self._progress.job
        if job.permission_level == "safe":
            return f"writing under safe ({line.strip()}); to allow it, use --permission-level edit"
        if path and any(Path(path).is_relative_to(root.git_dir) for root in job.roots):
            return f"writing {path}: the repository's git data is read-only, and coding-jobs makes the commit"
        return f"writing {path or f'({line.strip()})'}; to allow it, add its folder to writable in config.toml"

    def _loopback_refusal(self, port: int) -> str | None:
        """A job has a loopback of its own, so the proxy never hears of an attempt to reach the machine's."""
        if port in self._seen:
            return None
        self._seen.add(port)
        if not _machine_listens_on(port):
            return None
        return network_refusal(self._progress.job, f"127.0.0.1:{port}", "is not listed")
