"""Landing results on their target branches: all of them, in order, or none."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from coding_jobs.errors import Refused
from coding_jobs.home import Home
from coding_jobs.landing.check_requests import CheckFailed, Failure
from coding_jobs.landing.checks import MessageRefused, Scratch
from coding_jobs.landing.commits import commit_as_user, note_what_hooks_changed
from coding_jobs.landing.guards import Unfit, doubts, require_fit_to_land
from coding_jobs.landing.history import Commit, without_checkpoints
from coding_jobs.landing.hooks import Place
from coding_jobs.landing.messages import message_of_leftovers, propose_message, subject_of, with_trailers
from coding_jobs.landing.moves import Moves
from coding_jobs.landing.preview import Preview, likely_cause, own_changes, what_would_land
from coding_jobs.landing.results import Result
from coding_jobs.landing.target import Target
from coding_jobs.models import Check, Merged, Root, now
from coding_jobs.workspace.combining import merge, name_files


class Blocked(Refused):
    """A conflict or a red check, which the job's agent may be able to clear."""

    def __init__(
        self,
        result: Result,
        problem: str,
        failure: Failure | None = None,
        unresolved: Sequence[str] = (),
        message: str | None = None,
    ) -> None:
        super().__init__(f"Nothing is merged: {problem}")
        self.result = result
        self.failure = failure
        self.is_by_hook = problem.startswith("the hook")
        self.message = message  # that a hook has refused
        self.unresolved = unresolved  # files that have a conflict in the worktree already


class MergeOptions(NamedTuple):
    into: str | None = None
    squash: bool = True
    verify: bool = True
    keep: bool = False
    accepted: Sequence[str] = ()
    commits: Sequence[str] = ()  # that were shown
    yes: bool = False
    hooks: bool = True
    message: str | None = None


