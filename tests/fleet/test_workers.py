"""Joining, placement, draining and moving."""

import re
import shlex
import socket

import psutil

from coding_jobs.testing import Call, Run, Say, Write
from tests.support.fleet import Service, kill_all_of
from tests.support.machine import AGENTS, Machine
from tests.support.programs import ROOT, need
from tests.support.waiting import until

_WAIT_FOR_GO = "echo started >> starts; until [ -e go ]; do sleep 0.02; done; cat starts"


def test_the_walkthrough_of_a_laptop_and_a_build_box(playground, model):
    """The commands are those in the docs, with this host's loopback for the box and a shell for the agent."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/fleet.md").read_text(), re.DOTALL)
    on_box, on_laptop = ([shlex.split(line, comments=True) for line in block.splitlines()] for block in blocks[:2])
    box, laptop = Machine(playground, model), Machine(playground, model)
    box.configure('agent = "confined"\n')
    (laptop.repo / "form.py").write_text("uncommitted\n")
    services = [Service(box, *on_box[0][1:-1], "127.0.0.1:0", "--tls")]
    try:
        url = services[0].wait_until(lambda: re.match(r"https://\S+\n", services[0].log.read_text()))[0].strip()
        services.append(Service(box, *on_box[1][1:]))
        token = box.cli(*on_box[2][1:]).stdout
        assert "as ann (admin)" in laptop.cli(*on_laptop[0][1:-1], url, input=token).stdout
        job_id = laptop.cli("start", "cp form.py checked.py", on_laptop[1][-1].rstrip(")")).stdout.strip()
        for command in on_laptop[2:]:
            laptop.cli(*(job_id if word == "$id" else word for word in command[1:]))
        assert laptop.git("show", "main:checked.py") == "uncommitted"
        assert not (laptop.home.state / "stack.json").exists()
        assert "on box" in laptop.cli("status").stdout
        assert "its workers run" in laptop.cli("doctor").stdout
        laptop.cli("leave")
        assert laptop.json("status", code=3)["url"] is None
    finally:
        for service in services:
            service.kill()
        kill_all_of(box)
        box.cli("down")


def test_what_cannot_be_trusted_or_reached_is_refused(fleet, playground, model):
    stranger, token = Machine(playground, model), fleet.token("bob", "member")
    with socket.create_server(("127.0.0.1", 0)) as closed:
        nowhere = f"https://127.0.0.1:{closed.getsockname()[1]}"
    for url, given, code, cause in (
        (fleet.url, token[:-4] + "0000", 1, "is not the dispatcher that made this token"),
        (fleet.url, token.partition(".")[0], 1, "certificate"),
        (fleet.url, "cjt_wrong." + token.partition(".")[2], 1, "wrong or revoked"),
        (nowhere, token, 3, "does not answer"),
        ("box:8443", token, 2, "not a dispatcher's address"),
        ("http://box.invalid:8443", token, 2, "--plain-http"),
    ):
        assert cause in stranger.cli("join", url, input=given, code=code).stderr
    assert "has no dispatcher" in stranger.cli("worker", code=2).stderr
    assert "CODING_JOBS_TOKEN is not" in stranger.cli("list", env={"CODING_JOBS_URL": fleet.url}, code=2).stderr
    by_variables = {"CODING_JOBS_URL": fleet.url, "CODING_JOBS_TOKEN": token}
    assert stranger.json("list", env=by_variables) == []
    assert "needs an admin's token" in stranger.cli("worker", env=by_variables, code=1).stderr
    assert "Another machine has a worker a" in fleet.client().cli("worker", "--name", "A", code=1).stderr
    assert "on this machine already" in fleet.workers["a"].machine.cli("worker", "--name", "a", code=1).stderr
    assert not (stranger.home.state / "stack.json").exists()


def test_a_job_waits_with_the_reason_until_a_worker_can_run_it(fleet, laptop):
    assert laptop.run("true", "--on", "GPU")["worker"] == "a"
    nowhere = laptop.cli("start", "true", "--agent", "sh", "--on", "arm")
    assert "a is not named or labelled arm" in nowhere.stderr
    assert "No worker can run it now" in laptop.cli("show", nowhere.stdout.strip()).stdout
    job_id = laptop.start("echo ran", agent="special")
    assert "b has no agent special" in laptop.show(job_id)["waiting_for"]
    machine = fleet.workers["b"].machine
    machine.configure('agents.special.command = ["sh"]\n')
    try:
        assert laptop.wait(job_id)["worker"] == "b"
    finally:
        machine.configure()
    assert re.search(r"a +ready +0 of 2 +gpu +claude-code, .*sh", laptop.cli("workers", "list").stdout)


def test_scale_and_drain_limit_what_a_worker_takes(fleet, laptop):
    laptop.cli("workers", "scale", "a", "1")
    try:
        first, second = (laptop.start(_WAIT_FOR_GO, "--on", "a") for _ in range(2))
        until(lambda: laptop.show(first)["phase"] == "agent")
        assert "1 of 1 are busy" in laptop.show(second)["waiting_for"]
        drained = laptop.json("workers", "drain", "a", "--move")
        assert "is a command" in drained["staying"][first]
        laptop.cli("cancel", first)
        assert "a is draining" in laptop.show(second)["waiting_for"]
        assert laptop.run("true")["worker"] == "b"
        assert "is draining" in laptop.cli("move", second, "--to", "a", code=1).stderr
        laptop.cli("workers", "drain", "a", "--undo")
        until(lambda: laptop.show(second)["status"] == "running")
    finally:
        laptop.cli("workers", "scale", "a", "2")
    assert "There is no worker" in laptop.cli("workers", "scale", "zz", "1", code=2).stderr
    assert "still running" in laptop.cli("workers", "remove", "a", code=1).stderr


def test_a_running_job_moves_with_its_files_and_shows_its_diff_meanwhile(fleet, laptop):
    def worktree_on(name):
        return fleet.workers[name].machine.home.worktrees / laptop.show(job_id)["worktree_id"]

    def wait_for_start(name, count):
        starts = worktree_on(name) / "starts"
        until(lambda: starts.exists() and len(starts.read_text().split()) == count)

    laptop.cli("workers", "drain", "b")
    job_id = laptop.start(_WAIT_FOR_GO, "--failover")
    wait_for_start("a", 1)
    assert "+started" in laptop.cli("diff", job_id).stdout
    laptop.cli("workers", "drain", "b", "--undo")
    assert "starts again there" in laptop.cli("move", job_id, "--to", "b").stderr
    wait_for_start("b", 2)
    assert not [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(worktree_on("a"))]
    assert laptop.json("workers", "drain", "b", "--move")["moving"] == [job_id]
    wait_for_start("a", 3)
    (worktree_on("a") / "go").touch()
    job = laptop.wait(job_id)
    assert [attempt["worker"] for attempt in job["attempts"]] == ["a", "b", "a"]
    assert job["late_commits"] == []
    numbers = [event["seq"] for event in laptop.api.events(job_id, follow=False)]
    assert numbers == list(range(1, len(numbers) + 1))
    assert "has ended" in laptop.cli("move", job_id, "--to", "b", code=1).stderr


def test_a_child_runs_on_its_parents_files_and_its_commit_comes_to_the_parent(fleet, laptop):
    need(*AGENTS["claude-code"])
    fleet.hub.configure('agents.claude-code.expose_tools = ["delegate"]\n')
    try:
        tasks = [{"task": f"cp parent.txt child{n}.txt", "agent": "sh"} for n in range(3)]
        look = Run("git log --all --format= --name-only | sort -u | grep -c child")
        fleet.model.script(
            Write("parent.txt", "p\n"), Call("mcp__coding_job__delegate", {"tasks": tasks}), look, Say("Done.")
        )
        parent = laptop.run("Plan it", agent="claude-code")
    finally:
        fleet.hub.configure()
    children = laptop.api.look_up(parent["children"])
    assert {(child["status"], child["owner"]) for child in children} == {("succeeded", "ann")}
    assert {child["worker"] for child in children} == {"a", "b"}
    assert "3" in parent["tail"]
