"""One attempt at a job, as a sequence of phases: prepare, agent, checkpoint."""

import asyncio
import traceback
from contextlib import closing, suppress
from dataclasses import replace

from coding_jobs.errors import CodingJobsError
from coding_jobs.git import GitError
from coding_jobs.home import Home
from coding_jobs.models import Hold, now
from coding_jobs.plan import CONTINUE, JOB_VARIABLE, Plan
from coding_jobs.store import Claim, Store
from coding_jobs.text import one_line, shorten
from coding_jobs_worker.agent_phase import AgentPhase
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.control import Control
from coding_jobs_worker.process_tree import ProcessTree
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.recorder import Recorder
from coding_jobs_worker.redaction import Redactor
from coding_jobs_worker.sandbox.job_sandbox import JobSandbox, SandboxError, remove_scratch
from coding_jobs_worker.sandbox.registries import Project, read_project
from coding_jobs_worker.suspension import hold_for
from coding_jobs_worker.verdict import CANCELLED, Verdict, failure
from coding_jobs_worker.waiting import first_of
from coding_jobs_worker.worktree import Worktree

_MAX_RESULT_CHARACTERS = 1_000_000
_MOST_LEFT_OUT = 50
_RUNNER_DIED = Verdict("orphaned", "runner_died", "The job's runner was killed, or the machine restarted.")


class Runner:
    def __init__(self, home: Home, store: Store, claim: Claim, plan: Plan, recorder: Recorder) -> None:
        self._home = home
        self._store = store
        self._job, self._token = claim.job, claim.token
        self._plan = plan
        self._progress = Progress(claim.job, recorder, Redactor(plan.launch.secrets))
        self._tree = ProcessTree(claim.job.id)

    async def run(self) -> None:
        control = Control(self._store, self._token, self._plan, self._progress)
        project = asyncio.ensure_future(self._read_project())
        try:
            verdict = await self._prepare(control.stopped) or await self._run_agent(project, control)
        except Exception as error:
            verdict = self._failure_from(error, "sandbox_error" if isinstance(error, SandboxError) else "start_error")
        control.requests.withdraw()
        self._finish(verdict)

    def recover(self) -> None:
        """End the job of a runner that died. Its keeper swept, unless that was killed too."""
        self._tree.kill(by_marker=True)
        self._finish(CANCELLED if self._job.cancel_requested else _RUNNER_DIED)

    def _worktree(self) -> Worktree:
        environment = {**self._plan.host_environment, JOB_VARIABLE: self._job.id}
        return Worktree(self._home, self._job.worktree_id, self._job.roots[0], environment)

    async def _read_project(self) -> Project:
        """Runs beside the checkout. Only `auto` has a use for the answer."""
        if self._job.sandbox == "auto":
            with suppress(GitError):  # the checkout fails too then, and says why
                return await asyncio.to_thread(read_project, self._worktree().repository, self._job.base)
        return Project(set(), set())

    async def _prepare(self, stopped: asyncio.Future[Verdict]) -> Verdict | None:
        self._progress.phase("prepare")
        worktree = self._worktree()
        preparing = asyncio.ensure_future(asyncio.to_thread(worktree.prepare, self._job.sandbox != "none"))
        await first_of(preparing, stopped)
        while not preparing.done():
            worktree.abandoned = True
            self._tree.stop()
            await first_of(preparing, timeout=0.01)
        if error := preparing.exception():
            return stopped.result() if stopped.done() else self._failure_from(error, "worktree_error")
        self._progress.say("note", f"worktree {worktree.path} on {worktree.root.branch}", roots=[worktree.root])
        return stopped.result() if stopped.done() else None

    async def _run_agent(self, project: asyncio.Future[Project], control: Control) -> Verdict:
        self._progress.phase("agent")
        message = CONTINUE if self._job.prompt_delivered else self._plan.message
        with closing(JobSandbox(self._home, self._plan, self._progress, await project)) as sandbox:
            return await AgentPhase(Assignment(self._plan, self._progress, sandbox, control, message), self._tree).run()

    def _finish(self, verdict: Verdict) -> None:
        self._tree.stop()
        if self._job.worktree_path:
            try:
                self._checkpoint(verdict)
            except Exception as error:
                cause = self._failure_from(error).error
                problem = f"The work could not be committed, but is still in {self._job.worktree_path}: {cause}"
                self._progress.warn(problem)
                if verdict.status == "succeeded":
                    verdict = replace(verdict, status="failed", reason="checkpoint_error", error=problem)
            self._tree.stop()  # a filter of the repository's may have left a helper running
        remove_scratch(self._home.scratch / self._job.id)
        hold = hold_for(verdict, self._job, self._plan)
        if hold or verdict.status == "waiting":
            self._suspend(verdict, hold)
        else:
            self._end(verdict)

    def _suspend(self, verdict: Verdict, hold: Hold | None) -> None:
        why = f"queued again, to go on in the same session: {verdict.error}"
        self._progress.set_status(
            "queued" if hold else "waiting",
            why if hold else "waiting: the agent is stopped and its slot is free until the request has an answer",
            reason=verdict.reason,
            phase=None,
            attempts=self._progress.attempts_with(suspended_for=verdict.reason),
            suspension={"hold": hold},
        )

    def _end(self, verdict: Verdict) -> None:
        redact = self._progress.redact
        error = verdict.error and shorten(redact(verdict.error), 4000)
        self._progress.set_status(
            verdict.status,
            f"{verdict.status}: {error}" if error else verdict.status,
            reason=verdict.reason,
            error=error,
            result=verdict.result and shorten(redact(verdict.result), _MAX_RESULT_CHARACTERS),
            output=verdict.output,
            exit_code=verdict.exit_code,
            attempts=self._job.attempts,
            phase=None,
            finished_at=now(),
        )

    def _checkpoint(self, verdict: Verdict) -> None:
        job, progress = self._job, self._progress
        progress.phase("checkpoint")
        message = f"{one_line(job.name, 72)}\n\nJob: {job.id}\nAgent: {job.agent}\nStatus: {verdict.status}\n"
        commit, changes, left_out = self._worktree().checkpoint(progress.redact(message), job.sandbox != "none")
        left_out = [progress.redact(path) for path in left_out[:_MOST_LEFT_OUT]]
        if left_out:
            progress.say("note", f"left in the worktree, not committed: {', '.join(left_out)}", left_out=left_out)
        size = f"{changes.files} file{'s' * (changes.files != 1)}, +{changes.insertions} -{changes.deletions}"
        progress.say(
            "note",
            f"checkpoint {commit[:10]}: {size}" if changes.files else "no files changed",
            roots=[job.roots[0].model_copy(update={"commit": commit})],
            changes=changes,
        )

    def _failure_from(self, error: BaseException, reason: str = "internal_error") -> Verdict:
        if isinstance(error, CodingJobsError | OSError):
            return failure(reason, str(error))
        traceback.print_exception(error)
        return failure("internal_error", f"coding-jobs itself failed ({error!r}); the worker's log has the details.")