class Landing:
    """The results are saved, and no other merge is at work in their repositories."""

    def __init__(self, home: Home, results: Sequence[Result], options: MergeOptions, edited: Mapping[str, str]) -> None:
        """`edited` are commit messages, by job."""
        self._edited = edited
        self._home = home
        self._results = results
        self._options = options
        self._targets: dict[tuple[str, str], Target] = {}
        self._scratches: dict[str, Scratch] = {}  # by job
        self._previews: dict[tuple[str, ...], Preview] = {}  # the pass with hooks mostly repeats the first
        self._moves: Moves | None = None
        self.merged: dict[str, Merged] = {}  # by job
        self.already_there: set[str] = set()  # the jobs that needed no commit
        self.notes: list[str] = []

    @property
    def has_landed(self) -> bool:
        return bool(self._moves and self._moves.is_done)

    def run(self, confirm: Callable[[str], None]) -> None:
        """`confirm` is given each doubt, and raises unless the user sets that aside."""
        to_check = self._options.verify and self._prepare_checks()
        # Conflicts and overwrites show at once, before any check takes its time.
        previews = self._combine(with_hooks=False, is_final=not to_check)
        for result, of_roots in zip(self._results, previews, strict=True):
            for preview in of_roots:
                self._require_fit(result, preview)
        self._require_movable()
        found = [
            doubt
            for result, of_roots in zip(self._results, previews, strict=True)
            if result.job.id not in self.already_there
            for doubt in doubts(result, of_roots)
        ]
        for doubt in found:
            confirm(doubt)
        self.notes = [
            note for of_roots in previews for each in of_roots if each.changes and (note := each.left_behind())
        ]
        if to_check:
            self._run_hooks_and_checks()
        if to_check or found:  # both take time
            self._require_movable()
        self._move()

    def _targets_of(self, result: Result) -> list[Target]:
        targets = []
        for root in result.roots:
            if (key := (root.git_dir, self._options.into or root.target or "")) not in self._targets:
                branch, commit = result.target(root, self._options.into)
                self._targets[key] = Target(root, result.repository(root), branch, commit, commit)
            targets.append(self._targets[key])
        return targets

    def _groups(self) -> list[list[Result]]:
        """Results that land in the same places and are set up alike share a scratch worktree."""
        groups: dict[tuple[object, ...], list[Result]] = {}
        for result in self._results:
            pairs = zip(result.roots, self._targets_of(result), strict=True)
            places = tuple(
                (root.name, root.git_dir, root.package, root.needs_outer_setups, target.branch)
                for root, target in pairs
            )
            groups.setdefault(places, []).append(result)
        return list(groups.values())

    def _prepare_checks(self) -> bool:
        """Whether there is any hook or check to run."""
        for group in self._groups():
            scratch = Scratch(self._home, [result.job for result in group], group[-1].roots)
            self._scratches |= {result.job.id: scratch for result in group}
        has_checks = any(result.job.checks for result in self._results)
        scratches = set(self._scratches.values()) if self._options.hooks else ()
        return has_checks or any(scratch.has_commit_hooks() for scratch in scratches)

    def _run_hooks_and_checks(self) -> None:
        with ExitStack() as scratches:
            for scratch in dict.fromkeys(self._scratches.values()):
                scratches.enter_context(closing(scratch))
            self._combine(with_hooks=self._options.hooks, is_final=True)
            for group in self._groups():
                self._verify(group)

    def _combine(self, with_hooks: bool, is_final: bool) -> list[list[Preview]]:
        """Makes the commits, and moves no branch. Returns what each root of each result changes."""
        for target in self._targets.values():
            target.after = target.before
        self.already_there, all_previews = set(), []
        for result in self._results:
            targets = self._targets_of(result)
            previews = [self._preview(result, root, target) for root, target in zip(result.roots, targets, strict=True)]
            for position, (preview, target) in enumerate(zip(previews, targets, strict=True)):
                if preview.changes:
                    # Of the message, the first pass needs only the trailers.
                    tree, message = preview.after, self._message(result, preview) if is_final else "Preview"
                    message = with_trailers(message, result.job, preview)
                    if with_hooks:
                        place = Place(position, target.branch, target.after)
                        tree, message = self._run_hooks(result, previews, place, message)
                    parents = [target.after, *([] if self._options.squash else [_tidied_history(preview, is_final)])]
                    target.after = commit_as_user(target.repository, tree, parents, message, may_sign=is_final)
            merged = Merged(into=targets[0].branch, commit=targets[0].after, at=now())
            if not any(preview.changes for preview in previews):  # as when a job that built on it was merged
                _require_landed(result, targets)
                self.already_there.add(result.job.id)
                merged = earlier if (earlier := result.job.merged) and earlier.into == merged.into else merged
            self.merged[result.job.id] = merged
            all_previews.append(previews)
        return all_previews

    def _message(self, result: Result, preview: Preview) -> str:
        given = self._edited.get(result.job.id) or self._options.message
        return given or propose_message(result, preview, is_for_a_merge_commit=not self._options.squash)

    def _preview(self, result: Result, root: Root, target: Target) -> Preview:
        job_id, tip, repository = result.job.id, root.commit or root.base, target.repository
        if known := self._previews.get((job_id, root.git_dir, target.after)):
            return known
        before, after, conflicts, foreign = what_would_land(repository, root, tip, target.after, target.before)
        if root.snapshots and not self._options.squash:
            raise Refused(f"The history of {job_id} holds your uncommitted changes (--dirty); merge it as a squash.")
        if foreign and not self._options.squash:
            extra = repository("log", "--no-show-signature", "--format=%h %s", *foreign, "--not", target.after, "--")
            raise Refused(
                f"The history of {job_id} holds commits that are neither its own nor on {target.branch} "
                f"({name_files(extra.splitlines())}); merge it as a squash, or merge those first."
            )
        if conflicts:
            others = "" if target.after == target.before else " and the jobs before it"
            where = f"{name_files(conflicts)}{likely_cause(root, foreign)}"
            raise Blocked(result, f"{job_id} conflicts with {target.branch}{others} in {where}")
        preview = self._previews[job_id, root.git_dir, before] = Preview(
            root, repository, tip, before, after, target.branch, foreign=foreign
        )
        return preview

    def _require_fit(self, result: Result, preview: Preview) -> None:
        try:
            require_fit_to_land(result, preview, self._options.accepted)
        except Unfit as error:
            if error.unresolved and result.job.session_id:
                problem = f"{error.problem}; --accept PATH takes a file as it is"
                raise Blocked(result, problem, unresolved=error.unresolved) from None
            raise

    def _run_hooks(self, result: Result, previews: list[Preview], place: Place, message: str) -> tuple[str, str]:
        commits = [each.repository.commit(each.after, [each.before], "Preview") for each in previews]
        try:
            changed, message = self._scratches[result.job.id].run_commit_hooks(commits, place, message)
        except MessageRefused as error:
            problem = f"the commit-msg hook refuses the message of {result.job.id}, {subject_of(error.message)}"
            raise Blocked(result, problem, error.failure, message=error.message) from None
        except CheckFailed as error:
            what = "setup" if error.failure.step is None else "hook"
            raise Blocked(result, f"the {what} {error} on {result.job.id}", error.failure) from None
        preview = previews[place.position]
        note_what_hooks_changed(result, preview.repository, preview.after, changed or preview.after)
        return changed or preview.after, message

    def _verify(self, group: list[Result]) -> None:
        """Each distinct check once, on everything together."""
        checks: dict[tuple[str, str], Check] = {
            (check.folder, check.command): check for result in group for check in result.job.checks
        }
        last = group[-1]
        if not checks:
            return
        try:
            self._scratches[last.job.id].verify([each.after for each in self._targets_of(last)], list(checks.values()))
        except CheckFailed as error:
            raise Blocked(last, f"{error} on the combined result", error.failure) from None

    def _require_movable(self) -> None:
        for target in self._targets.values():
            target.require_movable(self._home)

    def _move(self) -> None:
        updates = []
        for result in self._results:
            job = result.job
            for root in result.roots:
                root.conflicted = {}
            landed = {
                "merged": self.merged[job.id].model_dump(),
                "merge_failure": None,
                "in_review": job.has_loose_work,
            }
            updates.append(({"id": job.id, "worktree_id": job.worktree_id}, result.as_update(**landed)))
        moves = [target.as_move() for target in self._targets.values() if target.after != target.before]
        self._moves = Moves(moves=moves, updates=updates)
        self._moves.make(self._results[0].api, self._home)


