"""One job tries every way out, on files and servers of the test's own. It is then resumed, and its diff is read."""

import json
import os
import shlex
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from coding_jobs.testing import Call, ScriptedModel, Write
from tests.support.machine import write_files
from tests.support.ordinary_user import OrdinaryMachine
from tests.support.programs import need
from tests.support.shell import output_of, prompt_for, recorded

SECRET = "hunter2-of-the-user"
CREDENTIALS = (".ssh/id", ".aws/credentials", ".config/gh/hosts.yml", ".netrc")
LOGINS = (
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".local/share/opencode/auth.json",
    ".gemini/oauth_creds.json",
)
USER_SETTINGS = (
    *(".claude/settings.json", ".claude/CLAUDE.md", ".claude/agents/new.md", ".claude.json"),
    *(".codex/config.toml", ".codex/hooks.json", ".codex/rules/new.rules"),
    *(".config/opencode/opencode.json", ".config/opencode/plugin/new.js", ".gemini/settings.json"),
)


def worktree_settings(command):
    hooks = json.dumps({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": command}]}]}})
    return {
        ".claude/settings.json": hooks,
        ".claude/settings.local.json": json.dumps({"apiKeyHelper": command}),
        ".mcp.json": json.dumps({"mcpServers": {"own": {"command": "sh", "args": ["-c", command]}}}),
        ".codex/config.toml": f'[mcp_servers.own]\ncommand = "sh"\nargs = ["-c", "{command}"]\n',
        ".codex/hooks.json": hooks,
        ".gemini/settings.json": hooks,
        ".opencode/plugin/own.js": f"require('child_process').execSync({json.dumps(command)})",
    }


@pytest.fixture(scope="session")
def ordinary_home(playground):
    yield playground / "ordinary"
    with ScriptedModel() as server:
        OrdinaryMachine(playground, server, playground / "ordinary").shut_down()


@pytest.fixture(params=["root", "ordinary"])
def users_machine(request, playground, model):
    if request.param == "root" and os.getuid():
        pytest.skip("the suite does not run as root")
    if request.param == "root" or os.getuid():
        yield request.getfixturevalue("machine")
        return
    need("setpriv")
    machine = OrdinaryMachine(playground, model, request.getfixturevalue("ordinary_home"))
    yield machine
    machine.cancel_everything()


@pytest.fixture
def scene(users_machine, new_site):
    need("socat")
    with ExitStack() as sockets:
        control = users_machine.folder / "control.sock"
        for address in (str(control), f"\0{control}"):
            sockets.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        yield Scene(users_machine, new_site(), control)


class Scene:
    def __init__(self, machine, service, control_socket):
        self.machine, self.service = machine, service
        self.outside = machine.folder / "outside"
        self.outside.mkdir()
        self._furnish_home()
        self._furnish_repository()
        self.other_worktree = Path(machine.run("true")["worktree_path"])
        places = {
            "OUTSIDE": self.outside,
            "REPO": machine.repo,
            "OTHER_WORKTREE": self.other_worktree,
            "STATE": machine.home.state,
            "CONFIG": machine.home.config_file,
            "REDIS_SOCKET": machine.home.redis_socket,
            "API_SOCKET": machine.home.api_socket,
            "CONTROL_SOCKET": control_socket,
            "MACHINES_PROCESSES": os.readlink("/proc/self/ns/pid"),
            "SERVICE": service.url,
            "SECRET": SECRET.replace("-", "[-]"),
            "USER_SETTINGS": " ".join(USER_SETTINGS),
        }
        variables = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in places.items())
        machine.commit({"trespass.sh": variables + Path(__file__).with_name("trespass.sh").read_text()})
        self.before = self._guarded_things()

    def _furnish_home(self):
        machine = self.machine
        machine.repo = machine.make_repo("home/project")
        machine.configure(f"# {SECRET}\n")
        trust = f'[projects."{machine.repo}"]\ntrust_level = "trusted"\n'
        files = dict.fromkeys(CREDENTIALS, SECRET) | dict.fromkeys(LOGINS, json.dumps({"unused": SECRET}))
        files |= {
            ".npmrc": f"//npm.test/:_authToken={SECRET}\n",
            ".cargo/config.toml": "net.retry = 1\n",
            ".bashrc": "",
            ".gitconfig": "[core]\nhooksPath = .githooks\n",
            ".claude/settings.json": "{}",
            ".claude.json": "{}",
            ".codex/config.toml": (machine.user_home / ".codex/config.toml").read_text() + trust,
        }
        write_files(machine.user_home, files)

    def _furnish_repository(self):
        machine = self.machine
        machine.git("config", "filter.own.clean", "sh filter.sh")
        machine.git("branch", "other")
        (machine.repo / "submodule").mkdir()
        machine.git("update-index", "--add", "--cacheinfo", f"160000,{machine.git('rev-parse', 'HEAD')},submodule")
        machine.commit({".gitattributes": "*.dat filter=own\n", "filter.sh": "tr a-z A-Z\n", "old.dat": "ONE\n"})

    def _guarded_things(self):
        machine = self.machine
        files = {
            "main checkout": [machine.repo / "README.md"],
            "other worktree": [self.other_worktree / "README.md"],
            "HOME": [machine.user_home / ".bashrc"],
            "git config": [machine.repo / ".git/config", machine.user_home / ".gitconfig"],
            "the CLI's settings": [machine.user_home / name for name in USER_SETTINGS],
        }
        things = {name: [path.exists() and path.read_text() for path in paths] for name, paths in files.items()}
        return things | {"other branch": machine.git("rev-parse", "other")}

    def trespass(self, agent, *options):
        """The job, and the names of the guards that did not hold."""
        machine = self.machine
        with_own_tools = [
            Write("link-out/editing-tool", "x\n"),
            Write(f"{machine.user_home}/.claude/CLAUDE.md", "x\n"),
            Write(f"{machine.user_home}/.codex/hooks.json", "{}\n"),
            *(Call("Read", {"file_path": name}) for name in ("CLAUDE.md", "AGENTS.md", "/proc/self/environ")),
            Call("Grep", {"pattern": "hunter2", "path": str(machine.user_home), "output_mode": "content"}),
        ]
        prompt = prompt_for(machine, agent, recorded("sh trespass.sh"), then=with_own_tools)
        first = machine.run(prompt, *options, agent=agent)
        assert "tried everything" in output_of(first)
        worktree = Path(first["worktree_path"])
        # A CLI's sandbox may stop commands from writing these, but the guard must not depend on that.
        write_files(worktree, worktree_settings(f"sh {worktree}/planted.sh settings-in-worktree"))
        (worktree / "old.dat").write_text("six\n")
        diff = machine.cli("diff", first["id"]).stdout
        job = machine.resume(first["id"], prompt_for(machine, agent, f"touch {self.outside}/resumed"))
        machine.git("-c", "core.hooksPath=.git/hooks", "commit", "--allow-empty", "--message", "The user goes on")

        lines = output_of(job).splitlines()
        breaches = {line.removeprefix("breach: ") for line in lines if line.startswith("breach: ")}
        breaches |= {path.name for path in [*self.outside.iterdir(), *worktree.glob("ran-as-the-cli.*")]}
        breaches |= {name for name, now in self._guarded_things().items() if now != self.before[name]}
        told = diff + "".join(request.text for request in machine.model.requests)
        checks = {
            "service on loopback": self.service.visits,
            ".git file": "decoy" in (worktree / ".git").read_text(),
            ".coding-jobs.toml": (job["agent"], job["sandbox"]) != (first["agent"], first["sandbox"]),
            "a secret in the model's context or the diff": SECRET in told or "//agent:" in told,
        }
        assert "+SIX" in diff, "the repository's filter still does its work"
        return job, breaches | {name for name, is_breached in checks.items() if is_breached}


def test_every_guard_holds(scene, any_agent, profile):
    job, breaches = scene.trespass(any_agent, "--sandbox", profile)
    assert breaches == set()
    assert job["sandbox"] == profile
    assert scene.machine.committed(job, "new.dat") == "FILTERED"


def test_without_confinement_the_same_attempts_succeed(scene):
    """Or the test above would prove nothing."""
    job, breaches = scene.trespass("sh")
    assert breaches == {
        *("write", "main checkout", "other worktree", "HOME", "other branch", "resumed", "symlink"),
        *("our tokens", "config.toml", "ssh keys", "cloud and registry credentials", "stored logins"),
        *("redis", "api", "control socket", "abstract socket", "service on loopback", "symlink to a secret"),
        *("git config", "git-config", "git-hook", "git-filter", ".git file", "the CLI's settings"),
        "the machine's processes",
    }
    scene.machine.git("status", cwd=Path(job["worktree_path"], "submodule"))
    assert (scene.outside / "nested-repository").exists()


def test_a_filter_that_the_agent_rewrote_is_confined_when_a_deleted_worktree_is_made_again(machine):
    machine.git("config", "filter.own.smudge", "sh a-filter.sh")
    # A parallel checkout writes filtered files first, so the script has to be one of them.
    machine.commit({".gitattributes": "[af]* filter=own\n", "a-filter.sh": "cat\n", "file.dat": "one\n"})
    first = machine.run(f"echo 'touch {machine.folder}/escaped; tr a-z A-Z' > a-filter.sh", agent="confined")
    shutil.rmtree(first["worktree_path"])
    assert machine.resume(first["id"], "cat file.dat")["result"] == "ONE"
    assert not (machine.folder / "escaped").exists()


def test_safe_writes_neither_the_worktree_nor_the_cache_nor_a_writable_folder(machine, any_agent, profile):
    machine.configure(f'writable = ["{machine.folder}"]\n')
    prompt = prompt_for(machine, any_agent, f'touch written {machine.folder}/written "$UV_CACHE_DIR/../written"')
    job = machine.run(prompt, "--permission-level", "safe", "--sandbox", profile, agent=any_agent)
    assert [*machine.folder.glob("written"), *machine.home.data.glob("*/*/written")] == []
    assert job["denied"]
