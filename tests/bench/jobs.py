"""What the measures have in common: a machine, a submission, and repositories of any size."""

import itertools
import random
import subprocess
import time
from contextlib import contextmanager

from coding_jobs.checkout import inspect_checkout
from tests.support.machine import Machine

STAMP = "date +%s.%N"
DEFAULTS = "spares = 1\n"  # as a user has them, where the tests' machine differs
numbers = itertools.count()


@contextmanager
def small_machine(playground, model):
    """With a repository of 200 files."""
    machine = Machine(playground, model)
    machine.configure(DEFAULTS)
    machine.commit({f"src/{n // 20}/file{n}.py": f"value = {n}\n" * 40 for n in range(200)})
    try:
        machine.cli("up")
        yield machine
    finally:
        machine.cli("down")  # at once, however long the queue is
        machine.configure("min_free_bytes = 1_000_000_000_000_000\n")  # and nothing more starts
        for job in machine.json("list", "--status", "running", "--limit", 1000):
            machine.api.wait(machine.api.cancel(job["id"]))
        machine.cli("down")


def submit(machine, prompt, agent="sh", **options):
    """By the API. Returns when it was sent, and the job's id."""
    checkout = inspect_checkout(machine.repo, None)
    body = {"prompt": prompt, "agent": agent, "repo": str(checkout.repo), "base": checkout.base, **options}
    body["submitter"] = {"environment": machine.env}
    began = time.time()
    return began, machine.transport.request("POST", "/jobs", body)["id"]


def started_after(machine, began, job_id, quiet_for=0.15):
    """In milliseconds, for a job that printed STAMP."""
    time.sleep(quiet_for)  # a follower's request would compete for the cores
    return (float(machine.wait(job_id)["result"]) - began) * 1000


def shell(machine, script, repo=None):
    options = {"cwd": repo or machine.repo, "env": machine.env, "capture_output": True, "text": True}
    return subprocess.run(["sh", "-ec", script], check=True, **options).stdout


def import_commits(machine, repo, commits, refs=()):
    """Adds commits to main, each a mapping of paths to texts, and points `refs` at the last. No file is written."""

    def data(text):
        return f"data {len(text)}\n{text}\n"

    with subprocess.Popen(["git", "fast-import", "--quiet"], cwd=repo, env=machine.env, stdin=-1, text=True) as git:
        for number, files in enumerate(commits):
            git.stdin.write(f"commit refs/heads/main\ncommitter Test <test@localhost> {1_700_000_000 + number} +0000\n")
            git.stdin.write(data("Change") + ("" if number else "from refs/heads/main^0\n"))
            git.stdin.writelines(f"M 644 inline {path}\n{data(text)}" for path, text in files.items())
        git.stdin.writelines(f"reset {ref}\nfrom refs/heads/main\n" for ref in refs)


def large_repo(machine, files):
    """Of 5.9 kB each. Its objects are made once in a run."""
    if not (template := machine.folder.parent / "large").exists():
        values = random.Random(0)
        lines = [f"value_{n:04} = compute({values.random():.15f}, limit={n % 10}, retries=3)\n" for n in range(10_000)]
        sources = {f"src/{n // 1000}/{n // 50}/file{n}.py": "".join(values.choices(lines, k=97)) for n in range(files)}
        import_commits(machine, machine.make_repo(template), [sources])
    machine.git("clone", "--quiet", template, repo := machine.folder / f"large{next(numbers)}")
    time.sleep(1)  # as in a checkout that has been there for a while, where git need not read every file again
    machine.git("update-index", "--refresh", cwd=repo)
    return repo
