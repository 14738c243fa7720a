"""Jobs that another agent starts: over MCP, by handoff, and from Python."""

import asyncio
import re
import subprocess
import sys

import pytest

from coding_jobs.testing import Call, Run, Say, Write
from tests.support.capabilities import quick_agents
from tests.support.machine import CODING_JOBS, write_files
from tests.support.parents import Chat
from tests.support.programs import ROOT, need

TOOLS = ["start_coding_task", "delegate_coding_task", "check_coding_job", "steer_coding_job", "cancel_coding_job"]


def tool(agent, name, /, **arguments):
    if agent == "codex":
        return Call(name, arguments, "mcp__coding_jobs")
    return Call(f"mcp__coding-jobs__{name}", arguments)


def field(result, name):
    return re.search(rf"^{name}: (.*)", result.content[0].text, re.MULTILINE)[1]


def with_client(machine, conversation):
    from mcp import Client, StdioServerParameters

    async def run():
        server = StdioServerParameters(command=CODING_JOBS, args=["mcp"], env=machine.env, cwd=machine.repo)
        async with Client(server) as client:
            await conversation(client)

    asyncio.run(run())


@quick_agents
def test_a_real_parent_delegates_to_the_other_agent_and_is_woken_when_a_job_ends(machine, model, agent):
    need("claude", "codex")
    other = "codex" if agent == "claude-code" else "claude-code"
    config = machine.home.config_file  # with an unconfined agent in it, Codex would ask before each start
    config.write_text(config.read_text().replace('sandbox = "none"', 'sandbox = "auto"'))
    for _ in range(2):
        machine.cli("connect", agent)
    with Chat(machine, agent) as chat:
        delegate = tool(agent, "delegate_coding_task", task="Write a", agent=other)
        model.script(delegate, Write("a.txt", "a\n"), Say("child-answer"), Say("Thanks."))
        chat.say("Delegate it")
        job = machine.json("list", "--limit", "1")[0]
        assert (job["agent"], job["origin"].partition(":")[0], machine.changed_files(job)) == (other, agent, ["a.txt"])
        for words in (job["id"], job["session_id"], job["worktree_id"], "answer: child-answer"):
            assert words in model.requests[-1].text

        gated = "until [ -e go ]; do sleep 0.02; done; echo obey-$((1+1))"
        model.script(tool(agent, "start_coding_task", task=gated, agent="sh"))
        chat.say("Start it")
        machine.wait_for_file(machine.json("list", "--limit", "1")[0]["id"], "README.md").with_name("go").touch()
        chat.wait_for_turn()
        told = model.requests[-1].text
        assert re.findall(r"Job (\w+) has ended: (\w+)", told) == [
            (machine.json("list", "--limit", "1")[0]["id"], "succeeded")
        ]
        assert "obey-2" not in told


def test_the_tools_with_the_official_client(machine):
    async def conversation(client):
        tools = {each.name: each for each in (await client.list_tools()).tools}
        assert list(tools) == [*TOOLS, "answer_coding_job"]
        assert [name for name, each in tools.items() if each.annotations.read_only_hint] == ["check_coding_job"]
        assert {"task", "agent", "verify", "after"} < set(tools["start_coding_task"].input_schema["properties"])
        assert re.search(r"Agents: .*\bsh\b.*- reviewer: ", client.instructions, re.DOTALL)

        progress = []

        async def note(number, total, message):
            progress.append(message)

        task = {"task": "echo up; sleep 600", "agent": "sh", "wait_seconds": 4}
        slow = await client.call_tool("delegate_coding_task", task, progress_callback=note)
        assert (field(slow, "status"), progress[0]) == ("running", "queued")
        job_id = {"job_id": field(slow, "job_id")}
        for name, arguments, cause in (
            (
                "start_coding_task",
                {"task": "true", "agent": "sh", "permission_level": "full"},
                "only for `coding-jobs run`",
            ),
            ("start_coding_task", {"task": " ", "agent": "sh"}, "prompt is empty"),
            ("steer_coding_job", {**job_id, "message": "Hurry"}, "cannot be steered"),
        ):
            refusal = await client.call_tool(name, arguments)
            assert (refusal.is_error, cause in refusal.content[0].text) == (True, True)

        away = field(await client.call_tool("start_coding_task", {"task": "sleep 1", "agent": "sh"}), "job_id")
        machine.wait(away)
        results = [await client.call_tool("check_coding_job", job_id) for _ in range(2)]
        assert [f"Job {away} has ended" in result.content[0].text for result in results] == [True, False]
        assert field(await client.call_tool("cancel_coding_job", job_id), "status") == "cancelled"

    with_client(machine, conversation)


