"""The dispatcher's repositories, as a client or a worker pushes to them and fetches from them."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from coding_jobs.errors import NotFound, Refused
from coding_jobs.exchange import lfs
from coding_jobs.exchange.places import create_copy, fetching_into, is_copy
from coding_jobs.git import Git, GitError, held_locks
from coding_jobs.text import one_line
from coding_jobs.transport import Transport
from coding_jobs.trust import pinned_certificate

Report = Callable[[str], None]
_TRIES = 3
_REPORT_SECONDS = 1.0
_PROGRESS = re.compile(r"(remote: )?\w+ \w+: +\d")


def transfer(git: Git, arguments: Sequence[str], report: Report) -> None:
    """Runs a push or a fetch, and reports git's progress if it takes a while."""
    complaints, next_report = [], time.monotonic() + _REPORT_SECONDS
    command = [*git.argv, arguments[0], "--progress", *arguments[1:]]
    quiet, pipe = subprocess.DEVNULL, subprocess.PIPE
    with subprocess.Popen(
        command,
        cwd=git.cwd,
        env=git.environment,
        stdin=quiet,
        stdout=quiet,
        stderr=pipe,
        errors="replace",
        pass_fds=held_locks.get(),
    ) as process:
        assert process.stderr
        for line in process.stderr:
            if not _PROGRESS.match(line):
                complaints.append(line)
            elif time.monotonic() > next_report:
                next_report = time.monotonic() + _REPORT_SECONDS
                report(one_line(line, 200))
    if process.returncode:
        raise GitError(f"git {arguments[0]} failed: {one_line(' '.join(complaints[-5:]), 600)}")


