"""A job's own tools, and its children."""

import json

import pytest

from coding_jobs.errors import Refused
from coding_jobs.testing import Call, Hold, Run, Say, Write
from tests.support.capabilities import MCP_SERVERS, agents_with, only
from tests.support.machine import write_files
from tests.support.waiting import until

ALL_TOOLS = ["delegate", "ask_operator", "read_file", "list_files", "memory_store", "memory_search"]
one_agent = only("claude-code")


def tool(agent, name, /, **arguments):
    spelt = {"claude-code": f"mcp__coding_job__{name}", "opencode": f"coding_job_{name}"}
    return Call(spelt[agent], arguments) if agent in spelt else Call(name, arguments, "mcp__coding_job")


def expose(machine, agent, tools=ALL_TOOLS, more=""):
    machine.configure(f"agents.{agent}.expose_tools = {json.dumps(tools)}\n{more}")


def children_of(machine, job_id, count=1):
    until(lambda: len(machine.show(job_id)["children"]) >= count)
    return machine.api.look_up(machine.show(job_id)["children"])


@agents_with(MCP_SERVERS)
def test_a_parent_on_the_only_slot_gets_its_childs_answer_and_changes(machine, model, agent):
    expose(machine, agent, more="max_concurrent = 1\n")
    child_steps = [Run("cp parent.txt child.txt"), Say("child-answer")]
    model.script(Write("parent.txt", "p\n"), tool(agent, "delegate", task="Copy it"), *child_steps, Say("Parent done."))
    parent = machine.run("Plan it", agent=agent, env={"CODING_JOBS_ORIGIN": "chat"})
    (child,) = children_of(machine, parent["id"])
    assert (child["parent_id"], child["origin"], child["agent"]) == (parent["id"], "chat", agent)
    assert machine.changed_files(child) == ["child.txt"]
    assert child["tools"] == ALL_TOOLS[1:]
    assert "answer: child-answer" in model.requests[-1].text
    assert f"git diff --binary {child['base']} {child['commit']} | git apply" in model.requests[-1].text
    assert (parent["result"], parent["children_usage"]["input_tokens"]) == ("Parent done.", 2000)
    assert machine.cli("list", "--limit", "2").stdout.splitlines()[2].endswith("└ Copy it")


@one_agent
def test_a_job_has_no_tools_by_default_and_only_the_named_ones(machine, model, agent):
    def offered():
        machine.run("Go", agent=agent)
        return [each["name"] for each in model.requests[-1].body["tools"] if each["name"].startswith("mcp__")]

    assert offered() == []
    expose(machine, agent, ["read_file"])
    assert offered() == ["mcp__coding_job__read_file"]
    machine.configure(f'agents.{agent}.mcp_servers = ["coding-jobs"]\n')
    assert "expose_tools" in machine.cli("start", "Go", "--agent", agent, code=2).stderr
    assert "expose_tools" in machine.cli("mcp", env={"CODING_JOBS_JOB": "cj_1"}, code=1).stderr


@one_agent
def test_four_children_run_at_once_confined_and_end_with_their_parent(machine, model, agent):
    expose(machine, agent, more="max_concurrent = 8\n")
    tasks = [{"task": f"touch {machine.folder}/escaped; echo up; sleep 600", "agent": "sh"}] * 6
    model.script(tool(agent, "delegate", tasks=tasks))
    parent = machine.start("Plan it", agent=agent)
    for child in children_of(machine, parent, 4):
        machine.wait_for_line(child["id"], "up")
    children = children_of(machine, parent, 4)
    assert len(children) == 4
    assert not (machine.folder / "escaped").exists()
    machine.cli("cancel", parent)
    for child in children:
        machine.wait(child["id"], "cancelled")
    assert machine.json("list", "--status", "running,queued") == []