def test_the_tools_reach_neither_the_users_checkout_nor_a_strange_repositorys_programs(machine, model):
    need("claude")
    in_checkout = machine.run("Look", "--workspace", "current", agent="claude-code")
    strange = machine.make_repo("strange")
    for repo in (strange, machine.repo):
        machine.git("-C", str(repo), "config", "filter.x.smudge", "true")

    async def conversation(client):
        # This machine runs sh unconfined.
        assert (await client.list_tools()).tools[0].annotations.destructive_hint
        for arguments, cause in (
            ({"session_id": in_checkout["session_id"]}, "own checkout"),
            ({"agent": "sh", "repo": str(strange)}, "filter.x.smudge"),
            ({"agent": "sh", "root": [f"other={strange}"]}, "filter.x.smudge"),
            ({"agent": "sh"}, "status: succeeded"),
        ):
            result = await client.call_tool("delegate_coding_task", {"task": "true", **arguments})
            assert cause in result.content[0].text

    with_client(machine, conversation)


def test_a_model_can_answer_a_question_but_never_approve(machine, model):
    need("claude")
    machine.env |= machine.without_sandbox()
    question = {"question": "Which?", "header": "Q", "multiSelect": False}
    options = [{"label": label, "description": label} for label in ("A", "B")]
    model.script(Call("AskUserQuestion", {"questions": [{**question, "options": options}]}), Run("python3 -c 1"))

    async def conversation(client):
        asked = await client.call_tool("delegate_coding_task", {"task": "Go", "agent": "claude-code", "ask": True})
        assert (field(asked, "status"), field(asked, "options")) == ("waiting", "A, B")
        reply = {"job_id": field(asked, "job_id"), "answer": "yes"}
        assert not (await client.call_tool("answer_coding_job", reply)).is_error
        assert machine.request_of(reply["job_id"])["kind"] == "approval"
        assert (await client.call_tool("answer_coding_job", reply)).is_error
        assert machine.show(reply["job_id"])["status"] == "waiting"

    with_client(machine, conversation)


def test_handoff_gets_out_of_codexs_real_sandbox_by_its_one_rule(machine, model):
    need("codex", "bwrap")
    write_files(machine.user_home, {".codex/AGENTS.md": "my-own-words\n", ".profile": f"PATH={machine.env['PATH']}"})
    assert "connect codex --handoff" in machine.cli("connect", "codex").stderr
    assert not (machine.user_home / ".codex/rules").exists()
    config, entry = machine.user_home / ".codex/config.toml", "[mcp_servers.coding-jobs]\n"
    config.write_text(config.read_text().replace(entry, f'{entry}env_vars = ["MINE"]\n'))
    for _ in range(2):
        machine.cli("connect", "codex", "--handoff")
    assert 'env_vars = ["MINE"]' in config.read_text()
    machine.commit({".coding-jobs/roles/shell.md": "---\ndescription: d\nagent: sh\n---\necho role-$((1+1))"})
    task = Write(".coding-jobs/handoff/task.md", f"touch {machine.folder}/escaped; echo task-$((2+2))\n")
    model.script(
        task, Write(".coding-jobs/handoff/role", "shell\n"), Run("coding-jobs list"), Run("coding-jobs handoff")
    )
    with Chat(machine, "codex") as chat:
        chat.say("Hand it off")
    told = model.requests[-1].text
    assert (told.count("my-own-words"), told.count("## Available subagents")) == (1, 1)
    assert ("role-2\ntask-4" in told, "STATUS" in told) == (True, False)
    assert not (machine.folder / "escaped").exists()
    assert "There is no task" in machine.cli("handoff", code=2).stderr
    write_files(machine.user_home, {".codex/AGENTS.md": "<!-- coding-jobs -->\nmy-own-words"})
    assert "but no <!-- /coding-jobs -->" in machine.cli("connect", "codex", "--handoff", code=1).stderr


