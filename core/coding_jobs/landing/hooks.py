"""Giving the user's git hooks what git gives them in an ordinary checkout."""

import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from coding_jobs.confinement.toolchains import needed_by_hooks
from coding_jobs.disk import remove_file_or_folder
from coding_jobs.git import Git
from coding_jobs.git.private_dir import GitFolder, Original, installed_hooks
from coding_jobs.models import Root
from coding_jobs.workspace.worktree import Worktree

MESSAGE_FILE = "COMMIT_EDITMSG"
COMMIT_HOOKS = {
    "pre-commit": "{}",
    "prepare-commit-msg": f"{{}} .git/{MESSAGE_FILE} message",
    "commit-msg": f"{{}} .git/{MESSAGE_FILE}",
}
PUSH_HOOK = {"pre-push": '{} "$REMOTE" "$REMOTE_URL" <<<"$PUSHED"'}


class Place(NamedTuple):
    """Where a hook finds itself."""

    position: int  # of the root
    branch: str
    head: str
    other_refs: Mapping[str, str] = {}


def hook_folder(repository: Git) -> str | None:
    """core.hooksPath as the user has it. The last value is our own, which turns hooks off."""
    values = (repository.ask("config", "--type=path", "--get-all", "core.hooksPath") or "").splitlines()
    return values[-2] if values[1:] else None


class Hooks:
    """Those of these kinds that the user has installed."""

    def __init__(self, root: Root, kinds: Mapping[str, str]) -> None:
        self._repository = Git(Path("/"), git_dir=Path(root.git_dir))
        named = hook_folder(self._repository)
        self._theirs = Path(root.repo, named) if named else Path(root.git_dir, "hooks")
        self._folder = named or ".git/hooks"
        self.commands = {
            name: form.format(shlex.quote(os.path.join(self._folder, name)))
            for name, form in kinds.items()
            if os.access(self._theirs / name, os.X_OK)
        }

    def readable(self) -> list[str]:
        is_copied = not os.path.isabs(self._folder)
        needed = [*needed_by_hooks(installed_hooks(self._theirs), os.environ), self._theirs]
        return [str(path) for path in needed if not (is_copied and path.resolve().is_relative_to(self._theirs))]

    def commit_variables(self) -> dict[str, str]:
        variables = {"GIT_INDEX_FILE": ".git/index", "GIT_EDITOR": ":", "GIT_PREFIX": ""}
        if identity := self._repository.as_user().try_to("var", "GIT_AUTHOR_IDENT"):
            name, _, rest = identity.partition(" <")
            email, _, date = rest.partition("> ")
            variables |= {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": f"@{date}"}
        return variables

    @contextmanager
    def ordinary_checkout(self, worktree: Worktree, place: Place) -> Iterator[GitFolder]:
        """Meanwhile `.git` is a folder of the hooks' own, in which the worktree's files are staged on `place`."""
        original = Original.read(worktree.git, worktree.git_dir, worktree.admin_dir)
        original.refs.update({**place.other_refs, "HEAD": place.head})
        folder = GitFolder(dot_git := worktree.path / ".git")
        pointer = dot_git.read_bytes()
        try:
            folder.furnish(original, place.branch, [*worktree.withheld(), *worktree.generated().changes])
            self._copy_into(worktree.path)
            yield folder
        finally:
            if worktree.exists and os.path.lexists(dot_git):
                remove_file_or_folder(dot_git)
                dot_git.write_bytes(pointer)

    def _copy_into(self, top: Path) -> None:
        """A folder that is ignored, as husky's is, exists only in the user's checkout."""
        here = top / self._folder
        if os.path.lexists(here) or not here.resolve().is_relative_to(top):
            return
        shutil.copytree(self._theirs, here, symlinks=True, ignore=shutil.ignore_patterns("*.sample"))
        for hook in installed_hooks(self._theirs):
            if not (copy := here / hook.name).exists():  # a relative link to a file that the commit lacks
                copy.unlink()
                shutil.copy2(hook, copy)
