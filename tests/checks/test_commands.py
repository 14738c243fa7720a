"""init, verify and exec."""

import re
import signal
import socket
import tomllib
import urllib.request
from pathlib import Path

import pytest

from coding_jobs.config.proposal import propose
from coding_jobs.reports import report
from tests.support.landing import reviewed
from tests.support.machine import write_files
from tests.support.packages import npm_project
from tests.support.programs import need
from tests.support.terminal import Terminal
from tests.support.waiting import until

PIP = "python3 -m venv .venv && .venv/bin/pip install --disable-pip-version-check"
PROJECT = '[project]\nname = "a"\n[project.optional-dependencies]\ntest = ["pytest"]\ndocs = ["x"]\n[build-system]\n'
SERVER = """import http.server, os, sys
class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(self.headers["Cookie"].encode())
open("junk", "w")
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Echo).serve_forever()
"""


@pytest.fixture(autouse=True)
def _sandbox():
    need("bwrap")


@pytest.mark.parametrize(
    ("files", "setup", "verify"),
    [
        ({"pyproject.toml": "[tool.ruff]"}, None, None),
        ({"pyproject.toml": PROJECT, "tests/test_a.py": ""}, f"{PIP} -e '.[test]' pytest", "python3 -m pytest"),
        (
            {"pyproject.toml": PROJECT, "uv.lock": 'name = "pytest"', "test_a.py": ""},
            "uv sync --frozen --extra test",
            "python3 -m pytest",
        ),
        (
            {"requirements.txt": "\ufeffdjango\r\n", "manage.py": ""},
            f"{PIP} -r requirements.txt",
            "python3 manage.py test",
        ),
        (
            {"package.json": '\ufeff{"scripts": {"test": "x"}}', "yarn.lock": ""},
            "yarn install --frozen-lockfile",
            "yarn run test",
        ),
        (
            {"package.json": '{"scripts": {"test": "echo no test specified"}}', "Makefile": "check: a\n"},
            None,
            "make check",
        ),
        (
            {"go.mod": "module a", "go.sum": "", "Gemfile": "", "spec/a": ""},
            "go mod download\nbundle install",
            "go test ./...\nbundle exec rspec",
        ),
    ],
)
def test_what_is_proposed(tmp_path, files, setup, verify):
    write_files(tmp_path, files)
    assert propose(tmp_path, "", {"HOME": str(tmp_path), "PATH": ""}) == (setup, verify)


def test_init_writes_only_what_it_has_proved(machine, registry):
    need("npm")
    file = machine.repo / ".coding-jobs.toml"
    assert "--verify" in machine.cli("init", code=1).stderr
    machine.commit(npm_project(registry) | {".gitignore": "node_modules\n"})
    refused = machine.cli("init", "--setup", "", "--verify", f"touch {machine.folder}/out || true\nexit 3", code=1)
    assert "exit code 3" in refused.stderr and not file.exists() and not (machine.folder / "out").exists()

    file.write_bytes(b"\xef\xbb\xbf# ours\r\nfix_rounds = 1\r\n")
    assert machine.json("init")["passed"]
    assert tomllib.loads(file.read_text()) == {"fix_rounds": 1, "setup": "npm ci", "verify": "npm run test"}
    assert file.read_text().startswith("# ours") and not (machine.repo / "node_modules").exists()

    stuck = machine.spawn("init", "--setup", "", "--verify", "echo waiting; sleep 600")
    until(lambda: stuck.stderr.readline() == "waiting\n")
    stuck.send_signal(signal.SIGINT)
    stuck.communicate()
    assert (stuck.returncode, machine.git("worktree", "list").count("\n")) == (130, 0)
    assert "npm ci" in file.read_text()


