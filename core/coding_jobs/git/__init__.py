"""Calling git, and changing checkouts in steps that are all or nothing.

`Git` is the one way in which we call git: no hook, no fsmonitor, no prompt, and no inherited repository.
"""

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from pathlib import Path
from typing import NamedTuple

from coding_jobs.errors import CodingJobsError, Refused

_OVERRIDES = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.ignoreStat=false",  # would hide the agent's edits
    "core.safecrlf=false",  # would refuse to store them
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
    "worktree.useRelativePaths=false",  # we move new worktrees into place
)
_OPTIONS = [word for override in _OVERRIDES for word in ("-c", override)]
# Every other GIT_* variable could point git at another repository, index or program.
_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH", "GIT_SSL_CAINFO")
_CONFIG_PAIRS = ("GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_")
_PERSONAL = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_SSH", "GIT_ASKPASS")
ASK_COMMON_DIR = ("rev-parse", "--path-format=absolute", "--git-common-dir")
OUR_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "coding-jobs"), ("EMAIL", "coding-jobs@localhost"))
}
NO_FILE, LINK, GITLINK = "000000", "120000", "160000"  # modes
_FULL_DISK = ("No space left on device", "Out of diskspace", "Disk quota exceeded")
_FAILED_WRITE = ("unable to write", "couldn't write", "failed to write")
_ANSWER_IS_NO = 1  # git's exit code
held_locks: ContextVar[tuple[int, ...]] = ContextVar("held_locks", default=())


class Change(NamedTuple):
    """How one path differs between two trees."""

    path: str
    kind: str  # git's letter
    old_mode: str
    new_mode: str
    old_blob: str
    new_blob: str


class GitError(CodingJobsError):
    def __init__(self, message: str, git_exit_code: int | None = None) -> None:
        self.is_about_room = any(words in message for words in (*_FULL_DISK, *_FAILED_WRITE))
        if any(words in message for words in _FULL_DISK):
            message = f"{message.rstrip('.')}; make room on the disk, then try again."
        elif any(words in message for words in _FAILED_WRITE):  # git does not always say why
            message = f"{message.rstrip('.')}; see whether the disk is full, then try again."
        super().__init__(message)
        self.git_exit_code = git_exit_code


@contextmanager
def inherited_by_git(lock: int) -> Iterator[None]:
    """A git can outlive the command that started it. With the lock in its hands, the next command waits for it."""
    token = held_locks.set((*held_locks.get(), lock))
    try:
        yield
    finally:
        held_locks.reset(token)


def is_harmless_variable(name: str) -> bool:
    return not name.startswith("GIT_") or name in _KEPT_VARIABLES or name.startswith(_CONFIG_PAIRS)


def absolute_entries(search_path: str) -> str:
    """A relative entry of PATH would find programs that an agent wrote into its worktree."""
    return os.pathsep.join(entry for entry in search_path.split(os.pathsep) if os.path.isabs(entry))


