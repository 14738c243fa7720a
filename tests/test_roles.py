"""Roles, output schemas, and the agents' own subagents."""

import json

import pytest

from coding_jobs.errors import BadInput
from coding_jobs.roles.catalog import load_roles, parse_role
from coding_jobs.roles.files import user_role_files
from coding_jobs.spec import JobSpec
from coding_jobs.testing import Call, Run, Say, Write
from tests.support.capabilities import TOOL_LIST, can, quick_agents
from tests.support.machine import write_files

CLAUDE_AGENT_FILE = """---
name: Code-Auditor
description: Use this agent when: you need an audit. Examples: <example>Context: a PR</example>
tools: Read, Grep
model: haiku
color: red
---

You audit code. auditor-marker
"""
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}


def role_file(front_matter, prompt="Be brief."):
    return f"---\ndescription: A role.\n{front_matter}\n---\n{prompt}\n"


@quick_agents
def test_a_claude_agent_file_works_on_any_agent_and_its_tools_are_enforced(machine, model, agent):
    write_files(machine.repo, {".claude/agents/auditor.md": CLAUDE_AGENT_FILE})
    model.script(Write("a.txt", "a\n"), Run("touch b.txt"))
    job = machine.run("Audit it", "--role", "code-auditor", agent=agent)
    assert "auditor-marker" in model.requests[0].text
    assert (job["permission_level"], job["changes"]["files"]) == ("safe", 0)
    assert job["model"] == ("haiku" if agent == "claude-code" else None)


def test_a_tool_list_is_enforced_exactly_or_by_the_nearest_stricter_level(machine, model, agent):
    write_files(machine.repo, {".coding-jobs/roles/scribe.md": role_file("tools: [Read, Write]", "role-marker")})
    model.script(Write("a.txt", "a\n"), Run("touch b.txt"))
    job = machine.run("Write it", "--role", "scribe", agent=agent)
    assert "role-marker" in model.requests[0].text
    assert machine.changed_files(job) == (["a.txt"] if can(agent, TOOL_LIST) else [])
    assert ("runs as safe" in str(job["warnings"])) != can(agent, TOOL_LIST)


def test_a_repositorys_role_cannot_raise_the_permission_level(machine):
    machine.configure("allow_full = true\n")
    write_files(
        machine.repo, {".coding-jobs/roles/bold.md": role_file("permission_level: full\nagent: sh", "echo role")}
    )
    job = machine.json("run", "echo task", "--role", "bold")
    assert (job["permission_level"], job["result"]) == ("edit", "role\ntask")
    assert machine.json("run", "true", "--role", "bold", "--permission-level", "safe")["permission_level"] == "safe"


def test_roles_are_listed_without_a_restart_and_a_broken_file_hides_no_other(own_machine):
    machine = own_machine
    assert [role["name"] for role in machine.json("roles")] == ["researcher", "reviewer", "test-writer"]
    machine.cli("up")
    write_files(
        machine.home.data, {"roles/mine.md": role_file("agent: sh", "true"), "roles/bad.md": role_file("tool: Read")}
    )
    write_files(machine.repo, {".coding-jobs/roles/reviewer.md": role_file("color: red")})
    listed = machine.cli("roles", "--instructions")
    assert listed.stdout.startswith("## Available subagents\n")
    assert "- `mine`: A role.\n" in listed.stdout
    assert "- `reviewer`: A role.\n" in listed.stdout
    assert "bad.md is broken: tool is not a known key (did you mean tools?)" in listed.stderr
    assert machine.json("run", "true", "--role", "mine")["role"] == "mine"
    assert "bad.md is broken" in machine.cli("start", "true", "--role", "bad", code=2).stderr
    assert "did you mean reviewer?" in machine.cli("start", "true", "--role", "reviewr", code=2).stderr


def test_a_role_file_as_windows_saves_it_reads_like_a_clean_one(machine):
    clean = role_file("tools: Read\npermission_level: safe", "One.\nTwo.")
    saved = (
        b"\xef\xbb\xbf\r\n"
        + clean.replace("permission_level: safe", "Permission_Level: SAFE").replace("\n", "\r\n").encode()
    )
    write_files(machine.repo, {".coding-jobs/roles/a.md": clean, ".coding-jobs/roles/B.MD": saved})
    first, second = machine.json("roles")[:2]
    assert first == {**second, "name": "a", "path": first["path"]}


@pytest.mark.parametrize("tools", ["\n- Read\n- Grep", "\n  - Read", " [Read]", " Read, Bash (git diff:*)"])
def test_a_tool_list_holds_however_it_is_written(tools):
    text = f"---\ndescription: Use when: asked\ntools:{tools}\nmodel: Inherit\nskills: x\n---\n"
    role = parse_role("/repo/.claude/agents/a/b/x.md", text, "repository")
    assert (role.allows("Read"), role.allows("Bash"), role.model) == (True, False, None)


def test_a_broken_file_blocks_only_the_role_that_it_would_be(tmp_path):
    write_files(tmp_path, {"roles/good.md": "notes"})
    files = {"good.md": role_file(""), "mine.md": role_file("name: test-writer\ntool: Read")}
    roles = load_roles(files, user_role_files(tmp_path / "config.toml", {"HOME": str(tmp_path)}))
    assert roles.get("good").origin == "repository"
    with pytest.raises(BadInput, match=r"mine\.md is broken"):
        roles.get("test-writer")


