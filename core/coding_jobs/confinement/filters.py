"""Git filters run in the worktree, where an agent may have replaced the script that they name, so they are confined."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context
from pathlib import Path

from coding_jobs.confinement import START_TRIES, Layout, wrapper
from coding_jobs.confinement.probe import sandbox_problem
from coding_jobs.confinement.secrets import config_home, credential_paths, our_secrets
from coding_jobs.confinement.toolchains import toolchains
from coding_jobs.errors import Refused
from coding_jobs.git import Git, GitError
from coding_jobs.home import Home

_FILTERS = r"^filter\..*\.(clean|smudge|process)$"


class _ConfinedGit(Git):
    def __init__(self, git: Git, layout: Layout) -> None:
        super().__init__(git.cwd, environment=git.environment)
        self._plain_argv = [*git.argv, "-c", "core.splitIndex=false"]
        self._layout = layout

    def spawn(self, *args: str, stdin: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        self.argv = [*wrapper(self._layout, self.environment["PATH"]), *self._plain_argv]
        return Context().run(super().spawn, *args, stdin=stdin)  # with none of our locks, which a filter could undo

    def output(self, *args: str, feed: str = "") -> bytes:
        tries_left = START_TRIES
        while True:
            try:
                return super().output(*args, feed=feed)
            except GitError as error:
                if "bwrap: " not in str(error):
                    raise
                if not (tries_left := tries_left - 1):
                    raise GitError(str(error)) from None  # bubblewrap's exit code is not git's answer


def _settings_files(git: Git) -> list[Path]:
    """Those that git itself reads, and the objects that it borrows."""
    fields = git.paths("config", "--list", "--show-origin", "-z")
    named = [entry.partition("\n")[2] for entry in fields[1::2] if re.match(r"core.(excludes|attributes)file\n", entry)]
    named += [origin.removeprefix("file:") for origin in fields[::2] if origin.startswith("file:")]
    named += re.findall(r"^alternate: (.+)", git("-c", "core.quotePath=false", "count-objects", "-v"), re.MULTILINE)
    usual = [config_home(git.environment) / "git" / name for name in ("ignore", "attributes")]
    return [*usual, *(Path(re.sub("^~", lambda _: git.environment["HOME"], name)) for name in set(named))]


@contextmanager
def with_filters_confined(
    git: Git, git_dir: Path, index: Path | None, home: Home, confine: bool, writes: bool = False
) -> Iterator[Git]:
    """A git for the worktree's files. What it adds to the objects and the index is taken over afterwards.

    It can write the files only to check them out: with `writes`, or when there is no index yet.
    """
    commands = (git.ask("config", "--get-regexp", _FILTERS) or "").splitlines() if confine else []
    if all(line.split()[1:2] == ["git-lfs"] for line in commands):  # git-lfs runs nothing from the worktree
        yield git
        return
    if problem := sandbox_problem(git.environment["PATH"]):
        raise Refused(
            f"The repository's git filters could run what the agent wrote, and there is no sandbox: {problem}."
        )
    with tempfile.TemporaryDirectory(dir=home.scratch, ignore_cleanup_errors=True) as folder:
        temp, staging = Path(folder, "tmp"), Path(folder, "staging")
        temp.mkdir()
        (staging / "objects").mkdir(parents=True)
        if index:
            shutil.copy2(index, staging / "index")
        environment = git.environment
        tools = toolchains(environment)
        layout = Layout(
            cwd=git.cwd,
            temp=temp,
            readable=[git.cwd, git_dir, *_settings_files(git), *tools.shown],
            writable=[staging, git_dir / "lfs", *([git.cwd] if writes or not index else [])],
            protected=[git.cwd / ".git"],
            hidden=[*credential_paths(environment), *our_secrets(home), *tools.hidden],
        )
        confined = _ConfinedGit(git, layout)
        confined.environment = environment | {
            "GIT_INDEX_FILE": str(staging / "index"),
            "GIT_OBJECT_DIRECTORY": str(staging / "objects"),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{git_dir / "objects"}"',
            "TMPDIR": "/tmp",
        }
        yield confined
        # Through a pack, so that git checks each object and no file of the filter's making is copied in.
        tree = confined("write-tree")
        names = "".join(f"{path.parent.name}{path.name}\n" for path in (staging / "objects").glob("??/*"))
        prefix = staging / os.urandom(8).hex()  # no filter can have put a link there
        for pack_id in confined("pack-objects", "-q", str(prefix), feed=names).split():
            with open(f"{prefix}-{pack_id}.pack", "rb") as pack:
                git.spawn("unpack-objects", "-q", stdin=pack.fileno()).communicate()
        git("read-tree", tree)
