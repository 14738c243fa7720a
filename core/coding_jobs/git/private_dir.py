"""The git directory that a job's commands have in place of the real one. It borrows the objects, and nothing else.

All in it is the agent's to write, so no git of ours takes it for a repository, and no link in it is followed.
"""

import json
import os
import re
import shutil
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from coding_jobs.disk import remove_file_or_folder, remove_folder, replace_file
from coding_jobs.git import Git
from coding_jobs.git.encrypted import KEYS
from coding_jobs.git.settings import ASK_SETTINGS, Entries, GitSettings, as_config_file
from coding_jobs.home import Home
from coding_jobs.workspace.unfinished import unfinished_in

_REF_LINE = re.compile(r"^([0-9a-f]{40}|[0-9a-f]{64}) (HEAD|refs/\S+)$", re.MULTILINE)
_SHARED_REFS = ("refs/heads/", "refs/tags/", "refs/remotes/", "refs/notes/")
_OF_AN_OPERATION = (
    *("rebase-merge", "rebase-apply", "sequencer", "MERGE_HEAD", "MERGE_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD"),
    *("SQUASH_MSG", "BISECT_START", "BISECT_LOG", "refs/bisect"),
)
_LOCKS = ("index.lock", "HEAD.lock", "config.lock", "packed-refs.lock")
_MOST_REF_BYTES = 2**28


class Original(NamedTuple):
    """What the real checkout has."""

    git_dir: Path
    admin_dir: Path
    refs: dict[str, str]
    settings: GitSettings

    @classmethod
    def read(cls, git: Git, git_dir: Path, admin_dir: Path) -> Original:
        with git.spawn(*ASK_SETTINGS) as config:  # at the same time, since a job waits for both
            refs = _refs_in(git("show-ref", "--head"))
            settings = GitSettings.parse(os.fsdecode(config.communicate()[0]))
        shared = {name: commit for name, commit in refs.items() if name.startswith(("HEAD", *_SHARED_REFS))}
        return cls(git_dir, admin_dir, shared, settings)


def _refs_in(listing: str) -> dict[str, str]:
    return {name: commit for commit, name in _REF_LINE.findall(listing)}


def _as_listing(refs: Mapping[str, str]) -> bytes:
    return os.fsencode("".join(f"{commit} {name}\n" for name, commit in refs.items() if name != "HEAD"))


