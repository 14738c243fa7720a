"""One root's result as a commit on the remote's target, so that nothing else of the user's is published with it."""

from collections.abc import Sequence
from pathlib import Path

from coding_jobs.errors import Refused
from coding_jobs.exchange.remote import transfer
from coding_jobs.exchange.work import tips
from coding_jobs.git import Git, GitError
from coding_jobs.landing.check_requests import CheckFailed
from coding_jobs.landing.checks import MessageRefused, Scratch
from coding_jobs.landing.commits import commit_as_user, note_what_hooks_changed
from coding_jobs.landing.hooks import Place
from coding_jobs.landing.messages import propose_message, subject_of, with_trailers
from coding_jobs.landing.preview import Preview, WouldLand, what_would_land
from coding_jobs.landing.results import Result
from coding_jobs.models import Job, Root
from coding_jobs.text import one_line
from coding_jobs.workspace.combining import merge, name_files, squashed_in

_PROPOSED = "refs/coding-jobs/proposed"


def pushed_so_far(repository: Git, job: Job) -> set[str]:
    return set(repository("for-each-ref", "--format=%(objectname)", f"{_PROPOSED}/{job.worktree_id}/").split())


class Push:
    def __init__(self, result: Result, roots: Sequence[Root], position: int, into: str | None) -> None:
        self._result, self._roots, self._position = result, roots, position
        self.root = root = roots[position]
        self._tip = root.commit or root.base
        self._repository = result.repository(root)
        self.target, self._local_target = result.target(root, into)
        # In the user's checkout, where .lfsconfig and relative remote addresses are theirs.
        self._git = git = Git(Path(root.repo)).as_user()
        upstream = git.ask("config", f"branch.{self.target}.remote")
        upstream = None if upstream == "." else upstream
        self._remote = git.ask("config", "remote.pushDefault") or upstream or "origin"
        self._upstream = upstream or self._remote
        self.url = git.ask("config", f"remote.{self._remote}.url") or ""
        if not self.url:
            raise Refused(f"{root.repo} has no remote {self._remote!r} to push to; add one with `git remote add`.")
        if root.branch == self.target:
            raise Refused(f"{result.job.id} is on {self.target} itself; name another target with --into.")
        self._pushed_before: str | None = None
        self._commit = ""

    def prepare(self, scratch: Scratch | None, message: str | None) -> None:
        """Makes the commit, and has the hooks look at it in `scratch`."""
        if not (target := self._fetch(self._upstream, self.target)):
            raise Refused(
                f"{self._upstream} has no branch {self.target}; push that first, or name another with --into."
            )
        self._pushed_before = before = self._fetch(self._remote, self.root.branch)
        self._require_earlier_commits(target)
        is_open = bool(before and not self._repository.is_ancestor(before, target))
        latest = squashed_in(self._repository, "--first-parent", before, "--not", target)[:1] if before else []
        if before and [squash.commit for squash in latest] == [self._tip]:
            self._commit = before
            return
        landing = self._landing(target)
        if not self._repository.changes(before if before and is_open else landing.before, landing.after):
            if not (before and is_open):
                raise Refused(f"{self._upstream}/{self.target} has the changes of {self._result.job.id} already.")
            self._commit = before
            return
        try:
            self._make_commit(landing, scratch, {f"refs/remotes/{self._upstream}/{self.target}": target}, message)
        except MessageRefused as error:
            problem = f"the commit-msg hook refuses {subject_of(error.message)}"
            raise Refused(f"Nothing is pushed: {problem}; give another message with -m, or pass --no-verify.") from None
        except CheckFailed as error:
            problem = f"`pre-push` fails with {error.failure.how}" if self._commit else str(error)
            raise Refused(f"Nothing is pushed: the hook {problem}; fix the cause, or pass --no-verify.") from None

    def _require_earlier_commits(self, target: str) -> None:
        """Of a branch that the job has continued. Under its name, the remote must not get one that lacks them."""
        root, public = self.root, [target, *filter(None, [self._pushed_before])]
        if root.is_own_branch or not self._repository("rev-list", "-1", root.submitted, "--not", *public, "--"):
            return
        if root.submitted not in [each.commit for each in squashed_in(self._repository, *public, "--not", self._tip)]:
            raise Refused(
                f"{root.branch} has earlier commits that are not on {self._remote}, and pr publishes only a job's own "
                f"work; first run `git push {self._remote} {root.submitted[:10]}:refs/heads/{root.branch}`."
            )

    def send(self) -> None:
        if self._commit != self._pushed_before:
            self._repository("update-ref", f"{_PROPOSED}/{self._result.job.worktree_id}/{self._commit}", self._commit)
        try:
            # Git would leave this to the pre-push hook, which has no logins where we run it.
            if self._git.try_to("lfs", "push", "--dry-run", self._remote, self._commit):
                self._git("lfs", "push", self._remote, self._commit)
            refspec = f"{self._commit}:refs/heads/{self.root.branch}"
            self._git("push", "--quiet", "--no-follow-tags", "--no-recurse-submodules", "--", self._remote, refspec)
        except GitError as error:
            raise Refused(f"The push to {self._remote} did not work: {one_line(str(error), 400)}") from None

    def has_the_jobs_files(self) -> bool:
        return not self._repository.changes(self._tip, self._commit)

    def _fetch(self, remote: str, branch: str) -> str | None:
        """Its commit there. None of the user's refs moves."""
        ref = f"refs/heads/{branch}"
        try:
            lines = map(str.split, self._git("ls-remote", "--", remote, ref).splitlines())
            commit = next((commit for commit, name in lines if name == ref), None)
            if commit and not self._repository.has_whole_commit(commit):
                plain = ["--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap="]
                transfer(self._git, ["fetch", *plain, "--", remote, ref], self._result.api.report)
        except GitError as error:
            raise Refused(f"Cannot fetch {branch} from {remote}: {one_line(str(error), 400)}") from None
        return commit

    def _onto(self, commit: str) -> WouldLand:
        """What the user's own target has is not the job's to push, whether the remote has it or not."""
        return what_would_land(self._repository, self.root, self._tip, commit, self._local_target, [self._local_target])

    def _landing(self, target: str) -> WouldLand:
        job_id, before = self._result.job.id, self._pushed_before
        if before and self._has_others_commits(before, target):
            if (landing := self._onto_branch(before, target)).conflicts:
                raise Refused(
                    f"{job_id} conflicts with what is on {self._remote}/{self.root.branch} now, in "
                    f"{name_files(landing.conflicts)}; `git pull` that in `coding-jobs open {job_id}`."
                )
            return landing
        if not (conflicts := (landing := self._onto(target)).conflicts):
            return landing
        where = f"{self._upstream}/{self.target} in {name_files(conflicts)}"
        fork = self._repository.ask("merge-base", target, self._tip)
        if not fork or (landing := self._onto(fork)).conflicts:
            what = "uncommitted changes" if self.root.snapshots else "commits"
            raise Refused(f"{job_id} builds on {what} that are not on {where}; push those first.")
        self._result.warn(f"{job_id} conflicts with {where}, and its pull request will say so.")
        return landing

    def _has_others_commits(self, branch: str, target: str) -> bool:
        """If it has only earlier pushes of this result, the new commit simply takes the place of their files."""
        unmerged = self._repository("rev-list", "--first-parent", branch, "--not", target, "--").split()
        return not pushed_so_far(self._repository, self._result.job).issuperset(unmerged)

    def _onto_branch(self, branch: str, target: str) -> WouldLand:
        """If the job has merged the target, so does its commit, unless that would bring along what is not pushed."""
        repository, root = self._repository, self.root
        fork, local_fork = (repository.ask("merge-base", each, self._tip) for each in (target, self._local_target))
        if fork and not repository.is_ancestor(fork, branch):
            starts = filter(None, [local_fork, root.submitted, *root.inherited, *root.snapshots])
            if not repository("rev-list", "-1", "--ignore-missing", *starts, "--not", target, branch, "--"):
                return WouldLand(fork, *merge(repository, branch, self._tip, self._local_target), [])
        return self._onto(branch)

    def _make_commit(
        self, landing: WouldLand, scratch: Scratch | None, remote_refs: dict[str, str], given: str | None
    ) -> None:
        repository, before = self._repository, self._pushed_before
        preview = Preview(self.root, repository, self._tip, landing.before, landing.after, foreign=landing.foreign)
        message = given or propose_message(self._result, preview, pushed=[before] if before else [])
        tree, message, commits = landing.after, with_trailers(message, self._result.job, preview), tips(self._roots)
        place = Place(self._position, self.root.branch, landing.before, remote_refs)
        if scratch:
            commits[self._position] = repository.commit(tree, [landing.before], "Preview")
            changed, message = scratch.run_commit_hooks(commits, place, message)
            note_what_hooks_changed(self._result, repository, tree, tree := changed or tree)
        # What was pushed before stays in the history, so that no push is ever forced.
        parents = repository("merge-base", "--independent", *filter(None, [before, landing.before])).split()
        self._commit = commit_as_user(repository, tree, sorted(parents, key=lambda each: each != before), message)
        if scratch:
            commits[self._position] = self._commit
            scratch.run_push_hook(commits, place._replace(head=self._commit), self._remote, self.url, before)
