"""The delegate tool: child jobs that start from their parent's files as they are."""

import asyncio
import shlex
from functools import partial
from itertools import count
from typing import Annotated, Literal

from mcp.server.mcpserver import Context
from pydantic import BaseModel, Field

from coding_jobs.api import Api, Json
from coding_jobs.errors import BadInput, CodingJobsError, Unreachable
from coding_jobs.exchange.places import localize
from coding_jobs.exchange.remote import Remote
from coding_jobs.exchange.work import fetch_work, send_work
from coding_jobs.home import Home
from coding_jobs.models import Job, Usage
from coding_jobs.reports import report
from coding_jobs.text import one_line
from coding_jobs.transport import Transport
from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.threads import in_thread
from coding_jobs_worker.waiting import first_of

_MOST_TASKS = 20
_SIGN_OF_LIFE_SECONDS = 15


class ChildTask(BaseModel):
    task: str = Field(description="All that the child needs to know: it sees nothing of your conversation.")
    agent: str | None = None
    role: str | None = None
    permission_level: Literal["safe", "edit"] | None = None
    sandbox: Literal["strict"] | None = None
    tools: list[str] | None = Field(None, description="Which of your own tools it gets. Default: all that it may have.")
    roots: list[str] | None = Field(None, description="Which of your repositories it gets. Default: all.")
    max_cost: float | None = None
    max_tokens: int | None = None


class Delegation:
    def __init__(self, home: Home, assignment: Assignment) -> None:
        self._home = home
        self._assignment = assignment
        self._job, self._progress = assignment.job, assignment.progress
        self._api = Api(Transport(home, revive=lambda: None))
        self._remote = Remote(self._api.transport, self._job.owner, environment=assignment.plan.host_environment)
        self._one_call_at_a_time = asyncio.Lock()

    async def delegate(
        self,
        context: Context,
        task: Annotated[str | None, Field(description="One task, for a child like you.")] = None,
        tasks: Annotated[
            list[ChildTask] | None, Field(max_length=_MOST_TASKS, description="Or several at once.")
        ] = None,
    ) -> str:
        """Hand work to child jobs and wait for their answers. Each starts from a copy of your files."""
        children = [*([ChildTask(task=task)] if task else []), *(tasks or [])]
        if not children:
            raise BadInput("There is no task; give task or tasks.")
        # Apart from this call, so that what the children cost is counted even if the agent stops waiting for them.
        reports = self._assignment.in_background(self._run_all(children))
        for beat in count():
            await first_of(reports, timeout=_SIGN_OF_LIFE_SECONDS)
            if reports.done():
                break
            await context.report_progress(beat)
        return str(reports.result())

    async def _run_all(self, children: list[ChildTask]) -> str:
        async with self._one_call_at_a_time:
            bases = await in_thread(self._snapshot)
            share, turn = self._equal_share(len(children)), asyncio.Semaphore(self._assignment.plan.max_children)

            async def run(child: ChildTask) -> str:
                async with turn:
                    try:
                        return await self._run(child, bases, share)
                    except CodingJobsError as error:
                        return f"not started: {error}"

            self._progress.running_commands.add("delegate")
            try:
                return "\n\n".join(await asyncio.gather(*map(run, children)))
            finally:
                self._progress.running_commands.discard("delegate")
                self._progress.alive()

    def _snapshot(self) -> dict[str, str]:
        workspace = Workspace(self._home, self._job, self._assignment.plan.host_environment)
        bases = {root.name or "": workspace.latest(root) for root in workspace.roots}
        if self._job.travels:
            send_work(self._remote, workspace.roots, list(bases.values()))
        return bases

    def _equal_share(self, among: int) -> Json:
        job, spent = self._job, self._job.spent
        return {
            "max_cost": job.max_cost and max((job.max_cost - (spent.cost_usd or 0)) / among, 1e-6),
            "max_tokens": job.max_tokens and max((job.max_tokens - spent.tokens) // among, 1),
        }

    async def _run(self, child: ChildTask, bases: dict[str, str], share: Json) -> str:
        if unknown := set(child.roots or []) - set(bases):
            raise BadInput(f"You have no root {unknown.pop()!r}; leave out roots.")
        child.task = self._progress.redact(child.task)  # it is stored as the child's prompt
        spec = child.model_dump(exclude={"task", "roots"}) | {"prompt": child.task}
        spec["bases"] = {name: bases[name] for name in child.roots or bases}
        spec |= {name: min(most, spec[name] or most) for name, most in share.items() if most}
        job = await in_thread(lambda: self._api.delegate(self._job.id, spec))
        self._progress.say(
            "note", f"child {job['id']}: {one_line(child.task, 100)}", children=[*self._job.children, job["id"]]
        )
        while not job["finished_at"]:
            try:
                job = await in_thread(partial(self._follow, job["id"], asyncio.get_running_loop()))
            except Unreachable:  # the child goes on, and so does our wait
                await asyncio.sleep(1)
        used = self._job.children_usage + Usage(**job["usage"]) + Usage(**job["children_usage"])
        self._progress.say("note", f"child {job['id']} {job['status']}", children_usage=used)
        self._assignment.check_budget()
        changed = [root for root in job["roots"] if root["commit"] not in (None, root["base"])]
        for root in changed if self._assignment.sandbox.is_on else []:  # the parent's own git has not heard of it
            name_it = ["git", "-C", root["name"] or ".", "update-ref", f"refs/heads/{root['branch']}", root["commit"]]
            await self._assignment.sandbox.commands.run(shlex.join(name_it), b"", {}, _SIGN_OF_LIFE_SECONDS)
        return "\n".join([report(job), *map(_how_to_take, changed)])

    def _follow(self, child_id: str, loop: asyncio.AbstractEventLoop) -> Json:
        """Whoever watches the parent is the one to answer its child."""
        for request in filter(None, map(self._api.request_in, self._api.events(child_id, follow=True))):
            line = f"child {request['job_id']} waits: {one_line(request['title'], 200)}"
            loop.call_soon_threadsafe(self._progress.say, "note", line, {"request_id": request["id"]})
        child = self._api.show(child_id)
        if child["travels"]:
            fetch_work(self._remote, localize(Job.model_validate(child), self._home))
        return child


def _how_to_take(root: Json) -> str:
    git = f"git -C {root['name']}" if root["name"] else "git"
    return f"take its changes with: {git} diff --binary {root['base']} {root['commit']} | {git} apply"
