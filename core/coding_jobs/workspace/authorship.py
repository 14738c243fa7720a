"""Watching what setup and verify write, so that it can be told from what the agent did."""

from coding_jobs.workspace.worktree import Worktree


def _loose_files(worktree: Worktree) -> dict[str, int]:
    return {str(file.relative_to(worktree.path)): file.lstat().st_mtime_ns for file in worktree.loose_files()}


class LooseFileWatch:
    """Made before the command runs."""

    def __init__(self, worktree: Worktree) -> None:
        self._worktree = worktree
        self._before = _loose_files(worktree)

    def finish(self) -> list[str]:
        """Notes what the command wrote. Returns the uncommitted files that the agent made."""
        generated, after = self._worktree.generated(), _loose_files(self._worktree)
        generated.add_loose({path for path, written in after.items() if self._before.get(path) != written})
        return sorted(self._before.keys() - generated.loose - self._worktree.withheld())


class SetupWatch:
    def __init__(self, worktree: Worktree) -> None:
        self._worktree = worktree
        self._loose = LooseFileWatch(worktree)
        self._known = worktree.generated().untouched()
        self._edited = self._changed()

    def finish(self) -> None:
        self._loose.finish()
        self._worktree.generated().set_changes(self._known | (self._changed() - self._edited))

    def _changed(self) -> set[str]:
        with self._worktree.staged_aside() as (_, found):
            return {*found.to_store, *found.deleted}