class Git:
    def __init__(
        self,
        cwd: Path,
        *,
        git_dir: Path | None = None,
        work_tree: Path | None = None,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        self.cwd = cwd
        self.has_own_session = False  # then neither Ctrl-C nor the end of the terminal reaches it
        self.environment = {name: value for name, value in environment.items() if is_harmless_variable(name)}
        self.environment |= {
            "PATH": absolute_entries(environment.get("PATH", os.defpath)),
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_OPTIONAL_LOCKS": "0",
            "LC_ALL": "C",
            **OUR_IDENTITY,
        }
        program = shutil.which("git", path=self.environment["PATH"])
        if not program:
            raise Refused("git is not on PATH; install it, for example with `sudo apt install git`.")
        self.argv = [program, "--no-pager", *_OPTIONS]
        if git_dir:
            self.argv.append(f"--git-dir={git_dir}")
        if work_tree:
            self.argv.append(f"--work-tree={work_tree}")

    def as_user(self) -> Git:
        """With the user's own identity and ways to log in, for what they land or push."""
        git = copy(self)
        git.environment = {name: value for name, value in self.environment.items() if name not in OUR_IDENTITY}
        git.environment |= {name: value for name, value in os.environ.items() if name.startswith(_PERSONAL)}
        return git

    def with_index(self, index: Path) -> Git:
        git = copy(self)
        git.environment = {**self.environment, "GIT_INDEX_FILE": str(index)}
        return git

    def in_folder(self, folder: Path) -> Git:
        git = copy(self)
        git.cwd, git.argv = folder, [*self.argv, f"--work-tree={folder}"]
        return git

    def resolve(self, name: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", name)

    def commit(self, tree: str, parents: Iterable[str], message: str, sign: bool = False) -> str:
        options = ["--gpg-sign" if sign else "--no-gpg-sign", *(f"-p{parent}" for parent in dict.fromkeys(parents))]
        return self("commit-tree", *options, tree, feed=message)

    def repeatable_commit(self, tree: str, parents: list[str], message: str) -> str:
        """Dated like its first parent, so that making it again gives the same id."""
        date = self("log", "-1", "--no-show-signature", "--format=%ct +0000", parents[0], "--")
        git = copy(self)
        git.environment = self.environment | {f"GIT_{role}_DATE": f"@{date}" for role in ("AUTHOR", "COMMITTER")}
        return git.commit(tree, parents, message)

    def has_commit(self, commit: str) -> bool:
        return bool(self.resolve(f"{commit}^{{commit}}"))

    def has_whole_commit(self, commit: str) -> bool:
        """With all that it needs: a push or a fetch that is killed can leave a commit without its files."""
        return self.try_to("rev-list", "--objects", "--quiet", f"{commit}^{{commit}}", "--not", "--all") is not None

    def is_ancestor(self, one: str, other: str) -> bool:
        return self.ask("merge-base", "--is-ancestor", one, other) is not None

    def paths(self, *args: str, feed: str = "") -> list[str]:
        """For a command that is given -z."""
        return [path for path in self(*args, feed=feed).split("\0") if path]

    def gitlinks(self) -> list[str]:
        """The folders of the submodules in the index."""
        entries = self.paths("ls-files", "-z", "--stage")
        return [entry.partition("\t")[2] for entry in entries if entry.startswith(GITLINK)]

    def spawn(self, *args: str, stdin: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*self.argv, *args],
            cwd=self.cwd,
            env=self.environment,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=held_locks.get(),
            start_new_session=self.has_own_session,
        )

    def output(self, *args: str, feed: str = "") -> bytes:
        process = self.spawn(*args, stdin=subprocess.PIPE if feed else subprocess.DEVNULL)
        try:
            output, complaint = process.communicate(os.fsencode(feed) or None)
        finally:
            if process.poll() is None:  # we were interrupted, and must not tidy up while git still writes
                (os.killpg if self.has_own_session else os.kill)(process.pid, signal.SIGTERM)
                process.wait()
        if code := process.returncode:
            words = complaint.decode(errors="replace").strip()[-1000:] or f"`git {args[0]}` ended with code {code}"
            raise GitError(f"git failed: {words}", code)
        return output

    def __call__(self, *args: str, feed: str = "") -> str:
        return os.fsdecode(self.output(*args, feed=feed)).removesuffix("\n")

    def ask(self, *args: str, feed: str = "") -> str | None:
        """For a question: None means no. A git that could not answer raises, or we would act on a guess."""
        try:
            return self(*args, feed=feed)
        except GitError as error:
            if error.git_exit_code != _ANSWER_IS_NO:
                raise
            return None

    def try_to(self, *args: str) -> str | None:
        """None if it fails for any reason."""
        try:
            return self(*args)
        except GitError:
            return None

    @contextmanager
    def blob_reader(self) -> Iterator[Callable[[str], bytes | None]]:
        """Gives a blob's content by its id, or None if there is no such blob."""

        def read(blob: str) -> bytes | None:
            assert reader.stdin and reader.stdout and reader.stderr
            with suppress(BrokenPipeError):
                os.write(reader.stdin.fileno(), f"{blob}\n".encode())
            if not (header := reader.stdout.readline().split()):
                raise GitError(f"git failed: {reader.stderr.read().decode(errors='replace').strip()}")
            content = reader.stdout.read(int(header[2]) + 1)[:-1] if header[2:] else None
            return content if header[1] == b"blob" else None

        with self.spawn("cat-file", "--batch", stdin=subprocess.PIPE) as reader:
            yield read

    def read_blobs(self, ids: list[str]) -> Iterator[tuple[str, str]]:
        """Each blob's id and text, one in memory at a time."""
        if not ids:
            return
        with self.blob_reader() as read:
            for blob in ids:
                if (content := read(blob)) is not None:
                    yield blob, content.decode("utf-8-sig", errors="replace")

    def changes(self, before: str, after: str, *options: str) -> list[Change]:
        fields = iter(self.paths("diff-tree", "-r", "-z", *options, before, after) if before != after else [])
        found = []
        for facts in fields:
            old_mode, new_mode, old, new, kind = facts.removeprefix(":").split()
            if kind[0] == "R":
                next(fields)  # its former path
            found.append(Change(next(fields), kind[0], old_mode, new_mode, old, new))
        return found
