import itertools
import os
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import psutil
from anyio.from_thread import start_blocking_portal

import coding_jobs
from coding_jobs.checkout import inspect_checkout
from tests.bench.timing import Row, in_turns, milliseconds
from tests.support.machine import CODING_JOBS

ONE_COMMAND_PROGRAM = "import typer\ndef main(count: int = 1):\n    print(count)\ntyper.run(main)\n"
STAMP = "date +%s.%N"
_numbers = itertools.count()


def _submit(machine, prompt, agent="sh", **options):
    checkout = inspect_checkout(machine.repo, None)
    body = {"prompt": prompt, "agent": agent, "repo": str(checkout.repo), "base": checkout.base, **options}
    body["submitter"] = {"environment": machine.env}
    began = time.time()
    return began, machine.transport.request("POST", "/jobs", body)["id"]


def _bare_worktree(machine, command):
    name = f"bare{next(_numbers)}"
    began = time.time()
    subprocess.run(
        ["git", "worktree", "add", "-q", "-b", name, machine.folder / name], cwd=machine.repo, env=machine.env
    )
    return began, subprocess.run(
        ["sh"], input=command, cwd=machine.folder / name, text=True, capture_output=True
    ).stdout


def commands(machine):
    (machine.folder / "one.py").write_text(ONE_COMMAND_PROGRAM)
    job_id = [machine.run("echo hello")["id"] for _ in range(50)][-1]

    def start():
        started = []
        took = milliseconds(lambda: started.append(machine.start("true")))
        machine.wait(started[0])
        return took

    typer_program = partial(
        subprocess.run, [sys.executable, machine.folder / "one.py"], env=machine.env, capture_output=True
    )
    took = in_turns(
        {
            "typer": lambda: milliseconds(typer_program),
            "start": start,
            "list --json": lambda: milliseconds(lambda: machine.cli("list", "--json")),
            "show --json": lambda: milliseconds(lambda: machine.cli("show", job_id, "--json")),
        }
    )
    for name in ("start", "list --json", "show --json"):
        yield Row(f"`{name}`", took[name], "one-command Typer program", took["typer"], "1.3")


def submit_to_agent_started(machine):
    def ours(agent):
        began, job_id = _submit(machine, STAMP, agent)
        time.sleep(0.15)  # a follower's request would compete for the two cores
        return (float(machine.wait(job_id)["result"]) - began) * 1000

    def bare():
        began, stamp = _bare_worktree(machine, STAMP)
        return (float(stamp) - began) * 1000

    machine.cli("up")
    took = in_turns({"bare": bare, "none": lambda: ours("sh"), "auto": lambda: ours("confined")})
    yield Row("API submit to agent started, no sandbox", took["none"], "`git worktree add` + spawn", took["bare"], "2")
    yield Row("the same under `auto`", took["auto"], "no sandbox", took["none"], "20 ms more")


def other_interfaces(machine):
    from mcp import Client, StdioServerParameters

    def started(submit):
        began = time.time()
        job_id = submit()
        time.sleep(0.15)
        return (float(machine.wait(job_id)["result"]) - began) * 1000

    server = StdioServerParameters(command=CODING_JOBS, args=["mcp"], env=machine.env, cwd=machine.repo)
    with (
        mock.patch.dict(os.environ, machine.env, clear=True),
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server)) as mcp,
    ):

        def by_mcp():
            return (
                portal.call(mcp.call_tool, "start_coding_task", {"task": STAMP, "agent": "sh"})
                .content[0]
                .text.split()[1]
            )

        submits = {
            "API": lambda: _submit(machine, STAMP)[1],
            "Python": lambda: coding_jobs.Client().start(STAMP, agent="sh", repo=machine.repo).id,
            "MCP": by_mcp,
            "CLI": lambda: machine.start(STAMP),
        }
        machine.cli("up")
        took = in_turns({name: partial(started, submit) for name, submit in submits.items()}, 15)
    for name in ("Python", "MCP", "CLI"):
        yield Row(f"{name} submit to agent started", took[name], "by API", took["API"])


def event_delay(machine):
    script = f"sleep 0.2; for n in $(seq 60); do {STAMP}; sleep 0.03; done"

    def p95(lines):
        return statistics.quantiles([(time.time() - float(line)) * 1000 for line in lines], n=20)[-1]

    machine.cli("up")
    events = machine.api.events(_submit(machine, script)[1], follow=True)
    ours = p95(event["text"].split()[0] for event in events if event["kind"] == "output")
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as direct:
        yield Row("an agent's line to a follower (p95)", ours, "a pipe", p95(direct.stdout), "50 ms")


