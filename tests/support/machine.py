"""A user's machine: an empty HOME, a repository, and an installation that is driven as a user would."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from coding_jobs.api import Api
from coding_jobs.home import Home
from coding_jobs.plan import JOB_VARIABLE
from coding_jobs.states import UNFINISHED
from coding_jobs.store import Store
from coding_jobs.transport import Transport
from tests.support.forked_cli import can_fork, run_forked
from tests.support.programs import PATH, path_without
from tests.support.waiting import until

# Each agent -> the programs that a confined job of it needs.
AGENTS = {
    "claude-code": ("claude", "bwrap"),
    "codex": ("codex", "bwrap"),
    "opencode": ("opencode", "bwrap"),
    "gemini": ("gemini", "bwrap"),
}
# `sh` runs its prompt unconfined and `confined` runs it in the sandbox.
_COMMAND_AGENTS = 'agents.sh.command = ["sh"]\nagents.sh.sandbox = "none"\nagents.confined.command = ["sh"]\n'
CODING_JOBS = str(Path(sys.executable).with_name("coding-jobs"))


class Machine:
    identity = "[user]\nname = Test\nemail = test@localhost\n"
    forks_cli = False  # the tests switch it on; a benchmark must not

    def __init__(self, playground, model, home=None):
        self.folder = Path(tempfile.mkdtemp(dir=playground))
        self.model = model
        self.home = Home.at(home or self.folder / "jobs")
        self.user_home = self.folder / "home"
        self.env = {
            "PATH": PATH,
            "HOME": str(self.user_home),
            "CODING_JOBS_HOME": str(self.home.data),
            "LANG": "C.UTF-8",
            "RES_OPTIONS": "attempts:0",  # no name is looked up beyond /etc/hosts
        }
        self.env |= model.no_other_hosts()
        self.transport = Transport(self.home, revive=lambda: None)
        self.api = Api(self.transport)
        self.scripted_agents = model.set_up_agents(self.user_home)
        (self.user_home / ".gitconfig").write_text(self.identity)
        self.configure()
        self.repo = self.make_repo("repo")

    def configure(self, lines="", scripted_agents=True):
        """Write config.toml. Use dotted keys, such as `agents.codex.hooks = []`."""
        self.home.data.mkdir(exist_ok=True)
        lines = lines if "spares" in lines else f"spares = 0\n{lines}"  # on a busy machine any checkout can be slow
        self.home.config_file.write_text(_COMMAND_AGENTS + (self.scripted_agents if scripted_agents else "") + lines)

    def make_repo(self, name, *init_options):
        repo = self.folder / name
        self.git("init", "--quiet", "--initial-branch=main", *init_options, str(repo), cwd=self.folder)
        self.commit({"README.md": "hello\n"}, repo)
        return repo

    def commit(self, files, repo=None):
        repo = repo or self.repo
        write_files(repo, files)
        self.git("add", "--all", cwd=repo)
        self.git("commit", "--quiet", "--message", "Add " + ", ".join(list(files)[:3]), cwd=repo)
        return self.git("rev-parse", "HEAD", cwd=repo)

    def git(self, *arguments, cwd=None):
        argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost", *map(str, arguments)]
        done = subprocess.run(argv, cwd=cwd or self.repo, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def spawn(self, *arguments, cwd=None, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        argv, environment = [CODING_JOBS, *map(str, arguments)], {**self.env, **(env or {})}
        return subprocess.Popen(argv, cwd=cwd or self.repo, env=environment, text=True, **options)

    def cli(self, *arguments, code=0, input=None, **options):
        """Run a command, and check its exit code unless `code` is None."""
        is_plain = input is None and options.keys() <= {"cwd", "env"} and self.spawn.__func__ is Machine.spawn
        if self.forks_cli and is_plain and can_fork():
            environment = {name: str(value) for name, value in (self.env | (options.get("env") or {})).items()}
            exit_code, stdout, stderr = run_forked([*map(str, arguments)], options.get("cwd") or self.repo, environment)
        else:
            process = self.spawn(*arguments, **options, **({} if input is None else {"stdin": subprocess.PIPE}))
            (stdout, stderr), exit_code = process.communicate(input), process.returncode
        assert "Traceback" not in stderr, stderr
        assert code in (None, exit_code), f"{arguments}: exit {exit_code}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(arguments, exit_code, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def start(self, prompt, *arguments, agent="sh", **options):
        return self.cli("start", prompt, "--agent", agent, *arguments, **options).stdout.strip()

    def show(self, job_id):
        return self.api.show(job_id)

    def wait(self, job_id, status="succeeded"):
        """The job once it has ended, which must be with `status` unless that is None."""
        self.api.wait(self.show(job_id), time.monotonic() + 120)
        job = self.show(job_id)
        assert status in (None, job["status"]), f"{job['status']} ({job['reason']})\n" + "\n".join(job["tail"])
        return job

    def run(self, prompt, *arguments, status="succeeded", **options):
        return self.wait(self.start(prompt, *arguments, **options), status)

    def resume(self, job_id, *arguments, status="succeeded", **options):
        return self.wait(self.cli("resume", job_id, *arguments, **options).stdout.strip(), status)

    def log(self, job_id):
        return "\n".join(event["text"] for event in self.api.events(job_id, follow=False) if event["text"])

    def wait_for_line(self, job_id, line):
        until(lambda: line in self.show(job_id)["tail"])

    def request_of(self, job_id):
        return until(lambda: self.show(job_id)["request"])

    def without_sandbox(self):
        """Variables under which bubblewrap is missing, so that every command needs approval."""
        folder = self.folder / "no-bwrap"
        return {"PATH": str(folder) if folder.exists() else path_without(folder, "bwrap")}

    def wait_for_file(self, job_id, name):
        path = self.home.worktree(self.show(job_id)["worktree_id"]) / name
        until(path.exists)
        return path

    def committed(self, job, path):
        return self.git("show", f"{job['branch']}:{path}", cwd=job["repo"])

    def changed_files(self, job):
        return self.git("diff", "--name-only", job["base"], job["branch"], cwd=job["repo"]).split()

    def service(self, name):
        return psutil.Process(next(s["pid"] for s in self.json("up")["services"] if s["name"] == name))

    def runner(self, job_id):
        return psutil.Process(until(lambda: self.show(job_id)["attempts"])[-1]["runner_pid"])

    @property
    def store(self):
        return Store(self.home.redis_url())

    def processes_of(self, job_id):
        """Whatever works in the job's worktree or carries its marker."""
        worktree = str(self.home.worktree(self.show(job_id)["worktree_id"]))
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.cwd().startswith(worktree) or process.environ().get(JOB_VARIABLE) == job_id:
                    found.append(process)
        return found

    def cancel_everything(self):
        if (self.home.state / "stack.json").exists():
            for job in [self.api.cancel(job["id"]) for job in self.api.jobs(UNFINISHED)]:
                self.api.wait(job)

    def shut_down(self):
        if self.home.state.exists():
            self.configure()
            self.cli("down", "--cancel", cwd=self.folder, code=None)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
