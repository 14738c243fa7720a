"""The other commands, on small inputs and on large ones."""

import subprocess
from functools import partial

from tests.bench.jobs import import_commits
from tests.bench.timing import Row, in_turns, milliseconds, scaled


def _silently(machine, *arguments):
    def run():
        with machine.spawn(*arguments, stdout=subprocess.DEVNULL) as command:
            assert not command.wait(), command.stderr.read()

    return partial(milliseconds, run)


def _compare(machine, title, commands, small, large):
    for command in commands:
        samplers = {
            size: _silently(machine, *(job["id"] if word == "ID" else word for word in command.split()))
            for size, job in (("small", small), ("large", large))
        }
        took = in_turns(samplers, 1 if command.startswith("merge") else 3, warm_up=0)
        yield Row(f"`{command.removesuffix(' ID')}`, {title}", took["large"], "small input", took["small"])


def large_inputs(machine):
    def job(script, repo=None):
        return machine.run(script, cwd=repo)

    long_log = job(f"seq {scaled(5_000_000)}")
    yield from _compare(machine, "5 million lines", ["logs ID", "logs --json ID", "show ID"], job("seq 5"), long_log)

    write = f"for n in $(seq {scaled(10_000)}); do seq $n $((n + 99)) >file$n; done"
    huge_diff = job(write, machine.make_repo("wide"))
    commands = ["diff ID", "diff --stat ID", "merge ID"]
    yield from _compare(machine, "10,000 files and a million lines", commands, job("touch one"), huge_diff)

    old = machine.make_repo("old")
    history = ({f"file{n % 200}": f"{n}\n"} for n in range(scaled(100_000)))
    import_commits(machine, old, history, [f"refs/heads/topic/{n}" for n in range(scaled(10_000))])
    machine.git("reset", "--quiet", "--hard", cwd=old)
    machine.git("pack-refs", "--all", cwd=old)
    title = "100,000 commits and 10,000 branches"
    samplers = {
        repo: _silently(machine, "run", "true", "--agent", "sh", "--repo", repo) for repo in (machine.repo, old)
    }
    took = in_turns(samplers, 3, warm_up=0)
    yield Row(f"`run`, {title}", took[old], "small input", took[machine.repo])
    yield from _compare(machine, title, ["diff ID", "merge ID"], job("touch two"), job("touch two", old))