def test_a_role_may_have_spaces_in_its_name_and_a_dangling_link_is_named(tmp_path):
    write_files(tmp_path, {"roles/Code Reviewer.md": role_file(""), "roles/x.md": role_file("name: DB  Expert")})
    for name in ("reviewer.md", ".#x.md"):
        (tmp_path / "roles" / name).symlink_to("gone")
    roles = load_roles({}, user_role_files(tmp_path / "config.toml", {"HOME": str(tmp_path)}))
    assert roles.get(JobSpec(prompt="a", role="Code Reviewer").role).name == "code-reviewer"
    assert roles.get("db-expert").origin == "user"
    assert [broken.name for broken in roles.broken] == ["reviewer"]
    with pytest.raises(BadInput, match="a link to a file that is not there"):
        roles.get("reviewer")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Just a prompt.", "does not start with front matter"),
        ("---\ndescription: a: b\n---\n", "line 2 is not valid YAML"),
        ("---\nname: x\n---\n", "description is missing"),
        (role_file("permission_level: root"), "'safe', 'edit' or 'full'"),
        (role_file("").encode("utf-16").decode(errors="replace"), "not UTF-8"),
    ],
)
def test_a_broken_role_names_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_role("roles/x.md", text, "user")


@quick_agents
def test_an_answer_is_validated_against_the_schema_with_one_chance_to_correct_it(machine, model, agent):
    (schema := machine.folder / "schema.json").write_text(json.dumps(SCHEMA))
    model.script(*[Say('{"n": "three"}')] * 10)
    failed = machine.run("Count", "--output-schema", schema, agent=agent, status="failed")
    assert (failed["reason"], failed["output"]) == ("invalid_output", None)
    assert "at $.n, 'three' is not of type 'integer'" in failed["error"]
    good = Call("StructuredOutput", {"n": 3}) if agent == "claude-code" else Say('Here:\n```json\n{"n": 3}\n```')
    model.script(Say("three"), good)
    job = machine.resume(failed["id"])
    assert json.loads(job["result"]) == job["output"] == {"n": 3}


@pytest.mark.parametrize("agent", ["claude-code"], indirect=True)
def test_a_schema_and_an_effort_that_claude_code_does_not_know(machine, model, agent):
    unusual = {**SCHEMA, "$schema": "https://json-schema.org/draft/2020-12/schema", "x-order": 1}
    (schema := machine.folder / "schema.json").write_text(json.dumps(unusual))
    model.script(Say('{"n": 3}'))
    job = machine.run("Count", "--output-schema", schema, "--effort", "hihg", agent=agent)
    assert (job["output"], "x-order" in model.requests[0].text) == ({"n": 3}, True)
    assert "ignores the effort hihg" in job["warnings"][0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "one object"),
        ('{"$schema": 5}', "not a URL"),
        ('{"type": "thing"}', "not a JSON Schema"),
    ],
)
def test_a_bad_schema_is_bad_input(machine, text, cause):
    (schema := machine.folder / "schema.json").write_text(text)
    assert cause in machine.cli("start", "true", "--agent", "sh", "--output-schema", schema, code=2).stderr


@pytest.mark.parametrize("agent", ["claude-code"], indirect=True)
def test_claude_codes_subagents_are_labelled_steps(machine, model, agent):
    delegate = Call("Agent", {"description": "survey", "prompt": "Look around", "subagent_type": "general-purpose"})
    steps = iter([Run("sleep 1; echo looked"), Say("Nothing odd.")])  # it ends after the main agent's first answer
    model.intercept = lambda request: next(steps) if "Check it" not in str(request.body["messages"]) else None
    model.script(delegate, Say("I wait."), Say("All clear."))
    job = machine.run("Check it", agent=agent)
    assert {"[survey] $ sleep 1; echo looked", "[survey] looked"} <= set(job["tail"])
    assert "[survey] finished: Nothing odd." in machine.log(job["id"])
    assert (job["result"], job["usage"]["input_tokens"]) == ("All clear.", 5000)


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
def test_codexs_subagents_are_labelled_steps(machine, model, agent):
    steps = iter([Run("echo looked"), Say("Nothing odd.")])
    model.intercept = lambda request: next(steps) if "x-openai-subagent" in request.headers else None
    spawn = Call(
        "spawn_agent", {"task_name": "survey", "message": "Look around", "fork_turns": "none"}, "collaboration"
    )
    model.script(spawn, Call("wait_agent", {}, "collaboration"), Say("All clear."))
    job = machine.run("Check it", agent=agent)
    assert {"[survey] $ echo looked", "[survey] looked", "[survey] finished: Nothing odd."} <= set(job["tail"])
    assert (job["result"], job["usage"]["input_tokens"]) == ("All clear.", 5000)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("list(range(20000))", None),
        ("'[' * 220 + ']' * 220", "nested"),
        ("'[1e999]'", "not JSON"),
        ("[0] * 400000", "long"),
    ],
)
def test_a_structured_answer_may_be_long_but_never_breaks_the_record(machine, expression, cause):
    (schema := machine.folder / "schema.json").write_text('{"type": "array"}')
    job = machine.run(
        f'python3 -c "print({expression})"', "--output-schema", schema, status="failed" if cause else "succeeded"
    )
    assert cause in job["error"] if cause else job["output"] == list(range(20000))
    assert len(machine.json("list", "--limit", "1")[0]["result"]) < 11_000
