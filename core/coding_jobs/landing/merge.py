"""Landing results on their target branches: all of them, in order, or none."""

import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from coding_jobs.errors import Refused
from coding_jobs.git import GitError
from coding_jobs.home import Home
from coding_jobs.landing.checks import CheckFailed, Failure, Scratch
from coding_jobs.landing.results import Result
from coding_jobs.landing.target import Target
from coding_jobs.landing.unresolved import require_resolved
from coding_jobs.models import Check, Merged, Root, now
from coding_jobs.text import one_line, printable, shorten
from coding_jobs.workspace.combining import LANDED_TRAILER, Merge, foreign_starts, merge, name_files


class Blocked(Refused):
    """A conflict or a red check, which the job's agent may be able to clear."""

    def __init__(self, result: Result, problem: str, failure: Failure | None = None) -> None:
        super().__init__(f"Nothing is merged: {problem}")
        self.result = result
        self.failure = failure


class MergeOptions(NamedTuple):
    into: str | None
    squash: bool
    verify: bool
    accepted: Sequence[str]


def commit_message(result: Result, tip: str) -> str:
    job = result.job
    # Indented, so that neither a line of the agent's can pose as a trailer, nor git take one for a comment.
    answer = re.sub(r"(?m)^(?=#|[\w-]+:)", " ", shorten(printable(job.result or "").strip(), 2000))
    trailers = f"Coding-Jobs-Job: {job.id} ({job.agent})\n{LANDED_TRAILER}: {tip}"
    return "\n\n".join(filter(None, [one_line(result.title(), 72), answer, trailers])) + "\n"


