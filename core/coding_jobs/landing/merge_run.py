"""`merge` from start to end: hold the results, land them, clean up, and hand what blocks them to an agent."""

import shlex
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from coding_jobs.api import Api, Json
from coding_jobs.errors import BadInput, CodingJobsError, Refused, sentence_for
from coding_jobs.exchange.work import tips
from coding_jobs.git.scratch import discard_all_left_scratch
from coding_jobs.home import Home
from coding_jobs.landing import clean_up
from coding_jobs.landing.guards import NeedsConfirmation, require_as_shown
from coding_jobs.landing.merge import Blocked, Landing, MergeOptions
from coding_jobs.landing.messages import propose_message
from coding_jobs.landing.moves import recover_merges
from coding_jobs.landing.resolve import ask_for_message, bring_in_target
from coding_jobs.landing.results import Result, hold
from coding_jobs.landing.submodule_work import name_submodule_commits
from coding_jobs.models import now
from coding_jobs.text import one_line, read_user_file
from coding_jobs.workspace.combining import name_files
from coding_jobs.workspace.lease import one_at_a_time

_OTHER_MESSAGE = "give another with -m or --edit, pass --no-hooks"


class Resolvable(Refused):
    """Blocked by something that the job's agent has not been asked to clear."""

    def __init__(self, blocked: Blocked, command: str, landing_first: list[str]) -> None:
        first = f"merges {name_files(landing_first)} and then " if landing_first else ""
        by_hand = f"{_OTHER_MESSAGE}, or " * bool(blocked.message)
        super().__init__(f"{blocked}; {by_hand}`{command} --resolve` {first}hands it to the agent.")
        self.blocked = blocked
        self.landing_first = landing_first


def describe(report: Json) -> str:
    merged = f"{report['id']} merged into {report['into']} as {report['commit'][:10]}"
    if report["already_there"]:
        merged = f"{report['id']} needed no commit, since {report['into']} has its changes already"
    what, them = ("worktree is", "it") if report["branch_stays"] else ("worktree and branch are", "them")
    undo = f"; its {what} removed (`coding-jobs worktree restore {report['id']}` brings {them} back)"
    return merged + undo if report["removed"] else merged


def left_out_of(result: Result) -> str | None:
    return f"{result.job.id} has left out {', '.join(result.job.left_out)}." if result.job.left_out else None


