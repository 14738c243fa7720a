"""Other programs that do part of our work, each with the machine's empty environment and own HOME."""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

from coding_jobs.testing.model import MADE_UP_KEY
from tests.bench.jobs import numbers
from tests.support.programs import PATH
from tests.support.waiting import until

_MARK = "BENCH_PEER"


class Peer:
    program = ""

    def __init__(self, machine, path):
        self.machine, self.path = machine, path
        self.folder = machine.folder / self.program
        self.folder.mkdir()
        self.env = {**machine.env, _MARK: str(self.folder), "TMPDIR": str(self.folder)}

    @classmethod
    @contextmanager
    def on(cls, machine):
        """None if it is not installed."""
        if not (path := shutil.which(cls.program, path=PATH) or shutil.which(cls.program)):
            yield None
            return
        peer = cls(machine, path)
        try:
            peer.start()
            yield peer
        finally:
            peer.stop()

    def start(self):
        pass

    def stop(self):
        while left := self.processes():
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.02)

    def processes(self):
        """Those that were started from here, whose environment says so."""
        everything = psutil.process_iter(["environ"])
        return [each for each in everything if (each.info["environ"] or {}).get(_MARK) == str(self.folder)]

    def call(self, *arguments, repo=None, check=True):
        argv, cwd = [self.path, *map(str, arguments)], repo or self.machine.repo
        return subprocess.run(argv, cwd=cwd, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, check=check)


class Queue(Peer):
    """It runs scripts, so each makes its own worktree and commit."""

    def job(self, command, among_others=False):
        """Returns the worktree. Beside it appears a file `.done` once the commit is made."""
        path = self.folder / f"{self.program}{next(numbers)}"
        add = f"git worktree add -q -b {path.name} {path} && cd {path}"
        if among_others:  # without the lock, adds fail on each other's half-written files
            add = f"flock {self.folder}/lock {add.replace('-q', '-q --no-checkout', 1)} && git reset -q --hard"
        self.add(f"{add} && {command} && git add -A && git commit -qm Work && touch {path}.done")
        return path

    def finished_at(self, worktree):
        done = worktree.with_suffix(".done")
        until(done.exists, 120)
        return done.stat().st_mtime


class Pueue(Queue):
    program = "pueue"

    def start(self):
        self.env["XDG_RUNTIME_DIR"] = str(self.folder)
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        self.daemon = subprocess.Popen([f"{self.path}d"], env=self.env, **quiet)
        until(lambda: self.call("parallel", 4, check=False).returncode == 0)

    def stop(self):
        super().stop()
        self.daemon.wait()

    def add(self, script):
        self.call("add", script)

    def cancel(self):
        self.call("kill", "--all")


class TaskSpooler(Queue):
    program = "tsp"

    def start(self):
        self.env |= {"TS_SOCKET": str(self.folder / "socket"), "TS_SLOTS": "4", "TS_MAXCONN": "500"}
        self.call("-S", 4)

    def add(self, script):
        self.call("sh", "-c", script)

    def cancel(self):
        self.call("-k")


class Claude(Peer):
    program = "claude"

    def start(self):
        self.env |= {"ANTHROPIC_API_KEY": MADE_UP_KEY, "ANTHROPIC_BASE_URL": self.machine.model.url}
        self.env |= {"HOME": str(self.folder), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    def trust(self, repo):
        answers = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [MADE_UP_KEY[-20:]]}}
        answers["projects"] = {str(repo): {"hasTrustDialogAccepted": True}}
        (self.folder / ".claude.json").write_text(json.dumps(answers))

    def daemon(self):
        return next(each for each in self.processes() if each.cmdline()[1:3] == ["daemon", "run"])


def first_request(model, prompt):
    """When the model was first given this prompt along with tools, and so not just asked for a title."""
    return until(lambda: next((r.at for r in model.requests if r.body.get("tools") and prompt in r.text), None))
