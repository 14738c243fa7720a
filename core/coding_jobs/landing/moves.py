"""Moving target branches, with their checkouts and the jobs' records: all of them or none, whatever interrupts it."""

import os
import signal
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from coding_jobs.api import Api, Json
from coding_jobs.errors import CodingJobsError, NotFound, Refused, sentence_for
from coding_jobs.git import Git
from coding_jobs.git.intents import Intent
from coding_jobs.git.partial_update import undo_update
from coding_jobs.git.stale_locks import remove_stale_locks
from coding_jobs.home import Home
from coding_jobs.models import now
from coding_jobs.text import one_line
from coding_jobs.workspace.lease import lease

_CAREFULLY = ("--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-squash", "--no-verify-signatures")


class Move(BaseModel):
    git_dir: str
    repo: str
    checkout: str | None  # where the branch is checked out
    branch: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.branch} in {self.repo}"

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @property
    def _files(self) -> Path | None:
        return Path(self.checkout) if self.checkout and os.path.isdir(self.checkout) else None

    def _git(self) -> Git:
        """One that goes on if we are killed, since a checkout that is updated in full needs no mending."""
        git = (Git(self._files) if self._files else Git(Path("/"), git_dir=Path(self.git_dir))).as_user()
        git.has_own_session = True
        return git

    def make(self) -> None:
        if self._files:
            self._git()("merge", "--quiet", *_CAREFULLY, self.after)
        else:
            self._git()("update-ref", "-m", "merge", self._ref, self.after, self.before)

    def is_made(self) -> bool:
        git = self._git()
        return bool((tip := git.resolve(self._ref)) and git.has_commit(self.after) and git.is_ancestor(self.after, tip))

    def remove_stale_locks(self, since: Path) -> None:
        git = self._git()
        own, shared = Path(git("rev-parse", "--absolute-git-dir")), Path(self.git_dir)
        locks = [own / name for name in ("index.lock", "HEAD.lock", "ORIG_HEAD.lock")] if self._files else []
        locks += [shared / f"{self._ref}.lock", shared / "reftable/tables.list.lock"]
        remove_stale_locks(locks, since, self.checkout or self.repo)

    def undo(self) -> None:
        """What the user has committed or edited since stays."""
        git = self._git()
        if git.resolve(self._ref) == self.after:
            git("update-ref", "-m", "undo an unfinished merge", self._ref, self.before, self.after)
        if self._files and git.has_commit(self.after) and (head := git.resolve("HEAD")):
            undo_update(git, self.before, self.after, {change.path for change in git.changes(self.before, head)})


class Moves(BaseModel):
    moves: list[Move]
    updates: list[tuple[Json, Json]]  # each job's ids, and what goes on its record once all have moved
    is_done: bool = False

    def make(self, api: Api, home: Home) -> None:
        intent, failure = Intent(home, self.updates[0][0]["worktree_id"], "merge"), None
        with intent.recorded(self.model_dump(mode="json")):
            try:
                for move in self.moves:
                    move.make()
                self.is_done = True
            except BaseException as error:
                failure = error
                with _uninterrupted():
                    self._settle_or_say_how(intent, error)
            if self.is_done:
                self._record(api)
        if isinstance(failure, CodingJobsError | OSError) and not self.is_done:
            raise Refused(f"Nothing is merged, since {move} could not move: {one_line(sentence_for(failure), 600)}")
        if failure and not isinstance(failure, CodingJobsError | OSError):
            raise failure

    def _settle_or_say_how(self, intent: Intent, cause: BaseException) -> None:
        try:
            self._settle(intent)
        except (CodingJobsError, OSError) as error:
            raise Refused(
                f"The merge stopped halfway ({one_line(str(cause) or 'it was interrupted', 300)}) and cannot be undone "
                f"yet ({one_line(sentence_for(error), 300)}); the next coding-jobs command will undo it."
            ) from None

    def _settle(self, intent: Intent) -> None:
        """After an interruption, all have moved or all go back."""
        for move in self.moves:
            move.remove_stale_locks(intent.path)
        self.is_done = all(move.is_made() for move in self.moves)
        for move in [] if self.is_done else reversed(self.moves):
            move.undo()

    def _record(self, api: Api) -> None:
        interrupted = {"merge_failure": {"error": "It was interrupted, and is undone.", "at": now()}}
        for job, update in self.updates:
            with suppress(Refused, NotFound):  # another job has followed it since
                api.update_worktree(job, **update if self.is_done else interrupted)

    def recover(self, api: Api, intent: Intent) -> None:
        self._settle(intent)
        self._record(api)
        jobs, targets = (
            ", ".join(job["id"] for job, _ in self.updates),
            " and ".join(dict.fromkeys(move.repo for move in self.moves)),
        )
        outcome = (
            "had landed, and is now on record"
            if self.is_done
            else f"is undone in {targets}, apart from what you have committed since"
        )
        api.report(f"note: The merge of {jobs} that was interrupted {outcome}.")


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C is held back until the files are in order."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _is_abandoned(home: Home, intent: Intent) -> bool:
    """Its command is dead, though its git may be at work for a moment yet."""
    with suppress(Refused), lease(home, intent.subject, shared=True):
        return True
    return False


def recover_merges(api: Api, home: Home, needed: Collection[str] = ()) -> None:
    """Those that were killed. The caller is about to merge in the git directories `needed`, which must be in order."""
    git_dirs: set[str] = set()  # of the one at hand

    def recover(details: Json | None) -> None:
        if details:
            moves = Moves.model_validate(details)
            git_dirs.update(move.git_dir for move in moves.moves)
            moves.recover(api, intent)

    for intent in Intent.all(home, "merge"):
        git_dirs.clear()
        try:
            intent.recover(recover, wait=bool(needed) or _is_abandoned(home, intent))
        except (CodingJobsError, OSError) as error:
            problem = f"A merge was interrupted, and cannot be undone yet: {sentence_for(error)}"
            if git_dirs.intersection(needed):
                raise Refused(problem) from None
            if all(map(os.path.isdir, git_dirs)):  # else it waits for that disk to come back
                api.report(f"warning: {problem}")
