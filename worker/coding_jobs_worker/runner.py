"""One attempt at a job, as a sequence of phases: prepare, setup, agent, checkpoint, verify."""

import asyncio
import sys
import traceback
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from coding_jobs.confinement.toolchains import toolchains
from coding_jobs.disk import remove_folder
from coding_jobs.errors import CodingJobsError, Refused
from coding_jobs.git import GitError, left_out
from coding_jobs.git.moved import follow_moves
from coding_jobs.git.recovery import clear_leftovers, recover
from coding_jobs.home import Home
from coding_jobs.landing.preview import size_at_checkpoint
from coding_jobs.models import Hold, now
from coding_jobs.plan import COMMAND_DRIVER, CONTINUE, JOB_VARIABLE, PEER_DRIVER
from coding_jobs.store import Claim, Store, patiently
from coding_jobs.text import one_line, shorten
from coding_jobs.workspace.combining import Conflict, start_from_results
from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.agent_phase import AgentPhase
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.peer import PeerPhase, stop_abandoned_turn
from coding_jobs_worker.checks.running import Checks
from coding_jobs_worker.checks.setup import may_run_checks, set_up
from coding_jobs_worker.checks.verification import Verifier
from coding_jobs_worker.control import Control
from coding_jobs_worker.fleet.fitting import Fitted
from coding_jobs_worker.fleet.lease import Lease
from coding_jobs_worker.fleet.travel import Travel
from coding_jobs_worker.included_secrets import secrets_in
from coding_jobs_worker.ports import reserve_ports
from coding_jobs_worker.process_tree import ProcessTree
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.recorder import Recorder
from coding_jobs_worker.redaction import Redactor
from coding_jobs_worker.sandbox import JobSandbox, SandboxError
from coding_jobs_worker.sandbox.files import users_checkouts
from coding_jobs_worker.sandbox.registries import Project, read_project
from coding_jobs_worker.spares.taking import SpareUse
from coding_jobs_worker.suspension import hold_for
from coding_jobs_worker.user_login import users_login
from coding_jobs_worker.verdict import CANCELLED, MAX_RESULT_CHARACTERS, Stop, Verdict, failure
from coding_jobs_worker.waiting import first_of
lazy from coding_jobs_worker.tools.server import serve_tools  # the MCP SDK takes 0.4 s and 30 MB to load

_RUNNER_DIED = Verdict("orphaned", "runner_died", "The job's runner was killed, or the machine restarted.")


