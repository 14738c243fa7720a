"""Landing results on their target branches: all of them, in order, or none."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from coding_jobs.checkout import checked_out_at
from coding_jobs.errors import Refused
from coding_jobs.git import Git, GitError
from coding_jobs.home import Home
from coding_jobs.landing.checks import CheckFailed, Failure, Scratch
from coding_jobs.landing.results import Result
from coding_jobs.models import Check, Merged, Root, now
from coding_jobs.text import one_line, printable, shorten
from coding_jobs.workspace.combining import LANDED_TRAILER, merge, name_files

_OUR_MARKER = r"^<<<<<<< [0-9a-f]{40,64}$"


class Blocked(Refused):
    """A conflict or a red check, which the job's agent may be able to clear."""

    def __init__(self, result: Result, problem: str, failure: Failure | None = None) -> None:
        super().__init__(
            f"Nothing is merged: {problem}; `coding-jobs merge {result.job.id} --resolve` hands it to the agent."
        )
        self.result = result
        self.failure = failure


@dataclass
class _Target:
    root: Root  # of the last result that lands here
    repository: Git
    branch: str
    before: str
    after: str


def commit_message(result: Result, tip: str) -> str:
    job = result.job
    # Indented, so that neither a line of the agent's can pose as a trailer, nor git take one for a comment.
    answer = re.sub(r"(?m)^(?=#|[\w-]+:)", " ", shorten(printable(job.result or "").strip(), 2000))
    trailers = f"Coding-Jobs-Job: {job.id} ({job.agent})\n{LANDED_TRAILER}: {tip}"
    return "\n\n".join(filter(None, [one_line(result.title(), 72), answer, trailers])) + "\n"


