"""The bare repositories through which code travels: one for each user and repository."""

import json
from contextlib import suppress
from pathlib import Path

from coding_jobs.exchange.places import create_bare
from coding_jobs.git import Git, GitError
from coding_jobs.home import Home

MOST_SENT_REFS = 50
_NEWEST_THAT_STAY = 5  # at which git's check of a push stops, short of the whole history
_SETTINGS = {
    "http.receivepack": "true",
    "receive.denyDeletes": "true",
    "receive.shallowUpdate": "true",
    "uploadpack.allowAnySHA1InWant": "true",
    "transfer.hideRefs": "refs/kept",
    "gc.autoDetach": "false",
}


class Repository:
    def __init__(self, home: Home, owner: str, source_id: str) -> None:
        self.path = home.exchange / "repositories" / owner / source_id
        self._names_file = self.path / "coding-jobs-names"

    @property
    def _git(self) -> Git:
        return Git(Path("/"), git_dir=self.path)

    @property
    def has_lfs_objects(self) -> bool:
        return (self.path / "lfs").exists()

    def create(self, names: list[str]) -> None:
        create_bare(self.path, self.path.name.endswith("-sha256"), _SETTINGS)
        if self.names() is None:
            draft = self._names_file.with_suffix(f".{id(self)}")
            draft.write_text(json.dumps(names))
            draft.replace(self._names_file)

    def names(self) -> list[str] | None:
        """Those that it was created under. None if there is no such repository."""
        return json.loads(self._names_file.read_bytes()) if self._names_file.exists() else None

    def has(self, commit: str) -> bool:
        return self.path.exists() and self._git.has_whole_commit(commit)

    def fold_refs(self) -> bool:
        """A push reads every ref. So one hidden commit takes the place of the older ones, and keeps them as parents.

        Returns whether there is such a commit.
        """
        git = self._git

        def listed(folder: str) -> list[list[str]]:
            listing = git("for-each-ref", "--sort=-creatordate", "--format=%(refname) %(objectname)", folder)
            return list(map(str.split, listing.splitlines()))

        if len(sent := listed("refs/sent")) > MOST_SENT_REFS:
            refs = dict(listed("refs/kept") + sent[_NEWEST_THAT_STAY:])
            with suppress(GitError):  # a rival is doing the same
                keeper = git.commit(git("mktree"), refs.values(), "Keep what was sent\n")
                git("update-ref", f"refs/kept/{keeper}", keeper)  # first, and by itself, in case we are killed
                git("update-ref", "--stdin", feed="".join(f"delete {ref} {commit}\n" for ref, commit in refs.items()))
        return bool(listed("refs/kept"))

    def file(self, commit: str, path: str) -> str | None:
        return self._git.try_to("cat-file", "blob", f"{commit}:{path}")

    def tip(self, branch: str) -> str | None:
        return self._git.resolve(f"refs/heads/{branch}") if self.path.exists() else None

    def set_tip(self, branch: str, commit: str) -> None:
        # It fails only where a name is both branch and folder.
        self._git.try_to("update-ref", f"refs/heads/{branch}", commit)