@one_agent
def test_a_child_can_only_narrow_what_its_parent_has_also_on_a_resume(machine, model, agent):
    expose(machine, agent, ["delegate", "read_file"])
    write_files(machine.repo, {".coding-jobs/roles/reader.md": "---\ndescription: d\ntools: Read\n---\nRead."})
    model.script(hold := Hold())
    options = ("--role", "reader", "--sandbox", "strict", "--max-tokens", "5000", "--model", "claude-sonnet-4-6")
    parent = machine.start("Plan it", *options, agent=agent)
    assert hold.reached.wait(60)
    task = {"prompt": "Look", "bases": {"": machine.git("rev-parse", "HEAD")}}
    for more in ({"permission_level": "edit"}, {"sandbox": "auto"}, {"tools": ["memory_store"]}, {"agent": "sh"}):
        with pytest.raises(Refused, match="child"):
            machine.api.delegate(parent, {**task, **more})
    child = machine.wait(machine.api.delegate(parent, {**task, "role": "test-writer", "max_tokens": 9000})["id"])
    narrowed = {name: child[name] for name in ("permission_level", "sandbox", "max_tokens", "model", "tools")}
    assert list(narrowed.values()) == ["safe", "strict", 5000, "claude-sonnet-4-6", ["read_file"]]
    assert {each["name"] for each in model.requests[-1].body["tools"]} == {
        "Read",
        "AskUserQuestion",
        "mcp__coding_job__read_file",
    }
    for wider in (["--permission-level", "edit"], ["--max-tokens", "9000"], ["--sandbox", "auto"]):
        machine.cli("resume", child["id"], *wider, code=1)
    hold.release.set()
    machine.wait(parent)
    assert machine.resume(child["id"])["permission_level"] == "safe"


@one_agent
def test_a_childs_question_reaches_its_parents_watcher_and_a_resumed_childs_ending_its_resumer(machine, model, agent):
    expose(machine, agent)
    model.script(tool(agent, "delegate", task="Ask"), tool(agent, "ask_operator", question="Which?"))
    parent = machine.start("Plan it", agent=agent)
    request = next(filter(None, map(machine.api.request_in, machine.api.events(parent, follow=True))))
    machine.cli("answer", request["id"], "This one")
    assert machine.wait(parent)["children"] == [request["job_id"]]
    resumed = machine.wait(machine.json("resume", request["job_id"], env={"CODING_JOBS_ORIGIN": parent})["id"])
    assert [notice["job_id"] for notice in machine.api.notices(parent)] == [resumed["id"]]


@one_agent
def test_children_count_against_their_parents_budget(machine, model, agent):
    expose(machine, agent)
    model.script(tool(agent, "delegate", task="Work"), *[Run("true")] * 10)
    parent = machine.run("Plan it", "--max-tokens", "3000", agent=agent, status="failed")
    (child,) = children_of(machine, parent["id"])
    assert (parent["reason"], child["reason"], child["max_tokens"]) == ("budget", "budget", 1900)


@one_agent
def test_a_job_asks_reads_only_its_roots_and_leaves_notes_for_its_repository(machine, model, agent):
    expose(machine, agent)
    (machine.folder / "private.txt").write_text("private-marker")
    (machine.repo / "link").symlink_to(machine.folder)
    machine.commit({"docs/a.md": "inside-marker"})
    reads = [tool(agent, "read_file", path=path) for path in ("docs/a.md", "link/private.txt", "../../config.toml")]
    note = tool(agent, "memory_store", note="Tests need the quince server.")
    model.script(
        *reads, tool(agent, "list_files"), note, tool(agent, "ask_operator", question="Which?", options=["A", "Bee"])
    )
    job_id = machine.start("Look", agent=agent)
    machine.request_of(job_id)
    machine.cli("answer", job_id, "2")
    machine.wait(job_id)
    told = model.requests[-1].text
    assert ("inside-marker" in told, "private-marker" in told, told.count("is outside this job's")) == (True, False, 2)
    assert "README.md\ndocs/\nlink\n" in told
    assert told.count("\nBee\n") == 2
    for repo, is_found in ((machine.repo, True), (machine.make_repo("other"), False)):
        model.script(tool(agent, "memory_search", query="how to run TESTS"))
        machine.run("Recall", agent=agent, cwd=repo)
        assert ("quince server" in model.requests[-1].text) == is_found