class Remote:
    def __init__(
        self,
        transport: Transport,
        owner: str | None = None,
        report: Report = lambda line: None,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        """Without `owner`, the token's own user's repositories; it is known after the first `send`."""
        self.owner, self.is_for_another = owner, bool(owner)
        self.home = transport.home
        self._transport = transport
        self.report = report
        self._environment = environment

    def repository(self, git_dir: str | Path) -> Git:
        return Git(Path("/"), git_dir=Path(git_dir), environment=self._environment)

    def send(self, source_id: str, names: list[str], git_dir: Path, commit: str, branch: str | None = None) -> bool:
        """False if it was there already. `branch` is one whose tip this commit is, for schedules to follow."""
        asked = {"id": source_id, "names": names, "owner": self.owner, "commit": commit, "branch": branch}
        for tries_left in reversed(range(_TRIES)):
            answer = self._transport.request("POST", "/repositories", asked)
            self.owner = answer["owner"]
            git = self._connected(git_dir)
            # Even for a commit that is there, which may have come only as another's ancestor.
            self._send_lfs_objects(source_id, git, git_dir, commit)
            if answer["has_commit"]:
                return False
            if answer["hides_refs"]:  # then git has to ask what is there, which costs round trips
                git.argv = [*git.argv, "-c", "push.negotiate=true"]
            refs = [f"{commit}:refs/sent/{commit}", *([f"+{commit}:refs/heads/{branch}"] if branch else [])]
            plain = ("--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
            try:
                transfer(git, ["push", *plain, self._url(source_id), *refs], self.report)
                break
            except GitError:  # as when a rival pushes the same commit, or the dispatcher restarts
                if not tries_left:
                    raise
        return True

    def fetch(self, source_id: str, git_dir: Path, refs: Mapping[str, str]) -> None:
        """Makes each ref point at its commit. Nothing is asked of the dispatcher for what is here already."""
        if is_ours := is_copy(self.home, git_dir):
            create_copy(git_dir, source_id.endswith("-sha256"))
        git = self._connected(git_dir)
        with fetching_into(self.home, git_dir):
            known = dict(map(str.split, git("for-each-ref", "--format=%(refname) %(objectname)", *refs).splitlines()))
            if not (wanted := {ref: commit for ref, commit in refs.items() if known.get(ref) != commit}):
                return
            commits = list(dict.fromkeys(wanted.values()))
            for lock in [
                *git_dir.glob("refs/coding-jobs/fetching/*.lock"),
                *(git_dir / f"{ref}.lock" for ref in wanted),
            ]:
                lock.unlink(missing_ok=True)  # it is our turn, so it is from a git that was killed
            if is_ours:
                (git_dir / "shallow.lock").unlink(missing_ok=True)
            plain = ["--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", *["--update-shallow"] * is_ours]
            landing = [f"+{commit}:refs/coding-jobs/fetching/{number}" for number, commit in enumerate(commits)]
            for tries_left in reversed(range(_TRIES)):
                try:
                    transfer(git, ["fetch", *plain, self._url(source_id), *landing], self.report)
                    break
                except GitError:
                    self._transport.request("GET", "/me")  # says so if the cause is the dispatcher or the token
                    if not tries_left:
                        raise
            for commit in commits:
                self._download(source_id, git_dir, lfs.objects_of(git, commit))
            git("update-ref", "--stdin", feed="".join(f"update {ref} {commit}\n" for ref, commit in wanted.items()))

    def send_lfs_history(self, source_id: str, git_dir: Path, start: str, commit: str) -> None:
        """As far as this machine has it."""
        between = lfs.objects_between(self.repository(git_dir), start, commit)
        here = [each for each in between if lfs.object_file(git_dir, each).is_file()]
        self._upload(source_id, git_dir, self._missing_there(source_id, here))

    def fetch_lfs_history(self, source_id: str, git_dir: Path, start: str, commit: str) -> None:
        """As far as the dispatcher has it."""
        with fetching_into(self.home, git_dir):
            for object_id in lfs.objects_between(self.repository(git_dir), start, commit):
                with suppress(NotFound):
                    self._download(source_id, git_dir, [object_id])

    def _path(self, source_id: str) -> str:
        return f"/repositories/{self.owner}/{source_id}"

    def _url(self, source_id: str) -> str:
        url = self._transport.link.url
        return f"{url}/api/v1{self._path(source_id)}" if url else f"{self.home.exchange}{self._path(source_id)}"

    def _connected(self, git_dir: Path) -> Git:
        """The token goes in variables, which `ps` does not show."""
        git, link = self.repository(git_dir), self._transport.link
        settings = {
            "http.extraHeader": f"Authorization: Bearer {link.token}",
            "http.followRedirects": "false",
            "http.proxy": "",
            "http.lowSpeedLimit": "1",
            "http.lowSpeedTime": "120",
            "credential.helper": "",
            "protocol.version": "2",
        }
        if pinned := pinned_certificate(self.home, link):
            settings |= {"http.sslVerify": "false", "http.pinnedPubkey": str(pinned.with_suffix(".pub"))}
        elif authority := os.environ.get("SSL_CERT_FILE"):
            git.environment["GIT_SSL_CAINFO"] = authority
        first = int(git.environment.get("GIT_CONFIG_COUNT") or 0)
        for number, (name, value) in enumerate(settings.items(), first):
            git.environment |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
        git.environment["GIT_CONFIG_COUNT"] = str(first + len(settings))
        return git

    def _send_lfs_objects(self, source_id: str, git: Git, git_dir: Path, commit: str) -> None:
        missing = self._missing_there(source_id, list(needed := lfs.objects_of(git, commit)))
        for object_id in missing:
            if not lfs.object_file(git_dir, object_id).is_file():
                raise Refused(
                    f"The LFS object of {one_line(needed[object_id], 200)} is not on this machine, so it cannot be "
                    f"sent along; get it with `git lfs fetch origin {commit[:10]}`."
                )
        self._upload(source_id, git_dir, missing)

    def _missing_there(self, source_id: str, object_ids: list[str]) -> list[str]:
        return list(self._transport.request("POST", f"{self._path(source_id)}/lfs", object_ids)) if object_ids else []

    def _upload(self, source_id: str, git_dir: Path, object_ids: list[str]) -> None:
        for number, object_id in enumerate(object_ids, 1):
            self.report(f"sending LFS object {number} of {len(object_ids)}")
            file = lfs.object_file(git_dir, object_id)
            self._transport.request("PUT", f"{self._path(source_id)}/lfs/{object_id}", file)

    def _download(self, source_id: str, git_dir: Path, object_ids: Iterable[str]) -> None:
        missing = [each for each in object_ids if not lfs.object_file(git_dir, each).exists()]
        for number, object_id in enumerate(missing, 1):
            self.report(f"fetching LFS object {number} of {len(missing)}")
            draft = (file := lfs.object_file(git_dir, object_id)).with_suffix(".part")
            file.parent.mkdir(parents=True, exist_ok=True)
            self._transport.download(f"{self._path(source_id)}/lfs/{object_id}", draft)
            draft.replace(file)
