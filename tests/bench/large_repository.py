"""Starting a job in a repository of 50,000 files, with and without a spare worktree."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.bench import timing
from tests.bench.jobs import DEFAULTS, STAMP, large_repo, numbers, shell, started_after
from tests.bench.peers import Claude, first_request
from tests.bench.timing import Row, in_turns, milliseconds, scaled
from tests.support.machine import write_files
from tests.support.waiting import until

ADD = "`git worktree add`"
BURST = 4


def _settle(machine):
    """Until no spare is being built, and nothing of an earlier sample is still to be written to the disk."""
    worker = machine.service("worker")
    time.sleep(0.15)
    until(lambda: not any("spares.builder" in " ".join(each.cmdline()) for each in worker.children()))
    os.sync()


def _move_on(machine, repo):
    """So that a spare is always a commit behind."""
    write_files(repo, {"README.md": f"{next(numbers)}\n"})
    machine.git("commit", "--quiet", "--message", "Move on", "README.md", cwd=repo)


def _ours(machine, repo, agent):
    began = time.time()
    prompt = STAMP if agent != "claude-code" else f"task {next(numbers)}."
    job_id = machine.start(prompt, agent=agent, cwd=repo)
    if agent != "claude-code":
        return started_after(machine, began, job_id, quiet_for=0.3)
    took = (first_request(machine.model, prompt) - began) * 1000
    machine.wait(job_id)
    return took


def _warm(machine, repo, agent):
    _move_on(machine, repo)
    return _then_settle(machine, partial(_ours, machine, repo, agent))


def _then_settle(machine, sampler):
    took = sampler()
    _settle(machine)
    return took


def _bare(machine, repo, setup="true"):
    path = machine.folder / f"bare{next(numbers)}"
    return milliseconds(lambda: shell(machine, f"git worktree add -q -b {path.name} {path}; cd {path}; {setup}", repo))


def _claude(claude, repo, form):
    name, began = f"w{next(numbers)}", time.time()
    claude.call(form, "--worktree", name, f"task {name}.", repo=repo)
    return (first_request(claude.machine.model, f"task {name}.") - began) * 1000


def large_checkout(machine):
    machine.configure(f"{DEFAULTS}max_concurrent = {BURST}\n")
    plain, confined = (large_repo(machine, scaled(50_000)) for _ in range(2))  # each keeps a spare for one kind of job
    _settle(machine)
    cold = _warm(machine, plain, "sh")
    _warm(machine, confined, "claude-code")
    with Claude.on(machine) as claude:
        samplers = {
            "none": partial(_warm, machine, plain, "sh"),
            "auto": partial(_warm, machine, confined, "confined"),
            "ours": claude and partial(_warm, machine, confined, "claude-code"),
            "git": partial(_then_settle, machine, partial(_bare, machine, plain)),
        }
        if claude:
            claude.trust(plain)
            claude.call("--bg", "Start the daemon.", repo=plain)
        for form in ("-p", "--bg"):
            samplers[form] = claude and partial(_then_settle, machine, partial(_claude, claude, plain, form))
        took = in_turns(samplers, 3, warm_up=0)
    title = "`start` to the model's first request, 50,000 files, Claude Code"
    for form in sorted(("-p", "--bg"), key=lambda form: took[form] or 0):
        yield Row(title, took["ours"], f"`claude {form} --worktree`", took[form], "" if title == "the same" else "1/4")
        title = "the same"
    yield Row("`start` to agent started, 50,000 files, no sandbox", took["none"], ADD, took["git"], "1/6")
    yield Row("the same under `auto`", took["auto"], ADD, took["git"], "1/6")
    yield Row("the first job, with no spare", cold, ADD, took["git"])

    def at_once(sampler):
        with ThreadPoolExecutor(BURST) as pool:
            return [each.result() for each in [pool.submit(sampler) for _ in range(BURST)]]

    def bare_among_others():
        path = machine.folder / f"bare{next(numbers)}"
        add = f"flock {machine.folder}/lock git worktree add -q --no-checkout -b {path.name} {path}"
        return milliseconds(lambda: shell(machine, f"{add}; cd {path}; git reset -q --hard", plain))

    ours = _then_settle(machine, partial(at_once, partial(_ours, machine, plain, "sh")))
    bare = at_once(bare_among_others)
    for place, pick in (("first", min), ("last", max)):
        yield Row(f"a burst of {BURST} on one spare: the {place} to start", pick(ours), f"{BURST} of {ADD}", pick(bare))


def slow_setup(machine):
    repo, setup = large_repo(machine, scaled(50_000)), f"sleep {1 if timing.is_quick else 10}; mkdir env"
    machine.commit({".coding-jobs.toml": f'setup = "{setup}"\n'}, repo)
    _settle(machine)
    cold = _warm(machine, repo, "sh")
    samplers = {"ours": partial(_warm, machine, repo, "sh")}
    samplers["git"] = partial(_then_settle, machine, partial(_bare, machine, repo, setup))
    took, baseline = in_turns(samplers, 3, warm_up=0), f"{ADD} and setup"
    title = "`start` to agent started, 50,000 files and a `setup` of 10 s, from the second job on"
    yield Row(title, took["ours"], baseline, took["git"], "1/10")
    yield Row("the first job", cold, baseline, took["git"])