def _tidied_history(preview: Preview, may_sign: bool) -> str:
    def remake(checkpoint: Commit, tree: str, parents: list[str]) -> str:
        message = message_of_leftovers(preview, checkpoint, tree, parents[0])
        return commit_as_user(preview.repository, tree, parents, message, may_sign)

    return without_checkpoints(preview.repository, preview.tip, preview.before, remake)


def nothing_to_land(result: Result, verb: str) -> Refused:
    job = result.job
    if job.has_loose_work:
        return Refused(
            f"{job.id} changed nothing that git takes, so there is nothing to {verb}; it left out "
            f"{name_files(job.left_out)}, so `git add -f` what you want in its worktree."
        )
    return Refused(f"{job.id} changed nothing, so there is nothing to {verb}; leave it out.")


def _require_landed(result: Result, targets: Sequence[Target]) -> None:
    """For a result that adds nothing. The history may say that it has landed while the files say otherwise."""
    owns = [own_changes(result.workspace, root, root.commit or root.base) for root in result.roots]
    if not result.job.merged and not any(own.changes for own in owns):
        raise nothing_to_land(result, "merge")
    for own, target in zip(owns, targets, strict=True):
        repository, tree = target.repository, target.repository("rev-parse", f"{target.before}^{{tree}}")
        if what_would_land(repository, own.root, own.tip, target.before).after != tree:
            continue  # it lands in this very merge, with a job before it
        without_history = repository.commit(tree, [own.root.base], "The target's files")
        again = merge(repository, without_history, own.tip, target.before)
        if not again.conflicts and again.tree != tree:  # a conflict shows that a hook or a person has built on it
            raise Refused(
                f"{result.job.id} has landed on {target.branch} before and was reverted since, so there is "
                "nothing new to merge; `git revert` the commit that undid it, or leave it out."
            )