class MergeRun:
    def __init__(
        self, api: Api, home: Home, options: MergeOptions, warn: Callable[[str], None], confirm: Callable[[str], None]
    ) -> None:
        """`confirm` is given each doubt once, and raises `NeedsConfirmation` unless the user sets that aside."""
        self._api = api
        self._home = home
        self._options = options
        self._warn = warn
        self._ask = confirm
        self._confirmed: set[str] = set()
        self._repositories: dict[str, str] = {}  # by git directory
        self._turn = ExitStack()
        self._edited: dict[str, str] = {}
        self.reports: list[Json] = []  # of what has landed, even if a later step fails
        self.blocked: Blocked | None = None

    def merge(self, job_ids: list[str], resolve: bool, edit: Callable[[Path, Path], None] | None = None) -> Json | None:
        """Returns the report of the job that it has started to clear the way, if any.

        `edit` lets the user change a file, with the editor of a repository.
        """
        with ExitStack() as held:
            worktree_ids = dict.fromkeys(self._api.worktree(job_id)["worktree_id"] for job_id in job_ids)
            results = [held.enter_context(hold(self._api, self._home, each))[0] for each in worktree_ids]
            ids, landed = [result.job.id for result in results], list(results)
            self._require_usable_message(len(results))
            for result in results if edit else []:
                assert edit
                self._edited[result.job.id] = self._edit_message(result, edit)
            with self._turn:
                self._begin(results)
                while landed and not self.reports:
                    try:
                        self._land(landed)
                    except Blocked as error:
                        # The agent must see what it collides with, so the jobs before it land first.
                        self.blocked, landed = error, landed[: landed.index(error.result)]
                        if not resolve or not error.result.job.session_id:
                            raise self._refusal(error, ids, ids[: len(landed)]) from None
            for result, report in zip(landed, self.reports, strict=True):
                self._clean_up(result, report)
            if not self.blocked:
                return None
            blocked, result = self.blocked, self.blocked.result
            prompt = ask_for_message(blocked) if blocked.message else bring_in_target(blocked, self._options.into)
        resolving = self._api.resume(result.job.id, {"prompt": prompt, "name": f"Resolve: {result.title()}"})
        return {"id": result.job.id, "resolving_job": resolving["id"], "not_merged": ids[len(landed) + 1 :]}

    def command(self, job_ids: list[str]) -> str:
        options = self._options
        flags = {"--no-squash": not options.squash, "--no-verify": not options.verify, "--keep": options.keep}
        flags["--no-hooks"] = not options.hooks
        words = ["coding-jobs", "merge", *job_ids, *(["--into", options.into] if options.into else [])]
        words += [word for path in options.accepted for word in ("--accept", path)]
        words += ["-m", options.message] if options.message and not (self.blocked and self.blocked.message) else []
        return shlex.join([*words, *(flag for flag, is_given in flags.items() if is_given)])

    def _require_usable_message(self, count: int) -> None:
        if (message := self._options.message) is not None and (not message.strip() or "\0" in message):
            raise BadInput("The commit message is empty or no text; write one, or leave out -m.")
        if message and count > 1:
            raise BadInput("Each result gets a commit of its own; use --edit, or merge them one by one with -m.")

    def _draft(self, result: Result) -> Path:
        return self._home.kept / f"{result.job.worktree_id}.COMMIT_EDITMSG"

    def _edit_message(self, result: Result, edit: Callable[[Path, Path], None]) -> str:
        """What was typed stays until the result has landed, and the next --edit starts from it."""
        result.save()
        previews, draft = result.previews(tips(result.roots), self._options.into), self._draft(result)
        preview = next((each for each in previews if each.changes), previews[0])
        if self._options.message or not draft.exists():
            draft.parent.mkdir(mode=0o700, exist_ok=True)
            text = self._options.message or propose_message(result, preview, (), not self._options.squash)
            advice = f"# The message for {result.job.id}. Lines with # are dropped, and an empty one merges nothing."
            draft.write_text(f"{text}\n\n{advice}\n", errors="replace")
        edit(draft, Path(preview.root.repo))
        lines = (read_user_file(draft) or "").split("\n")
        if not (message := "\n".join(line.rstrip() for line in lines if not line.startswith("#")).strip()):
            draft.unlink(missing_ok=True)
            raise Refused("Nothing is merged, since the commit message is empty.")
        return message

    def _begin(self, results: list[Result]) -> None:
        for result in results:
            for root in result.roots:
                result.require_checkout(root)
                self._repositories[root.git_dir] = root.repo
        self._take_turn()
        for result in results:
            result.save()
            require_as_shown(result, self._options.commits)

    def _take_turn(self) -> None:
        """Merges into one repository take turns, each with its checks, so that all of them land."""
        for git_dir, repo in sorted(self._repositories.items()):
            say_so = partial(self._api.report, f"Waiting for another merge in {repo}.")
            self._turn.enter_context(one_at_a_time(self._home, "merge", Path(git_dir), say_so))
        recover_merges(self._api, self._home, self._repositories)
        discard_all_left_scratch(self._home)  # as that of a merge that we have waited for

    def _confirm(self, doubt: str) -> None:
        if not self._options.yes and doubt not in self._confirmed:
            self._turn.close()  # no other merge is to wait for a person who may be away
            self._ask(doubt)
            self._confirmed.add(doubt)
            self._take_turn()

    def _land(self, results: list[Result]) -> None:
        landing = Landing(self._home, results, self._options, self._edited)
        try:
            landing.run(self._confirm)
            for note in landing.notes:
                self._warn(note)
        except BadInput, NeedsConfirmation:
            raise
        except (CodingJobsError, OSError) as error:
            failure = {"error": one_line(sentence_for(error), 1000), "at": now()}
            for result in [] if landing.has_landed else [error.result] if isinstance(error, Blocked) else results:
                with suppress(CodingJobsError):
                    result.annotate(merge_failure=failure)
            raise
        finally:
            for job in (result.job for result in results if landing.has_landed):
                facts = {"already_there": job.id in landing.already_there, "removed": False, "left_out": job.left_out}
                facts["branch_stays"] = not any(root.is_own_branch for root in job.roots)
                self.reports.append({"id": job.id, **landing.merged[job.id].model_dump(), **facts})

    def _clean_up(self, result: Result, report: Json) -> None:
        """Work that did not land stays where it is, and in review."""
        job_id = result.job.id
        try:
            self._draft(result).unlink(missing_ok=True)
            for text in filter(None, [*name_submodule_commits(result), left_out_of(result)]):
                self._warn(text)
            if result.save():
                self._warn(f"{job_id} was edited during the merge; those edits did not land, and wait in `review`.")
            elif result.job.has_loose_work:
                result.annotate(in_review=True)
                self._warn(
                    f"The worktree of {job_id} stays, since some of that may be work: `git add -f` it there and merge "
                    f"again, or run `coding-jobs worktree remove {job_id}`."
                )
            elif not self._options.keep:
                clean_up.remove_saved(result, delete_branch=True)
                report["removed"] = True
        except (CodingJobsError, OSError) as error:
            self._warn(f"{job_id} is merged, but its worktree stays: {sentence_for(error)}")

    def _refusal(self, blocked: Blocked, job_ids: list[str], before_it: list[str]) -> Refused:
        job, command = blocked.result.job, self.command(job_ids)
        if job.session_id:
            return Resolvable(blocked, command, before_it)
        if blocked.message:
            return Refused(f"{blocked}; {_OTHER_MESSAGE.replace(', pass', ', or pass')}.")
        skip = f", or pass {'--no-hooks' if blocked.is_by_hook else '--no-verify'}"
        by_hand = "fix that" if blocked.failure else "`git merge` the target and clear it"
        return Refused(
            f"{blocked}; {job.agent} is a command without a session, so {by_hand} yourself in `coding-jobs open "
            f"{job.id}`, then run `{command}`{skip if blocked.failure else ''}."
        )
