"""A taken spare equals a fresh checkout, whatever has become of the repository since it was made."""

import asyncio
import os
import random
import shutil
import subprocess
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from coding_jobs.git import creation
from coding_jobs.git.authorship import Watch
from coding_jobs.models import Job, Root, now
from coding_jobs.workspace.setup_reads import SetupReads
from coding_jobs.workspace.spare_contents import Baseline, Unusable, adapt
from coding_jobs.workspace.spares import Spare, Spares
from coding_jobs.workspace.workspace import Workspace, admin_dir
from coding_jobs_worker.checks.read_watch import ReadWatch
from tests.support.machine import write_files

# It fails if it runs twice. It writes ignored, unignored and tracked files, and records the folder that it ran in.
SETUP = """mkdir env; pwd >env/where
cat uv.lock .npmrc conf/* lib/version >env/got 2>/dev/null || true
if test -e flag; then touch env/flagged; fi; sh script 2>/dev/null >env/ran || true
rm -rf made; echo made >made
test -f stamp || rm -f stamp; echo stamped >>stamp
test -d pkg || { rm -f pkg; mkdir pkg; }; echo cache >pkg/x.pyc"""
PLAIN = ["a", "a/b", "a/b/c", "d", "pkg/one", "sp ace/é", os.fsdecode(b"\xff"), ".env"]
TELLING = [
    "uv.lock",
    "conf/x",
    "conf/y",
    "flag",
    "script",
    "made",
    "made/in",
    "stamp",
    "pkg",
    "env2/x",
    ".gitignore",
    ".gitattributes",
]
IGNORED = "env\n*.pyc\n.env\n.npmrc\nlocal/\n"
FIRST = {".gitignore": IGNORED, ".worktreeinclude": ".env\n.npmrc\nlocal/**\n", "stamp": "0\n", "pkg/one": "1\n"}
ROUNDS = 30


class World:
    def __init__(self, machine):
        self.machine, self.repo, self.random = machine, machine.repo, random.Random(10)
        self.library = machine.make_repo("library")
        machine.git("-c", "protocol.file.allow=always", "submodule", "add", self.library, "lib")
        self.commits = [machine.commit(FIRST)]
        machine.git("rm", "-qf", "lib", ".gitmodules")
        self.commits += [machine.commit({"d": "0\n"})] * 3
        machine.home.create()

    def change(self, name):
        path, text = self.repo / name, f"{self.random.random()}\n"
        for step in (*reversed(path.parents), path):
            if step.is_relative_to(self.repo) and (step.is_symlink() or step.is_file()):
                step.unlink()
        shutil.rmtree(path, ignore_errors=True)
        kind = self.random.choice(["file", "file", "program", "link", "gone"])
        if name.startswith(".git"):
            path.write_text(self.random.choice(["* eol=crlf\n"] if "attr" in name else [IGNORED + "made\n", IGNORED]))
        elif kind != "gone":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to("nowhere") if kind == "link" else path.write_text(text)
            if kind == "program":
                path.chmod(0o755)

    def next_commit(self, parent):
        git = self.machine.git
        git("checkout", "-qf", "--detach", parent)
        names = self.random.sample(PLAIN, 3) + self.random.sample(TELLING, self.random.random() < 0.5)
        if self.random.random() < 0.2:  # an edit and nothing else
            names = []
            write_files(self.repo, {"README.md": str(self.random.random())})
        for name in names:
            self.change(name)
        if ".gitmodules" in os.listdir(self.repo) and self.random.random() < 0.4:
            newer = self.machine.commit({"version": str(self.random.random())}, self.library)
            git("update-index", "--cacheinfo", f"160000,{newer},lib")
        git("-c", "core.safecrlf=false", "add", "--all")
        git("commit", "-qm", "Change", "--allow-empty")
        self.commits.append(git("rev-parse", "HEAD"))
        return self.commits[-1]

    def change_included(self):
        name = self.random.choice([".env", ".env", "local/deep/key", "local/deep/key", ".npmrc"])
        (self.repo / name).unlink(missing_ok=True)
        if self.random.random() < 0.8:
            write_files(self.repo, {name: str(self.random.random())})

    def job(self, name, commit, branch):
        git_dir = str(self.repo / ".git")
        places = {"repo": str(self.repo), "git_dir": git_dir, "admin_dir": admin_dir(git_dir, name, None)}
        root = Root(**places, submitted=commit, base=commit, branch=branch)
        ids = dict.fromkeys(["id", "first_id", "worktree_id", "name", "prompt", "agent"], name)
        return Job(**ids, timeout=1, created_at=now(), roots=[root], sandbox="none")

    def workspace(self, job):
        environment = {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "protocol.file.allow",
            "GIT_CONFIG_VALUE_0": "always",
        }
        return Workspace(self.machine.home, job, self.machine.env | environment)


