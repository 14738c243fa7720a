"""Watching what setup and verify write, so that it is never taken for the agent's work, not even after a kill."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from coding_jobs.workspace.workspace import Workspace
from coding_jobs.workspace.worktree import Worktree


class Outcome(NamedTuple):
    """Paths from the top of the workspace."""

    undone: list[str]  # what verify changed
    uncommitted: list[str]  # what the agent made, and git leaves out


def _loose_files(worktree: Worktree) -> dict[str, int]:
    return {str(file.relative_to(worktree.path)): file.lstat().st_mtime_ns for file in worktree.loose_files()}


def _changed(worktree: Worktree) -> list[str]:
    with worktree.staged_aside() as (_, found):
        return found.changed


class Watch:
    """Made before the commands run. What setup changes stays, and is noted. What verify changes is undone."""

    def __init__(
        self, workspace: Workspace, step: Literal["setup", "verify"], before: dict[str, Any] | None = None
    ) -> None:
        """`before` is from the intent of one that was interrupted."""
        self._workspace = workspace
        self._step = step
        self._worktrees = [] if workspace.is_users_own else workspace.populated()
        self._before = before or {
            "job": workspace.job.id,
            "checkouts": {each.admin_dir.name: self._state_of(each) for each in self._worktrees},
        }

    def _state_of(self, worktree: Worktree) -> dict[str, Any]:
        state: dict[str, Any] = {"loose": _loose_files(worktree)}
        if self._step == "setup":
            state |= {"generated": sorted(worktree.generated().untouched()), "edited": _changed(worktree)}
        return state

    @contextmanager
    def recorded(self) -> Iterator[None]:
        """Around the commands and `finish`."""
        if self._workspace.is_users_own:
            yield
            return
        with self._workspace.intent(self._step).recorded(self._before):
            yield

    @property
    def undone_ref(self) -> str:
        return f"refs/coding-jobs/undone/{self._before['job']}"

    def finish_late(self) -> list[str]:
        """After an interruption, a person may have edited too. Returns what stays uncommitted, but has a ref."""
        if self._step == "verify":
            return self.finish().undone
        paths = []
        for worktree in self._worktrees:
            edited = self._before["checkouts"].get(worktree.admin_dir.name, {}).get("edited", [])
            tree, found = worktree.peek()
            if new := sorted({*found.changed} - {*edited}):
                worktree.git("update-ref", self.undone_ref, worktree.git.commit(tree, ["HEAD"], "What setup changed"))
                paths += [self._workspace.from_top(worktree, path) for path in new]
        self.finish()
        return paths

    def finish(self, is_by_hand: bool = False) -> Outcome:
        """`is_by_hand`: the commands were a person's, so no later check may count on what they have left."""
        outcome = Outcome([], [])
        for worktree in self._worktrees:
            if not (before := self._before["checkouts"].get(worktree.admin_dir.name)):
                continue
            if self._step == "verify":
                undone = worktree.discard_changes(self.undone_ref)
                outcome.undone.extend(self._workspace.from_top(worktree, path) for path in undone)
            else:
                noted = worktree.generated().untouched()  # by a `finish` that was interrupted
                written = {*before["generated"], *noted, *_changed(worktree)}
                worktree.generated().set_changes(written - {*before["edited"]})
            generated, loose = worktree.generated(), _loose_files(worktree)
            written_anew = {path for path, written in loose.items() if before["loose"].get(path) != written}
            if is_by_hand and (written_anew := written_anew - before["loose"].keys()):
                worktree.tried_mark.touch()
            generated.add_loose(written_anew)
            if self._workspace.intent(self._step).is_of_a_task:
                worktree.keep_notes()
            uncommitted = sorted(before["loose"].keys() - generated.loose - worktree.withheld())
            outcome.uncommitted.extend(self._workspace.from_top(worktree, path) for path in uncommitted)
        return outcome
