"""The one way in which we call git: no hook, no fsmonitor, no prompt, and no inherited repository."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from pathlib import Path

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


class GitError(CodingJobsError):
    pass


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

    def as_user(self) -> "Git":
        """With the user's own identity and ways to log in, for what they land or push."""
        git = copy(self)
        git.environment = {name: value for name, value in self.environment.items() if name not in OUR_IDENTITY}
        git.environment |= {name: value for name, value in os.environ.items() if name.startswith(_PERSONAL)}
        return git

    def with_index(self, index: Path) -> "Git":
        git = copy(self)
        git.environment = {**self.environment, "GIT_INDEX_FILE": str(index)}
        return git

    def in_folder(self, folder: Path) -> "Git":
        git = copy(self)
        git.cwd, git.argv = folder, [*self.argv, f"--work-tree={folder}"]
        return git

    def resolve(self, name: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", name)

    def commit(self, tree: str, parents: Iterable[str], message: str, sign: bool = False) -> str:
        options = ["--gpg-sign" if sign else "--no-gpg-sign", *(f"-p{parent}" for parent in dict.fromkeys(parents))]
        return self("commit-tree", *options, tree, feed=message)

    def paths(self, *args: str, feed: str = "") -> list[str]:
        """For a command that is given -z."""
        return [path for path in self(*args, feed=feed).split("\0") if path]

    def gitlinks(self) -> list[str]:
        """The folders of the submodules in the index."""
        entries = self.paths("ls-files", "-z", "--stage")
        return [entry.partition("\t")[2] for entry in entries if entry.startswith("160000 ")]

    def spawn(self, *args: str, stdin: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [*self.argv, *args], cwd=self.cwd, env=self.environment, stdin=stdin, stdout=pipe, stderr=pipe
        )

    def __call__(self, *args: str, feed: str = "") -> str:
        process = self.spawn(*args, stdin=subprocess.PIPE if feed else subprocess.DEVNULL)
        output, complaint = process.communicate(os.fsencode(feed) or None)
        if process.returncode:
            raise GitError(f"git failed: {complaint.decode(errors='replace').strip()[-1000:]}")
        return os.fsdecode(output).removesuffix("\n")

    def ask(self, *args: str) -> str | None:
        """For questions that git answers with a failure: None means no."""
        try:
            return self(*args)
        except GitError:
            return None

    def read_blobs(self, ids: list[str]) -> Iterator[tuple[str, str]]:
        """Each blob's id and text, one in memory at a time."""
        if not ids:
            return
        with self.spawn("cat-file", "--batch", stdin=subprocess.PIPE) as reader:
            assert reader.stdin and reader.stdout
            for blob in ids:
                reader.stdin.write(f"{blob}\n".encode())
                reader.stdin.flush()
                header = reader.stdout.readline().split()
                if header[1:2] == [b"blob"]:
                    yield blob, reader.stdout.read(int(header[2]) + 1).decode("utf-8-sig", errors="replace")