def installed_hooks(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [Path(each) for each in os.scandir(folder) if not each.name.endswith(".sample") and each.is_file()]
    return []


class GitFolder:
    """No process of the job may be running while one of these methods does."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def furnish(self, original: Original, branch: str, excluded: Iterable[str] = ()) -> None:
        """Put it where the original is. Settings, stashes and branches that were made in it stay."""
        head = original.refs["HEAD"]
        for folder in ("refs/heads", "objects/pack"):
            self._make_folder(folder)
        self.borrow_objects(original.git_dir)
        if not self.read("config"):
            self.write("config", as_config_file(_own_settings(original.settings)))
        self.write("packed-refs", _as_listing(_refs_in(self.read("packed-refs")) | original.refs))
        self.write("HEAD", os.fsencode(f"ref: refs/heads/{branch}\n" if branch else f"{head}\n"))
        if branch:
            self.write(f"refs/heads/{branch}", f"{head}\n".encode())
        for name in _OF_AN_OPERATION:
            self.remove(name)
        for file in (original.admin_dir / "index", *original.admin_dir.glob("sharedindex.*")):
            self._copy(file, file.name)
        self._copy(original.admin_dir / "info/sparse-checkout", "info/sparse-checkout")
        pointers = [str(path.relative_to(original.git_dir)) for path in original.git_dir.glob("refs/remotes/*/HEAD")]
        keys = [f"{KEYS}/{path.name}" for path in (original.git_dir / KEYS).glob("*")]
        for name in (*pointers, *keys, "shallow", "info/attributes", "info/exclude"):
            self._copy(original.git_dir / name, name)
        if patterns := ["/" + re.sub(r"([\\*?\[ ])", r"\\\1", path) for path in excluded if "\n" not in path]:
            self.write("info/exclude", os.fsencode("\n".join([self.read("info/exclude"), *patterns, ""])))

    def borrow_objects(self, git_dir: Path) -> None:
        self.write("objects/info/alternates", os.fsencode(git_dir / "objects") + b"\n")

    def refs(self) -> dict[str, str]:
        """HEAD, the branches and the stash."""
        refs = _refs_in(self.read("packed-refs"))
        loose = [str(file.relative_to(self.path)) for file in self.plain_files("refs/heads")]
        head = self.read("HEAD").strip()
        refs |= _refs_in("\n".join(f"{self.read(name).strip()} {name}" for name in ("refs/stash", *loose)))
        refs |= _refs_in(f"{refs.get(head.removeprefix('ref: '), head)} HEAD")
        stashes = [line.split(" ")[1:2] for line in self.read("logs/refs/stash").splitlines()]
        refs |= _refs_in("".join(f"{commit} refs/stash/{commit}\n" for (commit,) in filter(None, stashes)))
        return {name: commit for name, commit in refs.items() if name.startswith(("HEAD", "refs/heads/", "refs/stash"))}

    def plain_files(self, folder: str) -> list[Path]:
        """Below that folder. Links, pipes and their like are deleted."""
        self._make_folder(folder)
        files = []
        for entry in list(os.scandir(self.path / folder)):
            if entry.is_dir(follow_symlinks=False):
                files += self.plain_files(f"{folder}/{entry.name}")
            elif entry.is_file(follow_symlinks=False):
                files.append(Path(entry))
            else:
                os.unlink(entry)
        return files

    def read(self, name: str) -> str:
        self._make_folder(os.path.dirname(name))
        with suppress(OSError):
            found = (self.path / name).lstat()
            if stat.S_ISREG(found.st_mode) and found.st_size < _MOST_REF_BYTES:
                return os.fsdecode((self.path / name).read_bytes())
        return ""

    def write(self, name: str, content: bytes) -> None:
        self.remove(name)
        (self.path / name).write_bytes(content)

    def remove(self, name: str) -> None:
        self._make_folder(os.path.dirname(name))
        if os.path.lexists(self.path / name):
            remove_file_or_folder(self.path / name)

    def _copy(self, source: Path, name: str) -> None:
        self.remove(name)
        with suppress(FileNotFoundError):
            shutil.copy2(source, self.path / name)  # with its time, by which git tells what it must read again

    def _make_folder(self, name: str) -> None:
        path = str(self.path)
        for part in ["", *filter(None, name.split("/"))]:
            path = os.path.join(path, part).rstrip("/")
            try:
                mode = os.lstat(path).st_mode
            except FileNotFoundError:
                os.mkdir(path)
                continue
            if not stat.S_ISDIR(mode):
                os.unlink(path)
                os.mkdir(path)
            elif mode & stat.S_IRWXU != stat.S_IRWXU:
                os.chmod(path, mode | stat.S_IRWXU)


def _own_settings(settings: GitSettings) -> Entries:
    ours = [("core.repositoryformatversion", "1"), ("core.bare", "false"), ("core.logallrefupdates", "true")]
    ours += [("gc.auto", "0"), ("maintenance.auto", "false"), ("core.alternaterefsprefixes", "refs/heads")]
    if os.getuid() == 0:  # root's files have another owner in the sandbox, so git would read them all again
        ours.append(("core.checkstat", "minimal"))
    return [*settings.of_repository, *ours]


class Loan(NamedTuple):
    """What we know of a private directory. The agent cannot write this."""

    start: str = ""  # while it may have commits to take: the one that it began at
    checkpoint: str = ""  # else: the one that followed


class PrivateDir(GitFolder):
    """That of one checkout. It lasts as long as that."""

    def __init__(self, home: Home, admin_dir: Path) -> None:
        self.folder = home.private_git / admin_dir.name
        super().__init__(self.folder / "git")
        self.pointer = self.folder / "pointer"  # is shown in place of the checkout's .git file
        self._loan = self.folder / "loan.json"
        self._given_refs = self.folder / "given-refs"

    @property
    def loan(self) -> Loan:
        return Loan(*json.loads(self._loan.read_bytes())) if self._loan.exists() else Loan()

    def lend(self, original: Original, branch: str, excluded: Iterable[str], takes_commits: bool) -> None:
        """Before a sandbox starts. A rebase or merge that the agent was stopped in can go on."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        loan, head = self.loan, original.refs["HEAD"]
        self.pointer.write_bytes(b"gitdir: " + os.fsencode(self.path) + b"\n")
        for lock in (*_LOCKS, *([f"refs/heads/{branch}.lock"] if branch else [])):
            self.remove(lock)
        if not loan.start and not (loan.checkpoint == head and unfinished_in(self.path)):
            self.furnish(original, branch, excluded)
            self._copy_hooks(original.git_dir / "hooks")
            replace_file(self._given_refs, _as_listing(self.refs()))
        if takes_commits and not loan.start:
            replace_file(self._loan, json.dumps(Loan(start=head)).encode())

    def _copy_hooks(self, folder: Path) -> None:
        """So that the agent hears what they say of its commits, and not only the merge."""
        for hook in installed_hooks(folder):
            self._copy(hook, f"hooks/{hook.name}")

    def moved_refs(self) -> dict[str, str]:
        """Since it was lent. HEAD is always among them, if it names a commit."""
        given = _refs_in(os.fsdecode(self._given_refs.read_bytes()))
        return {name: commit for name, commit in self.refs().items() if given.get(name) != commit}

    def settle(self, checkpoint: str) -> None:
        """Its commits have been taken."""
        if self.loan.start:
            replace_file(self._loan, json.dumps(Loan(checkpoint=checkpoint)).encode())

    def take_over(self, other: PrivateDir) -> None:
        """With what setup has configured there."""
        self.delete()
        if other.folder.exists():
            other.folder.rename(self.folder)

    def delete(self) -> None:
        if self.folder.exists():
            self._loan.unlink(missing_ok=True)  # first, so that what is left is never taken for the agent's work
            remove_folder(self.folder)