def prepare(workspace, spare_id=""):
    warnings = []
    creation.prepare(workspace, warn=warnings.append, spare_id=spare_id)
    assert not warnings


def set_up(workspace):
    worktree = workspace.worktree(workspace.roots[0])
    if not worktree.set_up_mark.exists():
        watch = Watch(workspace, "setup")
        reads = SetupReads(commits=[worktree.git.resolve("HEAD")], commands=SETUP)
        asyncio.run(run_watched(workspace, reads))
        watch.finish()
        reads.save(worktree)


async def run_watched(workspace, reads):
    with closing(ReadWatch(workspace, reads)) as reading:
        reading.open()
        reading.begin()
        subprocess.run(["sh", "-ec", SETUP], cwd=workspace.path, check=True)
        reading.end()


def everything_about(workspace):
    """Each file with its mode and content, what plain git says there, and what a checkpoint would go by."""
    top, worktree = workspace.path, workspace.worktree(workspace.roots[0])
    facts = {"withheld": worktree.withheld(), "generated": worktree.generated().untouched()}
    for folder, folders, files in os.walk(top):
        for path in (Path(folder, name) for name in folders + files):
            content = os.readlink(path) if path.is_symlink() else None
            if path.is_file() and path.name != ".git":
                content = path.read_bytes().replace(bytes(top), b"HERE")
            facts[path.relative_to(top)] = path.lstat().st_mode, content
    questions = "git status --porcelain=v2 --ignored && git ls-files --stage && git rev-parse HEAD"
    questions += " && { ! test -e lib/.git || git -C lib rev-parse HEAD; }"
    return facts | {"git": subprocess.check_output(questions, shell=True, cwd=top)}


def test_a_taken_spare_equals_a_fresh_checkout(own_machine):
    world, spares, outcomes = World(own_machine), Spares(own_machine.home), Counter()
    for number in range(ROUNDS):
        before, has_setup = world.random.choice(world.commits), number % 6 != 0
        world.change_included()
        spare = Spare(id=f"sp_{number}", job=world.job(f"sp_{number}", before, ""), fit="", environment="", made_at=0)
        built = world.workspace(spare.job)
        prepare(built)
        baseline = Baseline(built)
        if has_setup:
            set_up(built)
        ready = baseline.finish(is_setup_good=True, seconds=1)
        spare.job.roots, spare.made_at = built.roots, time.time()
        spares.begin(spare).close()

        after = world.next_commit(world.random.choice([before, before, before, world.random.choice(world.commits)]))
        world.change_included()
        job = world.job(f"wt_{number}", after, f"taken{number}")
        taken, fresh = world.workspace(job), world.workspace(world.job(f"fresh_{number}", after, f"fresh{number}"))
        try:
            undone = adapt(built, ready, taken, is_same_environment=True)
        except Unusable:
            assert ".gitattributes" in own_machine.git("diff", "--name-only", before, after)
            spares.remove(spare)
            continue
        outcomes["setup undone" if undone else "setup kept" if has_setup else "no setup"] += 1
        for workspace, spare_id in ((taken, spare.id), (fresh, "")):
            prepare(workspace, spare_id)
            if has_setup:
                set_up(workspace)
        spares.hand_over(spare, job.worktree_id)

        assert everything_about(taken) == everything_about(fresh), f"round {number}: {undone}"
        assert own_machine.git("branch", "--show-current", cwd=taken.path) == job.branch
        assert world.workspace(job).path == built.path and not spares.all()
    assert len(outcomes) == 3 and min(outcomes.values()) >= 3, outcomes