def test_verified_is_said_only_of_the_commit_that_was_checked(machine):
    job = machine.run("echo right > a", "--verify", "grep right a", agent="confined")
    job_id, worktree = job["id"], Path(job["worktree_path"])

    def said():
        listed = next(line for line in machine.cli("list").stdout.splitlines() if job_id in line)
        card = machine.transport.request("GET", f"/cards/{job_id}")["card"]["verdict"]
        return ["verified at" in listed, card.startswith("verified"), "verify: passed" in report(machine.show(job_id))]

    assert f"verified at {job['commit'][:7]}" in machine.cli("list", "--limit", "1").stdout and all(said())
    (worktree / "a").write_text("wrong\n")
    assert machine.json("show", job_id)["is_edited"]
    assert machine.transport.request("GET", f"/review/{job_id}")["job"]["verdict"] == "not verified"
    assert not any(said()) and f"coding-jobs verify {job_id}" in machine.cli("show", job_id).stdout
    assert machine.cli("verify", job_id, code=1).stdout.startswith(f"{job_id} is red")

    (worktree / "a").write_text("right again\n")
    machine.cli("worktree", "remove", job_id)
    record = machine.json("verify", job_id)
    assert record["commit"] == machine.git("rev-parse", job["branch"]) != job["commit"] and all(said())
    machine.cli("verify", job_id, "grep again a")
    later = machine.resume(job_id, "echo again, but other > a")
    assert not any(said()) and reviewed(machine)[later["id"]]["checks"][0]["command"] == "grep again a"
    assert "has no check" in machine.cli("verify", machine.run("touch b")["id"], code=2).stderr


def test_an_edit_in_any_root_outdates_the_check(machine):
    other = machine.make_repo("other")
    job = machine.run("touch repo/a", "--root", f"other={other}", "--verify", "true")
    write_files(Path(job["worktree_path"]), {"other/b": ""})
    machine.cli("worktree", "remove", job["id"])
    assert "not verified" in machine.cli("list", "--limit", "1").stdout


def test_exec_runs_confined_and_leaves_the_result_alone(machine):
    write_files(machine.user_home, {"diary": "private"})
    job = machine.run("echo job > a", "--verify", "true", agent="confined")
    script = 'cat a - ~/diary; echo "$1" >&2; echo junk | tee a b >/dev/null; exit 7'
    done = machine.cli("exec", job["id"], "--", "sh", "-c", script, "sh", "two words; $x", input="typed\n", code=7)
    assert done.stdout == "job\ntyped\n" and "two words; $x\n" in done.stderr and "put back (a, b)" in done.stderr
    assert not reviewed(machine)[job["id"]]["is_edited"]
    assert "not found" in machine.cli("exec", job["id"], "--", "sh", "-c", "touch c; no-such", code=127).stderr
    assert machine.git("show", f"refs/coding-jobs/undone/{job['id']}^2:b") == "junk"
    machine.cli("worktree", "remove", job["id"])
    machine.cli("exec", job["id"], "--keep-changes", "--", "touch", "kept")
    assert machine.changed_files(job) == ["a", "kept"]


def test_a_check_cannot_count_on_what_exec_has_built(machine):
    machine.commit({".gitignore": "out\n"})
    job = machine.run("touch a", "--verify", "test -e out", "--fix-rounds", "0", status="failed")
    machine.cli("exec", job["id"], "--", "touch", "out")
    machine.cli("verify", job["id"], code=1)


def test_ctrl_c_in_a_shell_under_exec_stops_only_its_command(machine):
    job = machine.run("touch a", agent="confined")
    terminal = Terminal(machine, "exec", job["id"], "--", "bash", "--norc")
    terminal.type("sh -c 'echo $((6 * 7)) >/dev/tty; exec sleep 600'\n")
    terminal.read_until("42\r")
    terminal.type("\x03")
    terminal.read_until("^C")
    terminal.type("stty size; exit 7\n")
    shown = terminal.finish()
    assert (terminal.process.returncode, "50 160" in shown, "job control" in shown) == (7, True, False)


def test_a_server_under_exec_answers_on_the_machine_until_ctrl_c(machine):
    machine.commit({"server.py": SERVER})
    jobs = [machine.run("touch a", agent="confined") for _ in range(2)]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    servers = [machine.spawn("exec", job["id"], "--", "python3", "-S", "server.py", port) for job in jobs]
    try:
        urls = {re.search(r"http://\S+", each.stderr.readline())[0] for each in servers}
        assert len(urls) == 2 and f"http://localhost:{port}" in urls
        for url in urls:
            request = urllib.request.Request(url, headers={"Cookie": "theirs=1; coding_jobs_0a=secret"})
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()
            assert answer.startswith(b"theirs=1") and b"secret" not in answer
        assert "in use" in machine.cli("merge", jobs[0]["id"], code=1).stderr
    finally:
        for server in servers:
            server.send_signal(signal.SIGINT)
            server.communicate()
    assert [server.returncode for server in servers] == [130, 130]
    assert [machine.processes_of(job["id"]) for job in jobs] == [[], []]
    assert machine.git("status", "--porcelain", cwd=jobs[0]["worktree_path"]) == ""