def review_and_merge(machine):
    repo = machine.folder / "landing"
    machine.git("clone", machine.repo, repo)
    machine.cli("batch", "-", "--agent", "sh", input="".join(f"touch new{n}\n" for n in range(50)), cwd=repo)
    jobs = machine.json("wait", *(job["id"] for job in machine.json("list")))

    def by_hand(job):
        steps = (
            f"git merge -q --squash {job['branch']} && git commit -qm x && git worktree remove {job['worktree_path']}"
        )
        subprocess.run(steps, shell=True, cwd=repo, env=machine.env, check=True, capture_output=True)

    samplers = {name: partial(milliseconds, partial(machine.cli, name)) for name in ("review", "list")}
    took = in_turns(samplers, 3)
    yield Row("`review` of 50 results", took["review"], "`list`", took["list"])
    merge = {"ours": lambda: machine.cli("merge", jobs.pop()["id"]), "git": lambda: by_hand(jobs.pop())}
    took = in_turns({name: partial(milliseconds, action) for name, action in merge.items()}, 7)
    yield Row("`merge` of one, with clean-up", took["ours"], "the three git commands", took["git"])


def long_queue(machine):
    def reads():
        return in_turns({"list": lambda: milliseconds(lambda: machine.cli("list", "--json"))}, 9)["list"]

    def batch(count):
        lines = "true\n" * count
        return milliseconds(lambda: machine.cli("batch", "-", "--agent", "sh", "--after", blocker, input=lines))

    blocker = machine.start("sleep 600")
    small, with_few = batch(100), reads()
    yield Row("`batch` of 10,000", batch(10_000), "of 100", small)
    yield Row("`list --json` with 10,000 queued", reads(), "with 100", with_few, "1.2")
    machine.cli("cancel", blocker)


def cancel(machine):
    def ours():
        job_id = _submit(machine, "echo up; sleep 600")[1]
        machine.wait_for_line(job_id, "up")
        return milliseconds(lambda: machine.api.wait(machine.api.cancel(job_id)))

    machine.cli("up")
    took = in_turns({"ours": ours, "job": lambda: milliseconds(lambda: machine.wait(_submit(machine, "true")[1]))}, 15)
    yield Row("cancel to no process left and work committed", took["ours"], "a whole empty job", took["job"], "300 ms")


def throughput(machine):
    machine.configure("max_concurrent = 4\n")
    machine.cli("up")
    script = "echo x > x.txt"

    def ours():
        for job_id in [_submit(machine, script)[1] for _ in range(60)]:
            machine.wait(job_id)

    def bare():
        # Without the lock, simultaneous adds fail on each other's half-written files.
        add = f"flock {machine.folder}/lock git worktree add -q --no-checkout -b job-$0 ../job-$0"
        commit = "git add -A && git -c user.name=a -c user.email=a@localhost commit -qm x"
        steps = f"{add} && cd ../job-$0 && git reset -q --hard && {script} && {commit}"
        numbers = "".join(f"{next(_numbers)}\n" for _ in range(60))
        subprocess.run(
            ["xargs", "-P4", "-n1", "sh", "-c", steps], input=numbers, text=True, cwd=machine.repo, check=True
        )

    took = in_turns({"ours": lambda: milliseconds(ours) / 60, "bare": lambda: milliseconds(bare) / 60}, 1)
    yield Row("time per job, 60 jobs on 4 slots", took["ours"], "`xargs -P4` doing the same git work", took["bare"])


def _pss(processes):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss if Path(process.exe()).name not in ("dash", "sh", "sleep") else 0
    return total / 1e6


def memory(machine):
    machine.configure("max_concurrent = 20\n")
    supervisor = machine.service("worker").parent()
    with subprocess.Popen([sys.executable, "-c", "print(flush=True); input()"], stdin=-1, stdout=-1) as python:
        python.stdout.readline()
        bare = _pss([psutil.Process(python.pid)])
        python.communicate(b"\n")
    idle = _pss([supervisor, *supervisor.children(recursive=True)])
    for job_id in [_submit(machine, "echo up; sleep 600")[1] for _ in range(20)]:
        machine.wait_for_line(job_id, "up")
    busy = _pss([supervisor, *supervisor.children(recursive=True)])
    machine.cancel_everything()
    yield Row("memory (PSS) of the idle stack", idle, "an idle Python", bare, "220 MB", "MB")
    yield Row("growth per job with 20 running", (busy - idle) / 20, "an idle Python", bare, "12 MB", "MB")


def cold_start(machine):
    def cold():
        machine.cli("down")
        return milliseconds(lambda: machine.cli("run", "true", "--agent", "sh"))

    def warm():
        machine.cli("up")
        return milliseconds(lambda: machine.cli("run", "true", "--agent", "sh"))

    took = in_turns({"cold": cold, "warm": warm}, 5)
    yield Row("`run` of an empty job, stack not running", took["cold"], "stack running", took["warm"], "2 s")


MEASURES = [memory, commands, submit_to_agent_started, other_interfaces, event_delay, cancel, throughput, cold_start]
MEASURES += [review_and_merge, long_queue]