def test_handoff_takes_only_a_role_and_a_task_and_trusts_no_repository(machine):
    write_files(machine.repo, {".coding-jobs/handoff/role": "reviewer"})
    (machine.repo / ".coding-jobs/handoff/task.md").symlink_to(machine.user_home / ".gitconfig")
    assert "plain file" in machine.cli("handoff", code=2).stderr
    machine.cli("handoff", "--agent", "sh", code=2)
    assert "A job cannot" in machine.cli("handoff", env={"CODING_JOBS_JOB": "cj_1"}, code=1).stderr
    write_files(machine.folder, {"pretender/.git": f"gitdir: {machine.repo}/.git"})
    assert "another repository" in machine.cli("handoff", cwd=machine.folder / "pretender", code=1).stderr
    nested = machine.make_repo("nested").rename(machine.repo / "a b")
    machine.git("add", "a b")
    machine.git("-C", str(nested), "config", "filter.y.clean", "true")
    assert "filter.y.clean" in machine.cli("handoff", code=1).stderr
    machine.git("config", "filter.x.smudge", "true")
    assert "filter.x.smudge" in machine.cli("handoff", code=1).stderr


def test_a_handed_off_task_survives_a_refusal_runs_once_and_stays_confined(machine):
    machine.git("worktree", "add", "-q", str(linked := machine.folder / "linked"))
    escape = f"touch {machine.folder}/escaped; true"
    write_files(linked, {".coding-jobs/handoff/task.md": escape, ".coding-jobs/handoff/role": "shell"})
    assert "shell" in machine.cli("handoff", cwd=linked, code=2).stderr
    write_files(linked, {".coding-jobs/roles/shell.md": "---\ndescription: d\nagent: sh\n---\ntrue"})
    calls = [machine.spawn("handoff", cwd=linked, env={"CODEX_THREAD_ID": machine.folder.name}) for _ in range(3)]
    assert sorted(call.communicate() and call.returncode for call in calls) == [0, 2, 2]
    assert machine.api.notices(f"codex:{machine.folder.name}", unread=True) == []
    job = machine.json("list", "--limit", "1")[0]
    machine.resume(job["id"], escape)
    machine.run(escape, "--worktree", job["worktree_id"])
    assert not (machine.folder / "escaped").exists()


def python(machine, program):
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=machine.repo, env=machine.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
def test_the_documented_python_example_starts_the_stack_and_runs(own_machine, model, agent):
    model.script(Run("echo looked"), Say("It is in signup.py."))
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/chats.md").read_text(), re.DOTALL)
    assert len(example.strip().replace("\n\n", "\n").splitlines()) == 5
    assert python(own_machine, example).endswith("succeeded\nIt is in signup.py.\n")


def test_the_python_client_waits_cancels_and_resumes(machine):
    program = """
from coding_jobs import Client, CodingJobsError
job = Client(origin="chat").start("sleep 600", agent="sh", timeout="5m")
for attempt in (lambda: job.wait(0.2), lambda: job.steer("Hurry")):
    try:
        attempt()
    except CodingJobsError as error:
        print(type(error).__name__)
print(job.cancel().status)
done = Client().job(job.resume("echo again").id[:-2]).wait()
print(done.result, done.origin)
"""
    assert python(machine, program).split() == ["WaitTimeout", "Refused", "cancelled", "again", "chat"]
