"""The commands that change a disk, each with what must hold after it has gone wrong and after it has run again."""

import os
import shutil
from pathlib import Path

from coding_jobs.workspace.spares import Spares
from tests.support.landing import files_in, install
from tests.support.machine import write_files
from tests.support.waiting import until

LARGE = "a line that is there to fill the file\n" * 300  # a full disk cuts it short
COMMITTED = {
    ".gitignore": "*.log\n.env\n",
    ".worktreeinclude": ".env\n",
    "a": "a\n",
    "folder/large": LARGE,
    "gone": "gone\n",
    "z": "z\n",
}
WORK = "echo job > a; sed -i s/fill/feed/ folder/large; rm -f gone; mkdir -p new; echo job | tee new/file z my.log"
RESULT = {"a": "job\n", "folder/large": LARGE.replace("fill", "feed"), "gone": None, "new/file": "job\n", "z": "job\n"}
USERS_OWN = {"README.md": "edited\n", "staged": "staged\n", "untracked": "mine\n", ".env": "secret\n"}


def changed(files, changes):
    return {path: text for path, text in (files | changes).items() if text is not None}


class Scenario:
    """Each round has a repository of its own, in which the user has uncommitted work."""

    within = ("run_command",)
    settings = ""
    agent = "sh"

    def __init__(self, machine):
        self.machine = machine
        machine.configure(self.settings)
        machine.commit(COMMITTED)
        self.add_to_repository()
        write_files(machine.repo, USERS_OWN)
        machine.git("add", "staged")
        self._template = machine.repo

    def add_to_repository(self):
        pass

    def begin(self, number):
        machine = self.machine
        machine.repo = Path(shutil.copytree(self._template, machine.folder / f"repo{number}", symlinks=True))
        self.prepare()
        self.before = self.checkout()

    def prepare(self):
        self.job = self.machine.run(WORK, agent=self.agent)
        self.path = Path(self.job["worktree_path"])
        write_files(self.path, {"by-hand": "by hand\n"})
        self.result, self.whole = RESULT | {"by-hand": "by hand\n"}, files_in(self.path)

    def checkout(self):
        git = self.machine.git
        return files_in(self.machine.repo), git("status", "--porcelain"), git("rev-list", "--count", "main")

    def run(self):
        return self.machine.cli(*self.command(), code=None)

    def check_after_fault(self, done, was_killed):
        assert self.checkout() == self.before
        self.check_result()

    def check_result(self):
        names = self.machine.cli("diff", self.job["id"], "--stat").stdout.splitlines()[:-1]
        assert sorted(line.split()[0] for line in names) == sorted(self.result)

    def run_again(self):
        self.machine.cli(*self.command())

    def check_worktree(self):
        self.machine.cli("worktree", "restore", self.job["id"])
        assert files_in(self.path) == self.whole
        assert self.machine.git("status", "--porcelain", cwd=self.path) == ""

    def end(self):
        """Nothing is left over, once the user is done with the result."""
        machine, home = self.machine, self.machine.home
        machine.cli("worktree", "remove", self.job["id"])
        assert [line for line in machine.git("worktree", "list").splitlines()[1:] if "/sp_" not in line] == []
        assert [lock for lock in (machine.repo / ".git").rglob("*.lock") if "/sp_" not in str(lock)] == []
        left = [*home.intents.iterdir(), *home.worktrees.glob("*"), *home.unfinished.glob("*")]
        assert [path for path in left if "wt_" in path.name] == []


class Remove(Scenario):
    def command(self):
        return "worktree", "remove", self.job["id"]

    def check_after_rerun(self):
        assert not self.path.exists()
        self.check_worktree()


class Restore(Scenario):
    def prepare(self):
        super().prepare()
        self.machine.cli("worktree", "remove", self.job["id"])

    def command(self):
        return "worktree", "restore", self.job["id"]

    def check_after_rerun(self):
        assert files_in(self.path) == self.whole
        self.check_result()


class Gc(Scenario):
    """It removes one worktree, and forgets the one that the user has dismissed."""

    settings = 'keep_records = "0.001s"\n'

    def prepare(self):
        self.dismissed = self.machine.run(WORK)
        self.machine.cli("worktree", "remove", self.dismissed["id"])
        super().prepare()

    def command(self):
        return "worktree", "gc", "--older-than", "0"

    def check_after_rerun(self):
        assert not self.path.exists()
        assert [job["id"] for job in self.machine.api.jobs()] == [self.job["id"]]
        assert not list(self.machine.home.kept.glob(f"{self.dismissed['worktree_id']}*"))
        self.check_worktree()

    def end(self):
        super().end()
        self.run_again()


class Merge(Scenario):
    def command(self):
        return "merge", self.job["id"]

    def intended(self):
        files, status, commits = self.before
        return changed(files, self.result), status, str(int(commits) + 1)

    def check_after_fault(self, done, was_killed):
        if was_killed:
            self.machine.cli("list", "--limit", "1")  # any command will do
        has_landed = self.checkout() != self.before
        assert self.checkout() == (self.intended() if has_landed else self.before)
        if not was_killed:
            assert ("merged into main" in done.stdout) == has_landed
            assert done.stderr if done.returncode else has_landed
        if not has_landed:
            self.check_result()

    def check_after_rerun(self):
        assert self.checkout() == self.intended()
        assert self.machine.show(self.job["id"])["merged"]["commit"] == self.machine.git("rev-parse", "main")
        assert not self.path.exists()
        self.check_worktree()


