"""What a command costs, on a new installation and on one that has been used for long."""

import subprocess
import sys
from functools import partial

from tests.bench.jobs import DEFAULTS, shell, small_machine, submit
from tests.bench.timing import Row, in_turns, milliseconds, scaled

ONE_COMMAND_PROGRAM = "import typer\ndef main(count: int = 1):\n    print(count)\ntyper.run(main)\n"


def _timed(machine, *arguments, **options):
    return partial(milliseconds, partial(machine.cli, *arguments, **options))


def _batch(machine, lines, *options):
    return machine.cli("batch", "-", "--agent", "sh", *options, input="".join(f"{line}\n" for line in lines))


def _results(machine, count):
    """Finished jobs that each add a file."""
    return machine.json("wait", *_batch(machine, (f"touch new{n}" for n in range(count))).stdout.split())


def commands(machine):
    (program := machine.folder / "one.py").write_text(ONE_COMMAND_PROGRAM)
    job_id = _results(machine, 50)[-1]["id"]

    def start():
        started = []
        took = milliseconds(lambda: started.append(machine.start("true")))
        machine.wait(started[0])
        return took

    typer_program = partial(subprocess.run, [sys.executable, program], env=machine.env, capture_output=True)
    ours = {"start": start, "list --json": _timed(machine, "list", "--json")}
    ours["show --json"] = _timed(machine, "show", job_id, "--json")
    took = in_turns({**ours, "typer": partial(milliseconds, typer_program)})
    for name in ours:
        yield Row(f"`{name}`", took[name], "a one-command Typer program", took["typer"], "1.3")


def _fill(machine, ended, queued):
    """Ten results, then jobs that ended because their dependency did, then jobs that wait for the one slot."""
    job_id = _results(machine, 10)[0]["id"]
    failed = machine.run("false", status="failed")["id"]
    for done in range(0, ended, 10_000):
        _batch(machine, ["true"] * min(ended - done, 10_000), "--after", failed)
    machine.configure(f"{DEFAULTS}max_concurrent = 1\n")
    machine.wait_for_line(machine.start("echo up; sleep 3600"), "up")
    took = milliseconds(lambda: _batch(machine, ["true"] * queued))
    return took, {
        "`list`": _timed(machine, "list"),
        "`show`": _timed(machine, "show", job_id),
        "`review`": _timed(machine, "review"),
        "submit by API": partial(milliseconds, partial(submit, machine, "true")),
    }


def _once(machine):
    listing = _timed(machine, "worktree", "list")()
    machine.cli("down")
    return {"`worktree list`": listing, "`list`, stack not running,": _timed(machine, "list")()}


def full_store(machine):
    with small_machine(machine.folder, machine.model) as other:
        few_took, few = _fill(other, 78, 10)
        many_took, many = _fill(machine, scaled(90_000), scaled(10_000))
        samplers = {(name, size): each[name] for size, each in (("few", few), ("many", many)) for name in each}
        took = in_turns(samplers, 21)
        few_once, many_once = _once(other), _once(machine)
    for name in few:
        title = f"{name} with 100,000 jobs stored, 10,000 of them queued"
        yield Row(title, took[name, "many"], "with 100", took[name, "few"], "1.2")
    yield Row("`batch` of 10,000", many_took, "of 10", few_took)
    for name in many_once:
        yield Row(f"{name} with those 100,000", many_once[name], "with 100", few_once[name])


def first_command(machine):
    def after(command):
        machine.cli(command)
        return milliseconds(lambda: machine.cli("run", "true", "--agent", "sh"))

    took = in_turns({"cold": partial(after, "down"), "warm": partial(after, "up")}, 5)
    yield Row("`run` of an empty job, stack not running", took["cold"], "stack running", took["warm"], "2000 ms")


def review_and_merge(machine):
    jobs = _results(machine, 50)

    def by_hand(job):
        shell(
            machine,
            f"git merge -q --squash {job['branch']}; git commit -qm x; git worktree remove {job['worktree_path']}",
        )

    took = in_turns({name: _timed(machine, name) for name in ("review", "list")}, 5)
    yield Row("`review` of 50 results", took["review"], "`list`", took["list"])
    merge = {"ours": lambda: machine.cli("merge", jobs.pop()["id"]), "git": lambda: by_hand(jobs.pop())}
    took = in_turns({name: partial(milliseconds, action) for name, action in merge.items()}, 7)
    yield Row("`merge` of one, with clean-up", took["ours"], "the three git commands", took["git"])