class Landing:
    def __init__(self, home: Home, results: Sequence[Result], into: str | None, squash: bool, verify: bool) -> None:
        self._home = home
        self._results = results
        self._into = into
        self._squash = squash
        self._verify = verify
        self._targets: dict[tuple[str, str], _Target] = {}
        self._landed: dict[str, str] = {}

    def run(self) -> None:
        for result in self._results:
            result.save()
            if not result.job.changes.files:
                raise Refused(f"{result.job.id} changed nothing, so there is nothing to merge; leave it out.")
        self._combine(with_hooks=False)  # conflicts and overwrites show at once, before any check takes its time
        self._check_checkouts()
        if self._verify:
            self._combine(with_hooks=True)
            self._run_checks()
            self._check_checkouts()
        for target in self._targets.values():
            self._move(target)
        for result in self._results:
            merged = Merged(
                into=self._target(result, result.roots[0]).branch, commit=self._landed[result.job.id], at=now()
            )
            result.record(merged=merged.model_dump(), in_review=False)

    def _target(self, result: Result, root: Root) -> _Target:
        key = root.git_dir, self._into or root.target or ""
        if key not in self._targets:
            branch, commit = result.target(root, self._into)
            self._targets[key] = _Target(root, result.repository(root), branch, commit, commit)
        return self._targets[key]

    def _combine(self, with_hooks: bool) -> None:
        for target in self._targets.values():
            target.after = target.before
        is_final = with_hooks or not self._verify
        for result in self._results:
            targets = [self._target(result, root) for root in result.roots]
            trees = [
                self._merged_tree(result, root, target) for root, target in zip(result.roots, targets, strict=True)
            ]
            previews = [
                each.repository.commit(tree, [each.after], "Preview") for each, tree in zip(targets, trees, strict=True)
            ]
            with closing(Scratch(self._home, [result.job], result.roots)) as scratch:
                for position, (root, target, tree) in enumerate(zip(result.roots, targets, trees, strict=True)):
                    if tree == target.repository.resolve(f"{target.after}^{{tree}}"):
                        continue  # it is there already, as when a job that built on it was merged
                    tip = root.commit or root.base
                    message = commit_message(result, tip)
                    try:
                        if with_hooks:
                            changed, message = scratch.run_hooks(previews, position, target.after, message)
                            tree = changed or tree
                    except CheckFailed as error:
                        raise Blocked(result, f"the hook {error} on {result.job.id}", error.failure) from None
                    target.after = self._commit(target, tree, [] if self._squash else [tip], message, is_final)
            self._landed[result.job.id] = targets[0].after

    def _merged_tree(self, result: Result, root: Root, target: _Target) -> str:
        job_id, tip, repository = result.job.id, root.commit or root.base, target.repository
        if root.snapshots and not self._squash:
            raise Refused(f"The history of {job_id} holds your uncommitted changes (--dirty); merge it as a squash.")
        tree, conflicts = merge(repository, target.after, tip, root.snapshots)
        if conflicts:
            others = "" if target.after == target.before else " and the jobs before it"
            raise Blocked(result, f"{job_id} conflicts with {target.branch}{others} in {name_files(conflicts)}")
        if marked := repository.paths("diff-tree", "-r", "-z", "--name-only", f"-G{_OUR_MARKER}", target.after, tree):
            raise Refused(
                f"{job_id} still has conflict markers in {name_files(marked)}; resume it, or edit its worktree."
            )
        return tree

    def _commit(self, target: _Target, tree: str, more_parents: list[str], message: str, is_final: bool) -> str:
        user = target.repository.as_user()
        sign = is_final and user.ask("config", "--type=bool", "commit.gpgSign") == "true"
        try:
            return user.commit(tree, [target.after, *more_parents], message, sign)
        except GitError as error:
            fix = "check your signing key" if "sign" in str(error) else "set user.name and user.email with `git config`"
            raise Refused(
                f"git cannot make the commit ({one_line(str(error).splitlines()[-1], 200)}); {fix}."
            ) from None

    def _run_checks(self) -> None:
        """Each distinct check once, on everything together."""
        done: set[tuple[str, ...]] = set()
        for result in reversed(self._results):
            commits = [self._target(result, root).after for root in result.roots]
            together = [other for other in self._results if self._commits_of(other) == commits]
            checks: list[Check] = []
            for check in (check for other in together for check in other.job.checks):
                if (key := (*commits, check.folder, check.command)) not in done:
                    done.add(key)
                    checks.append(check)
            with closing(Scratch(self._home, [other.job for other in together], result.roots)) as scratch:
                try:
                    scratch.verify(commits, checks)
                except CheckFailed as error:
                    raise Blocked(result, f"{error} on the combined result", error.failure) from None

    def _commits_of(self, result: Result) -> list[str]:
        return [self._target(result, root).after for root in result.roots]

    def _checkout_of(self, target: _Target) -> Git | None:
        place = checked_out_at(target.repository, target.branch)
        if place and place == Path(target.root.git_dir):  # how git lists a submodule's or a separate git dir's checkout
            place = Path(target.root.repo)
        return Git(place).as_user() if place else None

    def _check_checkouts(self) -> None:
        for target in self._targets.values():
            if target.repository.resolve(f"refs/heads/{target.branch}") != target.before:
                raise Refused(f"{target.branch} has moved meanwhile, so nothing is merged; merge again.")
            if not (checkout := self._checkout_of(target)):
                continue
            landing = set(target.repository.paths("diff-tree", "-r", "-z", "--name-only", target.before, target.after))
            status = checkout.paths("status", "--porcelain", "-z", "--no-renames", "-uall", "--ignore-submodules=all")
            if in_the_way := [entry[3:] for entry in status if entry[3:] in landing]:
                raise Refused(
                    f"Nothing is merged: it would overwrite your uncommitted changes to {name_files(in_the_way)} "
                    f"in {checkout.cwd}; commit or stash them first."
                )

    def _move(self, target: _Target) -> None:
        if not (checkout := self._checkout_of(target)):
            target.repository.as_user()(
                "update-ref", "-m", "merge", f"refs/heads/{target.branch}", target.after, target.before
            )
            return
        careful = ("--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-squash", "--no-verify-signatures")
        try:
            checkout("merge", "--quiet", *careful, target.after)
        except GitError as error:
            raise Refused(f"{target.branch} is not moved, since {one_line(str(error), 400)}") from None