class Landing:
    def __init__(self, home: Home, results: Sequence[Result], options: MergeOptions) -> None:
        self._home = home
        self._results = results
        self._options = options
        self._targets: dict[tuple[str, str], Target] = {}
        self._scratches: dict[str, Scratch] = {}  # by job
        self._trees: dict[tuple[str, ...], str] = {}  # the pass with hooks mostly repeats the first
        self._landed: dict[str, str] = {}
        self.already_there: set[str] = set()  # the jobs that needed no commit

    def run(self) -> None:
        for result in self._results:
            for root in result.roots:
                result.require_checkout(root)
            result.save()
            require_resolved(result, self._options.accepted)
            if not result.job.changes.files:
                raise Refused(f"{result.job.id} changed nothing, so there is nothing to merge; leave it out.")
        self._combine(with_hooks=False)  # conflicts and overwrites show at once, before any check takes its time
        self._require_movable()
        if self._options.verify:
            self._run_hooks_and_checks()
            self._require_movable()
        self._move()
        for result in self._results:
            merged = Merged(into=self._targets_of(result)[0].branch, commit=self._landed[result.job.id], at=now())
            for root in result.roots:
                root.conflicted = {}
            result.record(merged=merged.model_dump(), in_review=False)

    def _targets_of(self, result: Result) -> list[Target]:
        targets = []
        for root in result.roots:
            if (key := (root.git_dir, self._options.into or root.target or "")) not in self._targets:
                branch, commit = result.target(root, self._options.into)
                self._targets[key] = Target(root, result.repository(root), branch, commit, commit)
            targets.append(self._targets[key])
        return targets

    def _run_hooks_and_checks(self) -> None:
        """Results that land in the same places share a scratch worktree."""
        groups: dict[tuple[tuple[str | None, str, str], ...], list[Result]] = {}
        for result in self._results:
            pairs = zip(result.roots, self._targets_of(result), strict=True)
            places = tuple((root.name, root.git_dir, target.branch) for root, target in pairs)
            groups.setdefault(places, []).append(result)
        with ExitStack() as scratches:
            for group in groups.values():
                scratch = Scratch(self._home, [result.job for result in group], group[-1].roots)
                scratches.enter_context(closing(scratch))
                self._scratches |= {result.job.id: scratch for result in group}
            self._combine(with_hooks=True)
            for group in groups.values():
                self._verify(group)

    def _combine(self, with_hooks: bool) -> None:
        for target in self._targets.values():
            target.after = target.before
        is_final = with_hooks or not self._options.verify
        for result in self._results:
            pairs = list(zip(result.roots, self._targets_of(result), strict=True))
            starts = [target.after for _, target in pairs]
            trees = [self._merged_tree(result, root, target) for root, target in pairs]
            previews = [
                target.repository.commit(tree, [target.after], "Preview")
                for (_, target), tree in zip(pairs, trees, strict=True)
            ]
            for position, ((root, target), tree) in enumerate(zip(pairs, trees, strict=True)):
                if tree == target.repository.resolve(f"{target.after}^{{tree}}"):
                    continue
                tip = root.commit or root.base
                message = commit_message(result, tip)
                try:
                    if with_hooks:
                        changed, message = self._scratches[result.job.id].run_hooks(previews, position, target, message)
                        tree = changed or tree
                except CheckFailed as error:
                    raise Blocked(result, f"the hook {error} on {result.job.id}", error.failure) from None
                target.after = self._commit(target, tree, [] if self._options.squash else [tip], message, is_final)
            if starts == [target.after for _, target in pairs]:  # as when a job that built on it was merged
                for root, target in pairs:
                    _require_not_undone(result, root, target)
                self.already_there.add(result.job.id)
            self._landed[result.job.id] = pairs[0][1].after

    def _merged_tree(self, result: Result, root: Root, target: Target) -> str:
        job_id, tip, repository = result.job.id, root.commit or root.base, target.repository
        if known := self._trees.get((job_id, root.git_dir, target.after)):
            return known
        foreign = foreign_starts(repository, root, tip, target.after)
        if root.snapshots and not self._options.squash:
            raise Refused(f"The history of {job_id} holds your uncommitted changes (--dirty); merge it as a squash.")
        if foreign and not self._options.squash:
            extra = repository("log", "--no-show-signature", "--format=%h %s", *foreign, "--not", target.after, "--")
            raise Refused(
                f"The history of {job_id} holds commits that are neither its own nor on {target.branch} "
                f"({name_files(extra.splitlines())}); merge it as a squash, or merge those first."
            )
        tree, conflicts = merge(repository, target.after, tip, target.before, foreign)
        if conflicts:
            others = "" if target.after == target.before else " and the jobs before it"
            raise Blocked(result, f"{job_id} conflicts with {target.branch}{others} in {name_files(conflicts)}")
        self._trees[job_id, root.git_dir, target.after] = tree
        return tree

    def _commit(self, target: Target, tree: str, more_parents: list[str], message: str, is_final: bool) -> str:
        user = target.repository.as_user()
        sign = is_final and user.ask("config", "--type=bool", "commit.gpgSign") == "true"
        try:
            return user.commit(tree, [target.after, *more_parents], message, sign)
        except GitError as error:
            fix = "check your signing key" if "sign" in str(error) else "set user.name and user.email with `git config`"
            raise Refused(
                f"git cannot make the commit ({one_line(str(error).splitlines()[-1], 200)}); {fix}."
            ) from None

    def _verify(self, group: list[Result]) -> None:
        """Each distinct check once, on everything together."""
        checks: dict[tuple[str, str], Check] = {
            (check.folder, check.command): check for result in group for check in result.job.checks
        }
        last = group[-1]
        try:
            self._scratches[last.job.id].verify([each.after for each in self._targets_of(last)], list(checks.values()))
        except CheckFailed as error:
            raise Blocked(last, f"{error} on the combined result", error.failure) from None

    def _require_movable(self) -> None:
        for target in self._targets.values():
            target.require_movable(self._home)

    def _move(self) -> None:
        moved: list[str] = []
        for target in (target for target in self._targets.values() if target.after != target.before):
            if not target.move():
                state = f"Only {' and '.join(moved)} has moved" if moved else "Nothing is merged"
                raise Refused(
                    f"{state}: git would not move {target}; "
                    f"`git merge --ff-only {target.after[:10]}` on that branch shows why, and then merge again."
                )
            moved.append(str(target))


def _require_not_undone(result: Result, root: Root, target: Target) -> None:
    """For a result that adds nothing. The history may say that it has landed while the files say otherwise."""
    repository, tip, tree = target.repository, root.commit or root.base, f"{target.before}^{{tree}}"
    unchanged = Merge(repository("rev-parse", tree), [])
    if (
        merge(repository, target.before, tip, target.before, foreign_starts(repository, root, tip, target.before))
        != unchanged
    ):
        return  # it lands in this very merge, with a job before it
    without_history = repository.commit(tree, [root.base], "The target's files")
    if merge(repository, without_history, tip, target.before) != unchanged:
        raise Refused(
            f"{result.job.id} has landed on {target.branch} before and was reverted or changed since, so there is "
            "nothing new to merge; `git revert` the commit that undid it, or leave it out."
        )