class Runner:
    def __init__(self, home: Home, store: Store, claim: Claim, fitted: Fitted, recorder: Recorder) -> None:
        self._home = home
        self._store = store
        self._job, self._token = claim.job, claim.token
        self._fitted = fitted
        self._plan = plan = fitted.plan
        self._progress = Progress(claim.job, recorder, Redactor(plan.launch.secrets))
        self._tree = ProcessTree(claim.job.id)
        self._spares = SpareUse(home, plan, self._progress)
        self._is_saved = False
        plan.message = plan.message or claim.job.prompt
        plan.host_environment[JOB_VARIABLE] = claim.job.id
        self._travel = Travel(home, store, plan, self._progress, recorder) if claim.job.travels else None

    async def run(self, lease: Lease | None) -> None:
        control = Control(self._store, self._token, self._plan, self._progress)
        self._watch = lease and asyncio.ensure_future(lease.watch(control.stop))
        try:
            if self._fitted.refusal:
                raise Refused(self._fitted.refusal)
            verdict = await self._run_phases(control)
        except Stop as stop:
            verdict = stop.verdict
        except Exception as error:
            verdict = self._failure_from(error, "sandbox_error" if isinstance(error, SandboxError) else "start_error")
        control.requests.withdraw()
        self._finish(verdict)

    def recover(self) -> None:
        """End the job of a runner that died. Its keeper swept, unless that was killed too."""
        self._tree.kill(by_marker=True)
        if self._travel:
            self._travel.occupy()
        if self._plan.launch.driver == PEER_DRIVER and self._job.phase == "agent":
            stop_abandoned_turn(self._home, self._plan, self._progress)
        self._finish(CANCELLED if self._job.cancel_requested else _RUNNER_DIED)

    def _workspace(self) -> Workspace:
        return Workspace(self._home, self._job, self._plan.host_environment)

    async def _run_phases(self, control: Control) -> Verdict:
        job, plan, progress = self._job, self._plan, self._progress
        project = await self._prepare(control.stopped)
        checks = Checks(self._home, plan, progress, self._tree, project, control.stopped)
        may_run = may_run_checks(job, plan)
        with self._spares.ordering_if_slow():
            red = await set_up(job, self._workspace(), checks, progress) if may_run else None
        if red:
            last_words = one_line(" ".join(red.tail.split("\n")[-2:]), 300)
            return failure("setup_failed", f"The setup `{red.command}` failed with {red.how}: {last_words}")
        has_session = plan.launch.driver != COMMAND_DRIVER
        verifier = Verifier(self._home, plan, progress, checks)
        message, answer = CONTINUE if job.prompt_delivered and has_session else plan.message, None
        for rounds in count(job.verify.rounds + 1 if job.verify else 0):
            verdict = await self._run_agent(message, project, control)
            verdict = replace(verdict, result=(answer := verdict.result or answer))
            if verdict.status != "succeeded" or not job.checks or not may_run:
                break
            try:
                await asyncio.to_thread(self._checkpoint, verdict)
                if not (red := await verifier.verify(self._workspace(), rounds)):
                    break
            except Stop as stop:
                return replace(stop.verdict, result=answer)
            if rounds >= job.fix_rounds:
                return failure("verify_failed", f"`{red.command}` fails with {red.how}.", answer)
            progress.say("note", f"fix round {rounds + 1} of {job.fix_rounds}", steerable=has_session)
            message = verifier.fix_request(red)
        return verdict

    async def _prepare(self, stopped: asyncio.Future[Verdict]) -> Project:
        progress = self._progress
        progress.say("phase", "", {"phase": "prepare"}, phase="prepare", **self._fitted.changes)
        self._follow_repository()
        workspace = self._workspace()
        preparing = asyncio.ensure_future(asyncio.to_thread(self._check_out, workspace, stopped.done))
        project = asyncio.ensure_future(self._read_project(preparing if self._travel else None))
        ports = reserve_ports(self._home)
        self._plan.launch.environment |= ports
        self._plan.passed_variables |= ports
        if self._job.sandbox == "auto":  # while git works; the answer is kept
            toolchains(self._plan.launch.environment, users_checkouts(workspace, self._plan.launch.environment))
        await first_of(preparing, stopped)
        while not preparing.done():
            self._tree.stop()
            await first_of(preparing, timeout=0.01)
        if error := preparing.exception():
            reason = "dependency_conflict" if isinstance(error, Conflict) else "worktree_error"
            raise Stop(stopped.result() if stopped.done() else self._failure_from(error, reason))
        if secrets := secrets_in(workspace.included_files()):
            progress.redact = Redactor([*self._plan.launch.secrets, *secrets])
        place = f"worktree {workspace.path} on {workspace.roots[0].branch}"
        progress.say("note", place, {}, roots=workspace.roots, **preparing.result())
        if self._travel:
            await self._travel.until_on_record(stopped.done)
        if stopped.done():
            raise Stop(stopped.result())
        return await project

    def _follow_repository(self) -> None:
        for move in follow_moves(self._home, self._job):
            self._progress.say("note", f"the repository is now at {move.repo}", roots=self._job.roots)

    def _check_out(self, workspace: Workspace, is_stopped: Callable[[], bool]) -> dict[str, object]:
        """Returns changes to the job."""
        needed = [] if self._job.worktree_path else self._job.after
        dependencies = patiently(partial(self._store.get_all, needed)) if needed else []
        if self._travel:
            dependencies = self._travel.bring_code(dependencies, is_stopped)
        for root in workspace.roots if dependencies else []:
            start_from_results(workspace.repository(root), root, dependencies)
        recover(workspace, self._progress.warn)
        self._spares.prepare(workspace)
        return self._travel.settle_in(workspace.roots, is_stopped) if self._travel else {}

    async def _read_project(self, arriving: asyncio.Future[Any] | None) -> Project:
        """Runs beside the checkout, unless the code has yet to arrive. Only `auto` has a use for the answer."""
        if arriving:
            await first_of(arriving)
        if self._job.sandbox == "auto":
            with suppress(GitError):  # the checkout fails too then, and says why
                return await asyncio.to_thread(read_project, self._workspace())
        return Project.empty()

    async def _run_agent(self, message: str, project: Project, control: Control) -> Verdict:
        self._progress.phase("agent")
        self._is_saved = False
        with closing(JobSandbox(self._home, self._plan, self._progress, project, control=control)) as sandbox:
            assignment = Assignment(self._plan, self._progress, sandbox, control, message)
            async with AsyncExitStack() as alongside:
                login = users_login(self._home, self._job, self._plan, self._token, control.stopped.done)
                await alongside.enter_async_context(login)
                if self._travel:
                    alongside.callback(asyncio.ensure_future(self._send_snapshots(self._travel, control)).cancel)
                if self._plan.launch.driver == PEER_DRIVER:
                    return await PeerPhase(self._home, assignment).run()
                if self._job.tools:
                    await alongside.enter_async_context(serve_tools(self._home, self._store, assignment))
                return await AgentPhase(assignment, self._tree).run()

    async def _send_snapshots(self, travel: Travel, control: Control) -> None:
        """For failover by the clock, and for `diff` when it asks."""
        while True:
            order_id = None
            with suppress(TimeoutError):
                async with asyncio.timeout(self._plan.checkpoint_every if self._job.failover else None):
                    order_id = await control.checkpoint_orders.get()
            await travel.send_snapshot(order=order_id)

    def _finish(self, verdict: Verdict) -> None:
        self._tree.stop()
        # A worktree here may be an outdated one, unless this attempt has brought it up to date.
        is_current = not self._travel or self._job.holder == self._home.machine_id
        if not self._is_saved and self._may_have_unsaved_work(is_current):
            try:
                self._checkpoint(verdict)
            except Exception as error:
                cause = self._failure_from(error).error
                problem = f"The work could not be saved, but is still in {self._job.worktree_path}: {cause}"
                self._progress.warn(problem)
                if verdict.status == "succeeded":
                    verdict = replace(verdict, status="failed", reason="checkpoint_error", error=problem)
            self._tree.stop()  # a filter of the repository's may have left a helper running
        remove_folder(self._home.scratch / self._job.id)
        hold = hold_for(verdict, self._job, self._plan)
        if self._travel:
            self._travel.send_log()
        if hold or verdict.status in ("waiting", "queued"):
            self._suspend(verdict, hold)
        else:
            self._end(verdict)
        if self._travel:
            self._travel.leave(self._is_saved)

    def _may_have_unsaved_work(self, is_current: bool) -> bool:
        """An attempt that ends before its worktree is whole has done nothing there."""
        workspace = self._workspace()
        if is_current:
            with suppress(CodingJobsError, OSError):  # the repository may be gone; the checkpoint then says so
                clear_leftovers(workspace)
        was_prepared = self._job.phase not in (None, "prepare") or (workspace.exists and workspace.is_whole)
        return bool(self._job.worktree_path and is_current and was_prepared)

    def _suspend(self, verdict: Verdict, hold: Hold | None) -> None:
        is_queued = hold or not (self._job.request or verdict.status == "waiting")
        why = f"queued again, to go on in the same session: {verdict.error}"
        self._progress.set_status(
            "queued" if is_queued else "waiting",
            why if is_queued else "waiting: the agent is stopped and its slot is free until the request has an answer",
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
            result=verdict.result and shorten(redact(verdict.result), MAX_RESULT_CHARACTERS),
            output=verdict.output,
            exit_code=verdict.exit_code,
            attempts=self._job.attempts,
            phase=None,
            finished_at=now(),
        )

    def _checkpoint(self, verdict: Verdict) -> None:
        self._follow_repository()
        job, progress, workspace = self._job, self._progress, self._workspace()
        progress.phase("checkpoint")
        message = f"{one_line(job.name, 72)}\n\nJob: {job.id}\nAgent: {job.agent} ({verdict.status})\n"
        if not workspace.exists:
            raise Refused(f"{workspace.path} is gone; `coding-jobs resume {job.id}` goes on from the last checkpoint.")
        recover(workspace, progress.warn)
        loose = left_out.as_fields(workspace.checkpoint(progress.redact(message), progress.warn), progress.redact)
        changes = size_at_checkpoint(workspace, is_first=not job.commit and not job.after)
        sent = self._travel.send(workspace.roots) if self._travel else {}
        if names := loose["left_out"]:
            progress.say("note", f"left in the worktree, not committed: {', '.join(names)}")
        commit = workspace.roots[0].commit
        what = f"checkpoint {commit[:10]}" if commit else "changed, not committed"
        size = f"{changes.files} file{'s' * (changes.files != 1)}, +{changes.insertions} -{changes.deletions}"
        progress.say(
            "note",
            f"{what}: {size}" if changes.files else "no files changed",
            {},
            roots=workspace.roots,
            changes=changes,
            **loose,
            **sent,
        )
        self._is_saved = True

    def _failure_from(self, error: BaseException, reason: str = "internal_error") -> Verdict:
        if isinstance(error, CodingJobsError | OSError):
            return failure(reason, str(error))
        print(self._progress.redact("".join(traceback.format_exception(error))), file=sys.stderr)
        return failure("internal_error", f"coding-jobs itself failed ({error!r}); the worker's log has the details.")
