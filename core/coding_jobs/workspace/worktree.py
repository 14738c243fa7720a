"""One checkout of one repository."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from coding_jobs.confinement.filters import with_filters_confined
from coding_jobs.disk import remove_folder, replace_file
from coding_jobs.errors import Refused
from coding_jobs.git import GITLINK, NO_FILE, Git, GitError
from coding_jobs.git.encrypted import Encryption, link_keys
from coding_jobs.git.intents import Intent
from coding_jobs.git.left_out import LeftOut, ignored_among
from coding_jobs.git.links import Links
from coding_jobs.git.partial_update import remove_what_git_wrote, undo_update, write_missing
from coding_jobs.git.private_dir import PrivateDir
from coding_jobs.git.registration import Head, Registration
from coding_jobs.home import Home
from coding_jobs.workspace.dependencies import Dependencies
from coding_jobs.workspace.generated import Generated
from coding_jobs.workspace.staging import Survey, stage
from coding_jobs.workspace.unfinished import how_to_end, unfinished_in

_MOST_NAMED_FILES = 30
_PARALLEL_CHECKOUT = ("-c", "checkout.workers=0", "-c", "checkout.thresholdForParallelism=2000")


class Checkpoint(NamedTuple):
    commit: str
    left_out: list[LeftOut]


class Worktree:
    def __init__(
        self,
        home: Home,
        git_dir: Path,
        admin_dir: Path,
        path: Path,
        environment: Mapping[str, str],
        confine: bool,
        links: Links | None,
    ) -> None:
        self.path = path
        self.admin_dir = admin_dir
        self._environment = environment
        self._home = home
        self.git_dir = git_dir
        self._confine = confine
        self._links = links
        self._index = admin_dir / "index"
        self._withheld_list = admin_dir / "coding-jobs-withheld"
        self._generated_list = admin_dir / "coding-jobs-generated"
        self.set_up_mark = admin_dir / "coding-jobs-set-up"
        self.tried_mark = admin_dir / "coding-jobs-tried"  # `exec` has left files outside git
        self.private = PrivateDir(home, admin_dir)
        self.changing_files = Intent(home, admin_dir.name, "files")

    @cached_property
    def repository(self) -> Git:
        return Git(Path("/"), git_dir=self.git_dir, environment=self._environment)

    @cached_property
    def git(self) -> Git:
        return Git(self.path, git_dir=self.admin_dir, work_tree=self.path, environment=self._environment)

    @cached_property
    def registration(self) -> Registration:
        return Registration(self._home, self.repository, self.git_dir, self.admin_dir)

    @property
    def exists(self) -> bool:
        """An agent may have put a link in its place, which we must not follow."""
        return self.path.is_dir() and self.path.resolve() == self.path

    @property
    def is_checked_out(self) -> bool:
        """Git writes the index last, and forgets it along with a checkout whose folder it has found missing."""
        return self.exists and self._index.exists()

    @property
    def may_have_submodules(self) -> bool:
        return (self.path / ".gitmodules").exists()

    def is_on(self, branch: str) -> bool:
        return self.git.ask("symbolic-ref", "-q", "HEAD") == f"refs/heads/{branch}"

    def names_its_admin_dir(self) -> bool:
        """As the `.git` file of a checkout of ours does."""
        dot_git = self.path / ".git"
        return dot_git.is_file() and dot_git.read_bytes().rstrip().endswith(os.fsencode(self.admin_dir.name))

    def create(self, head: Head, is_trusted: bool) -> None:
        """The files are written elsewhere and put in place in one step, so a folder that exists is whole.

        `is_trusted`: no agent wrote them, so the user's filters may run on them as in any checkout.
        """
        with self.registration.drafted(head) as draft:
            link_keys(self.git_dir, self.admin_dir)
            git = Git(draft, git_dir=self.admin_dir, work_tree=draft, environment=self._environment)
            with with_filters_confined(git, self.git_dir, None, self._home, self._confine and not is_trusted) as git:
                git(*_PARALLEL_CHECKOUT, "read-tree", "--reset", "-u", "HEAD")
            self.bring_notes_back()
            self.registration.point_at(self.path)
            self.path.parent.mkdir(exist_ok=True)
            draft.rename(self.path)  # which takes the place of nothing but an empty folder

    def take_over(self, spares_admin_dir: Path, head: Head) -> None:
        """The files are there already, as a spare's that has been brought to that commit."""
        self.registration.attach(self.path, head)
        for file in spares_admin_dir.iterdir():
            if file.name.startswith(("index", "sharedindex.", "coding-jobs-")):
                file.rename(self.admin_dir / file.name)
        self.private.take_over(PrivateDir(self._home, spares_admin_dir))
        Registration(self._home, self.repository, self.git_dir, spares_admin_dir).remove()
        self.keep_notes()

    def reconnect(self, head: Head, last: str | None) -> list[str]:
        """For a folder that git no longer knows, and that was last seen at the commit `last`, if that is still there.

        Returns the files that it lacked or had in an outdated form, and has again.
        """
        was_known = (self.admin_dir / "HEAD").exists()
        if not was_known:
            self.registration.attach(self.path, head)
            self.bring_notes_back()
        with self._aside() as (git, index):
            if last and last != head.commit:
                self._remove_outdated(git, index, last)
            git("read-tree", "HEAD")
            with self._filtered(git, index, writes=True) as files:
                if last and was_known:  # its checkout never ended, so some files may be cut short
                    remove_what_git_wrote(files, git.changes("HEAD", git("hash-object", "-t", "tree", os.devnull)))
                written = write_missing(files) if last else []
        self.git("read-tree", "HEAD")  # last, since the index says that it is whole
        return written

    def _remove_outdated(self, git: Git, index: Path, last: str) -> None:
        """The branch was free meanwhile. Files that have not followed it would undo what was committed to it."""
        git("read-tree", last)
        with self._filtered(git, index) as files:
            files.ask("update-index", "-q", "--ignore-submodules", "--refresh")
            edited = set(files.paths("diff-files", "-z", "--name-only", "--ignore-submodules"))
        for change in git.changes(last, "HEAD"):
            if change.old_mode not in (NO_FILE, GITLINK) and change.path not in edited:
                (self.path / change.path).unlink()

    def _notes(self) -> list[tuple[Path, Path]]:
        """Each with the place of its copy, which outlasts git's folder for this checkout."""
        notes = {"withheld": self._withheld_list, "generated": self._generated_list}
        return [(note, self._home.kept / f"{self.admin_dir.name}.{kind}") for kind, note in notes.items()]

    def keep_notes(self) -> None:
        for note, copy in self._notes():
            if note.exists() and not (copy.exists() and copy.read_bytes() == note.read_bytes()):
                self._home.kept.mkdir(mode=0o700, exist_ok=True)
                replace_file(copy, note.read_bytes())

    def bring_notes_back(self) -> None:
        for note, copy in self._notes():
            if copy.exists():
                replace_file(note, copy.read_bytes())

    def withhold(self, paths: list[str]) -> None:
        """Keep these files out of every commit, whatever becomes of .gitignore."""
        replace_file(self._withheld_list, os.fsencode("\0".join(paths)))

    def withheld(self) -> set[str]:
        listed = self._withheld_list.read_bytes() if self._withheld_list.exists() else b""
        return set(filter(None, os.fsdecode(listed).split("\0")))

    def generated(self) -> Generated:
        return Generated(self.path, self._generated_list)

    def loose_files(self, with_empty_folders: bool = False) -> list[Path]:
        """Those that git does not track, apart from dependencies and caches, which `setup` can make again."""
        dependencies, untracked = Dependencies(self.path), self.git.paths("ls-files", "-z", "--others", "--directory")
        return [file for path in untracked for file in dependencies.other_files(self.path / path, with_empty_folders)]

    def submodule_folders(self) -> list[Path]:
        return [self.path / folder for folder in self.git.gitlinks()]

    def require_settled(self, branch: str | None) -> None:
        """What a person left half done here is not the job's result."""
        if operation := unfinished_in(self.admin_dir):
            raise Refused(f"A git {operation} is unfinished in {self.path}; {how_to_end(operation)} there.")
        if self.git("ls-files", "--unmerged"):
            raise Refused(f"{self.path} has unresolved conflicts; resolve them and `git add` the files there.")
        if branch and not self.is_on(branch):
            raise Refused(f"{self.path} is no longer on the job's branch; run `git switch {branch}` there.")

    def checkpoint(self, ref: str, message: str, last_known: list[str], is_repeatable: bool = False) -> Checkpoint:
        """Commit the files as they are, and point `ref` at that. No process may be at work in them.

        If HEAD and `ref` are both gone, it goes on from the first of `last_known` that is left.
        """
        found = self._stage(self.git, self._index, with_ignored=True)
        self.generated().drop_changes(found.changed)  # the agent's from now on
        self.keep_notes()
        is_branch = ref.startswith("refs/heads/")
        has_switched = is_branch and found.branch != ref.removeprefix("refs/heads/")
        tip = self.git.resolve(ref) if has_switched else found.head
        parents = [found.head] if found.head else []
        if tip and tip != found.head and not (found.head and self.git.is_ancestor(tip, found.head)):
            parents.append(tip)  # keep both lines, and move only the job's own branch
        commit = self._commit(self.git, found, parents or self._still_there(last_known), message, is_repeatable)
        if commit != tip:
            self.git("update-ref", "-m", "checkpoint", ref, commit, *([tip or ""] if is_branch else []))
            if not is_branch:
                self.git("update-ref", "--no-deref", "HEAD", commit)
        if has_switched:
            self.git("symbolic-ref", "HEAD", ref)
        self.private.settle(commit)
        return Checkpoint(commit, self._left_out(found))

    def write_from_index(self, paths: list[str]) -> None:
        with self._filtered(self.git, self._index, writes=True) as git:
            git("checkout-index", "-z", "--stdin", feed="\0".join(paths) + "\0")

    def move_head(self, commit: str, branch: str | None) -> None:
        """The files stay as they are, and no branch moves but that one."""
        with self._filtered(self.git, self._index) as git:
            git("read-tree", "--reset", commit)
        how = [] if branch and self.is_on(branch) else ["--no-deref"]
        self.git("update-ref", "-m", "the agent's commits", *how, "HEAD", commit)

    def latest(
        self, message: str, last_known: list[str], submodules: Mapping[str, str], with_ignored: bool
    ) -> Checkpoint:
        """What a repeatable checkpoint would give, once the submodules at those paths are at those commits."""
        with self.staged_aside(with_ignored) as (git, found):
            for path in submodules.keys() & git.gitlinks() if submodules else []:
                git("update-index", "--cacheinfo", f"{GITLINK},{submodules[path]},{path}")
                found.staged.append(path)
            parents = [found.head] if found.head else self._still_there(last_known)
            return Checkpoint(self._commit(git, found, parents, message, is_repeatable=True), self._left_out(found))

    def _still_there(self, commits: list[str]) -> list[str]:
        return next(([commit] for commit in commits if self.repository.has_commit(commit)), [])

    def _commit(self, git: Git, found: Survey, parents: list[str], message: str, is_repeatable: bool) -> str:
        if found.head and parents == [found.head] and not found.changed:
            return found.head
        commit = git.repeatable_commit if is_repeatable and parents else git.commit
        return commit(git("write-tree"), parents, message)

    def _left_out(self, found: Survey) -> list[LeftOut]:
        generated = self.generated()
        not_the_agents = {*generated.loose, *generated.changes, *self.withheld()}
        from_setup = [LeftOut(path, "changed by setup") for path in generated.changes]
        return [*found.left_out, *ignored_among(self.path, found.ignored, not_the_agents), *from_setup]

    def peek(self) -> tuple[str, Survey]:
        """The files as a tree."""
        with self.staged_aside() as (git, found):
            return git("write-tree"), found

    @contextmanager
    def staged_aside(self, with_ignored: bool = False) -> Iterator[tuple[Git, Survey]]:
        """A git with the files staged in a copy of the index, so that the checkout is left as it is."""
        with self._aside() as (git, index):
            yield git, self._stage(git, index, with_ignored)

    @contextmanager
    def _aside(self) -> Iterator[tuple[Git, Path]]:
        with tempfile.TemporaryDirectory(dir=self._home.scratch) as folder:
            index = Path(folder, "index")
            if self._index.exists():
                shutil.copy2(self._index, index)
            yield self.git.with_index(index), index

    def tree_with(self, paths: list[str]) -> str:
        """HEAD's tree, with these files as they are now."""
        with self._filtered(self.git, self._index) as git:
            git("update-index", "--add", "--remove", "-z", "--stdin", feed="\0".join(paths) + "\0")
        return self.git("write-tree")

    def remove_placeholders(self, found: Survey) -> None:
        for placeholder in found.placeholders:
            (self.path / placeholder).unlink()

    def set_files(self, commit: str, move_head: bool = True) -> None:
        """Make the files that git knows those of `commit`. What setup changed stays, unless `commit` changes it too."""
        self._stage(self.git, self._index)
        current = self.git("write-tree")
        with self.changing_files.recorded({"before": current, "after": commit, "moves_head": move_head}):
            with self._filtered(self.git, self._index, writes=True) as git:
                git("read-tree", "--reset", "-u", current, commit)
            if move_head:
                self.git("update-ref", "HEAD", commit)

    def undo_set_files(self, step: dict[str, Any] | None) -> None:
        """For one that was interrupted, unless it got as far as moving HEAD."""
        if step and self.is_checked_out and not (step["moves_head"] and self.git.resolve("HEAD") == step["after"]):
            with self._filtered(self.git, self._index, writes=True) as git:
                undo_update(git, step["before"], step["after"])

    def differences(self, is_trusted: bool) -> list[str]:
        """From HEAD, ignored files included, each as git's two letters, a space and the path."""
        asked = ("--porcelain", "-z", "-unormal", "--ignored=matching", "--no-renames", "--ignore-submodules=all")
        with self._filtered(self.git, self._index, is_trusted=is_trusted) as git:
            return git.paths("status", *asked)

    def switch_files(self, commit: str, is_trusted: bool, modified: list[str]) -> None:
        """Write only those that differ between HEAD and `commit`. `modified` names them, if none comes or goes."""
        with self._filtered(self.git, self._index, writes=True, is_trusted=is_trusted) as git:
            if 0 < len(modified) <= _MOST_NAMED_FILES:
                try:  # by name it takes a third of the time in a large repository
                    git("--literal-pathspecs", "checkout", "--quiet", commit, "--", *modified)
                    return
                except GitError as error:
                    if "did not match" not in str(error):  # as what is sparse does not; then nothing was written
                        raise
            git(*_PARALLEL_CHECKOUT, "read-tree", "--reset", "-u", "HEAD", commit)

    def undo_setup(self) -> None:
        """Leave HEAD's files and nothing else. Submodules are left empty."""
        for folder in self.submodule_folders() if self.may_have_submodules else []:
            if folder.resolve() == folder:
                remove_folder(folder)
        self.git("clean", "-ffdxq")
        with self._filtered(self.git, self._index, writes=True) as git:
            git("read-tree", "--reset", "-u", "HEAD")
        for note in (self._withheld_list, self._generated_list, self.set_up_mark):
            note.unlink(missing_ok=True)
        self.private.delete()

    def discard_changes(self, keep_at: str) -> list[str]:
        """Go back to HEAD, with what is undone kept at the ref `keep_at`. Returns the files concerned."""
        generated = self.generated()
        generated.set_changes(generated.changes)  # a check may have made them anew
        if changed := self._stage(self.git, self._index).changed:
            parents = ["HEAD", *filter(None, [self.git.resolve(keep_at)])]  # so that what was kept before stays
            self.git("update-ref", keep_at, self.git.commit(self.git("write-tree"), parents, "What a check changed"))
            self.set_files("HEAD", move_head=False)
        return changed

    def harmful_links(self, links: Mapping[str, bool]) -> dict[str, str]:
        return self._links.harmful(self.repository, self.path, links) if self._links else {}

    def _stage(self, git: Git, index: Path, with_ignored: bool = False) -> Survey:
        with self._filtered(git, index) as reader:
            from_setup, plain = self.generated().untouched(), Encryption(git, self.git_dir).plain_files
            return stage(reader, self.withheld(), from_setup, self.harmful_links, with_ignored, plain)

    def _filtered(
        self, git: Git, index: Path, writes: bool = False, is_trusted: bool = False
    ) -> AbstractContextManager[Git]:
        link_keys(self.git_dir, self.admin_dir)
        return with_filters_confined(git, self.git_dir, index, self._home, self._confine and not is_trusted, writes)