class MergeWithHook(Merge):
    """Only what differs from a plain merge."""

    within = ("Landing._run_hooks_and_checks",)

    def add_to_repository(self):
        install(self.machine.repo / ".git/hooks/pre-commit", "test -e new/file")


class Resolve(Scenario):
    """The agent is a command that passes over sentences, with a session's id put on its record."""

    within = ("bring_in_target",)
    settings = """agents.picky = { command = ["sh", "-c", "grep ^echo | sh"], sandbox = "none" }\n"""
    agent = "picky"

    def prepare(self):
        super().prepare()
        self.machine.store.redis.hset(f"cj:job:{self.job['id']}", "session_id", '"made-up"')
        write_files(self.machine.repo, {"a": "user\n", "later": LARGE, "y": "y\n"})
        self.machine.git("add", "later", "y")
        self.machine.git("commit", "--message", "Move on", "a", "later", "y")

    def command(self):
        return "merge", self.job["id"], "--resolve"

    def check_after_fault(self, done, was_killed):
        assert self.checkout() == self.before
        self.machine.cli("merge", self.job["id"], code=1)  # neither the conflict nor its markers land
        self.check_result()

    def run_again(self):
        if (latest := self.machine.api.worktree(self.job["id"]))["id"] == self.job["id"]:
            super().run_again()
        else:
            assert latest["name"].startswith("Resolve")

    def check_after_rerun(self):
        resolving = self.machine.wait(self.machine.api.worktree(self.job["id"])["id"])
        assert "\n- a" in resolving["prompt"]
        files = files_in(self.path)
        assert [line[:7] for line in files["a"].split("\n")] == ["<<<<<<<", "user", "=======", "job", ">>>>>>>", ""]
        assert files == self.whole | {"a": files["a"], "later": LARGE, "y": "y\n"}

    def run(self):
        done = super().run()
        self.machine.wait(self.machine.api.worktree(self.job["id"])["id"])
        return done


class Create(Scenario):
    """The runner's own steps. The command to run again is `resume`."""

    within = ("Runner._check_out", "Runner._checkpoint")
    result = RESULT

    def prepare(self):
        pass

    def run(self):
        self.job = self.machine.run(WORK, status=None)
        return self.job["error"]

    def check_after_fault(self, done, was_killed):
        assert self.checkout() == self.before
        shown = self.machine.cli("diff", self.job["id"], "--stat").stdout.splitlines()[:-1]
        assert sorted(line.split()[0] for line in shown) in ([], sorted(self.result))

    def run_again(self):
        self.job = self.machine.resume(self.job["id"], WORK)
        self.path = Path(self.job["worktree_path"])

    def check_after_rerun(self):
        committed = {**COMMITTED, "README.md": "hello\n", ".env": "secret\n", "my.log": "job\n"}
        assert {path: text for path, text in files_in(self.path).items() if path != ".coding-jobs.toml"} == changed(
            committed, self.result
        )
        assert sorted(self.machine.changed_files(self.job)) == sorted(self.result)
        self.check_result()


class SetUpAndVerify(Create):
    """Nothing that they write gets into the result."""

    within = ("set_up", "Watch.__init__", "Watch.finish", "Verifier.verify")

    def add_to_repository(self):
        setup, verify = "echo junk > junk; touch setup.log", "echo junk | tee README.md more-junk; rm .gitignore"
        self.machine.commit({".coding-jobs.toml": f'setup = "{setup}"\nverify = "{verify}"\n'})

    def check_after_rerun(self):
        assert sorted(self.machine.changed_files(self.job)) == sorted(self.result)
        self.check_result()


class ResumeRemoved(Create):
    within = ("Runner._check_out",)

    def prepare(self):
        self.job = self.machine.run(WORK)
        self.machine.cli("worktree", "remove", self.job["id"])

    def run(self):
        self.job = self.machine.resume(self.job["id"], "true", status=None)
        return self.job["error"]

    def check_after_fault(self, done, was_killed):
        Scenario.check_after_fault(self, done, was_killed)

    def run_again(self):
        self.job = self.machine.resume(self.job["id"], "true")
        self.path = Path(self.job["worktree_path"])


class TakeSpare(Create):
    """The spare is behind by a commit. A job with a slow setup orders the next, so all rounds share a repository."""

    within = ("Runner._check_out",)
    settings = "spares = 1\n"

    def add_to_repository(self):
        self._slow = self.machine.folder / "slow"
        self.machine.commit({".coding-jobs.toml": f'setup = "test ! -e {self._slow} || sleep 0.6"\n'})

    def begin(self, number):
        machine, spares = self.machine, Spares(self.machine.home)

        def commit(text):
            write_files(machine.repo, {"folder/large": text})
            machine.git("commit", "--allow-empty", "--message", "Change it", "folder/large")

        def is_ready():
            return [bool(spares.ready(spare)) for spare in spares.all()] == [True]

        commit(LARGE.upper())
        while not is_ready():
            self._slow.touch()
            job = machine.run("true")
            os.unlink(self._slow)
            machine.cli("worktree", "remove", job["id"])
            until(lambda: any(map(spares.ready, spares.all())))
        commit(LARGE)
        self.before = self.checkout()

    def end(self):
        super().end()
        self.machine.cli("worktree", "gc", "--older-than", "0")


SCENARIOS = [Create, SetUpAndVerify, ResumeRemoved, TakeSpare, Restore, Remove, Gc, Merge, MergeWithHook, Resolve]
