"""From a submission to a running agent and to a commit, beside two other job queues."""

import os
import time
from datetime import datetime
from functools import partial
from unittest import mock

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

import coding_jobs
from tests.bench import jobs
from tests.bench.jobs import DEFAULTS, STAMP, started_after
from tests.bench.peers import Pueue, TaskSpooler
from tests.bench.timing import Row, in_turns, scaled
from tests.support.machine import CODING_JOBS

WORK = "echo x >x.txt"


def _peer_started(queue):
    began = time.time()
    worktree = queue.job(f"{STAMP} >stamp")
    queue.finished_at(worktree)
    return (float((worktree / "stamp").read_text()) - began) * 1000


def submit(machine):
    def started(start):
        began = time.time()
        return started_after(machine, began, start())

    server = StdioServerParameters(command=CODING_JOBS, args=["mcp"], env=machine.env, cwd=machine.repo)
    with (
        Pueue.on(machine) as pueue,
        TaskSpooler.on(machine) as spooler,
        mock.patch.dict(os.environ, machine.env, clear=True),
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server)) as mcp,
    ):

        def by_mcp():
            answer = portal.call(mcp.call_tool, "start_coding_task", {"task": STAMP, "agent": "sh"})
            return answer.content[0].text.split()[1]

        took = in_turns(
            {
                "pueue": pueue and partial(_peer_started, pueue),
                "task-spooler": spooler and partial(_peer_started, spooler),
                "API": lambda: started_after(machine, *jobs.submit(machine, STAMP)),
                "auto": lambda: started_after(machine, *jobs.submit(machine, STAMP, "confined")),
                "Python": partial(started, lambda: coding_jobs.Client().start(STAMP, agent="sh", repo=machine.repo).id),
                "MCP": partial(started, by_mcp),
                "CLI": partial(started, lambda: machine.start(STAMP)),
            }
        )
    for way in ("API", "MCP", "Python"):
        yield Row(f"submit to agent started, by {way}", took[way], "pueue", took["pueue"], "1/4")
        yield Row("the same", took[way], "task-spooler", took["task-spooler"], "2.5")
    yield Row("by API under `auto`", took["auto"], "no sandbox", took["API"])
    yield Row("submit to agent started, by CLI", took["CLI"], "pueue", took["pueue"], "1")


def batch(machine):
    machine.configure(f"{DEFAULTS}max_concurrent = 4\n")
    count = scaled(200)

    def fresh_repo():
        """Git slows down with the number of worktrees, so each sample starts with none."""
        machine.git("clone", "--quiet", first, clone := machine.folder / f"clone{next(jobs.numbers)}")
        machine.repo = clone
        os.sync()

    def ours(agent):
        fresh_repo()
        began = time.time()
        job_ids = machine.cli("batch", "-", "--agent", agent, input=f"{WORK}\n" * count).stdout.split()
        ended = [machine.wait(job_id) for job_id in job_ids[::-1]]
        assert len(ended) == count and all(job["changes"]["files"] == 1 for job in ended)
        return max(datetime.fromisoformat(job["finished_at"]).timestamp() for job in ended) - began

    def theirs(queue):
        fresh_repo()
        began = time.time()
        worktrees = [queue.job(WORK, among_others=True) for _ in range(count)]
        return max(map(queue.finished_at, worktrees)) - began

    first = machine.repo
    with Pueue.on(machine) as pueue, TaskSpooler.on(machine) as spooler:
        took = in_turns({"none": partial(ours, "sh"), "pueue": pueue and partial(theirs, pueue)}, 3, warm_up=0)
        others = {"auto": partial(ours, "confined"), "task-spooler": spooler and partial(theirs, spooler)}
        took |= in_turns(others, 1, warm_up=0)
    yield Row("200 jobs by `batch` on 4 slots, all finished", took["none"], "pueue", took["pueue"], "1/2", "s")
    yield Row("the same", took["none"], "task-spooler", took["task-spooler"], unit="s")
    yield Row("the same under `auto`", took["auto"], "no sandbox", took["none"], unit="s")
