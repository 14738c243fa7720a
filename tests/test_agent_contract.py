"""What every agent CLI must do. The CLIs are real; only the model is scripted."""

import json
import os
from pathlib import Path

import pytest

from coding_jobs.testing import Fail, Hold, Run, Say, Write
from coding_jobs.testing.model import MADE_UP_KEY
from tests.support.capabilities import (
    COST,
    CUT_OFF_USAGE,
    EFFORT,
    SHARED_SESSIONS,
    can,
    each_driver,
    only,
    quick_agents,
)
from tests.support.machine import write_files
from tests.support.programs import path_without
from tests.support.sessions import stored_sessions, users_session
from tests.support.waiting import until


def test_a_job_edits_runs_commands_and_reports(machine, model, agent):
    model.script(Write("notes.txt", "written\n"), Run("echo ran > ran.txt; echo out$((1+1))"), Say("All done."))
    job = machine.run("Do the task", agent=agent)
    assert job["result"] == "All done."
    assert machine.changed_files(job) == ["notes.txt", "ran.txt"]
    assert job["commit"] == machine.git("rev-parse", job["branch"])
    assert job["changes"] == {"files": 2, "insertions": 2, "deletions": 0}
    assert (job["usage"]["input_tokens"], job["usage"]["output_tokens"]) == (3000, 300)
    assert (job["usage"]["cost_usd"] is not None) == can(agent, COST)
    assert job["credential"] == "api_key"
    assert job["denied"] == []
    lines = machine.log(job["id"]).splitlines()
    assert {f"session {job['session_id']}", "$ echo ran > ran.txt; echo out$((1+1))", "out2", "All done."} <= set(lines)
    assert machine.git("status", "--porcelain") == ""
    assert machine.processes_of(job["id"]) == []


def test_cancel_keeps_the_work_and_resume_continues_the_session(machine, model, agent):
    model.script(Run("echo half > work.txt; sleep 600"))
    first = machine.start("Add input validation to the signup form", agent=agent)
    machine.wait_for_file(first, "work.txt")
    cancelled = machine.json("cancel", first)
    assert cancelled["status"] == "cancelled"
    assert machine.changed_files(cancelled) == ["work.txt"]
    assert cancelled["usage"]["input_tokens"] == 1000 * can(agent, CUT_OFF_USAGE)
    assert machine.processes_of(first) == []

    model.script(Run("echo whole >> work.txt"), Say("Finished."))
    job = machine.resume(first, "Only validate the email field")
    for same in ("session_id", "worktree_path", "branch"):
        assert job[same] == cancelled[same]
    assert job["resumed_from"] == first
    assert job["warnings"] == []
    assert "Add input validation to the signup form" in model.requests[-1].text
    assert "Only validate the email field" in model.requests[-1].text
    assert machine.committed(job, "work.txt") == "half\nwhole"
    assert (job["usage"]["input_tokens"], job["usage"]["output_tokens"]) == (2000, 200)


@each_driver
def test_the_session_id_is_known_before_the_model_answers(machine, model, agent):
    model.script(hold := Hold())
    job_id = machine.start("Think", agent=agent)
    assert hold.reached.wait(60)
    assert until(lambda: machine.show(job_id)["session_id"])


@only("claude-code", "codex", "opencode")  # the ids of OpenCode have capitals
def test_start_with_a_session_id_of_ours_continues_in_its_worktree(machine, model, agent):
    first = machine.run("Remember the word quince", agent=agent)
    job_id = machine.cli("start", "Which word?", "--session-id", first["session_id"], cwd=machine.folder).stdout.strip()
    job = machine.wait(job_id)
    assert (job["session_id"], job["worktree_id"]) == (first["session_id"], first["worktree_id"])
    assert "quince" in model.requests[-1].text


def test_a_session_that_we_did_not_start_is_forked(machine, model, agent):
    theirs = users_session(machine, agent, "Remember the word quince")
    transcripts = stored_sessions(machine.user_home, theirs)
    assert transcripts
    job = machine.run("Which word?", "--session-id", theirs, agent=agent)
    assert job["session_id"] != theirs
    assert "quince" in model.requests[-1].text
    assert job["usage"]["input_tokens"] == 1000
    assert {path: path.read_bytes() for path in transcripts} == transcripts


def test_an_unknown_session_is_bad_input(machine, agent):
    unknown = "11111111-2222-4333-8444-555555555555"
    refusal = machine.cli("start", "Go on", "--agent", agent, "--session-id", unknown, code=2)
    assert f"no session {unknown}" in refusal.stderr


def test_a_session_that_cannot_be_resumed_is_replaced_with_a_recap(machine, model, agent):
    model.script(Say("I planted the quince."))
    first = machine.run("Plant a tree", agent=agent)
    folder = machine.user_home if can(agent, SHARED_SESSIONS) else machine.home.sessions / first["worktree_id"]
    for transcript in stored_sessions(folder, first["session_id"]):
        transcript.write_text("")
    job = machine.resume(first["id"], "Water it")
    assert job["session_id"] != first["session_id"]
    assert "recap" in job["warnings"][0]
    assert all(words in model.requests[-1].text for words in ("Plant a tree", "I planted the quince.", "Water it"))


@quick_agents
def test_prompts_that_never_reached_the_agent_go_along_with_the_resume(machine, model, agent):
    first = machine.run("Plant a tree", agent=agent)
    machine.configure("max_concurrent = 1\n")
    blocker = machine.start("sleep 600")
    unheard = machine.cli("resume", first["id"], "Prune it").stdout.strip()
    assert machine.json("cancel", unheard)["started_at"] is None
    machine.cli("cancel", blocker)
    job = machine.resume(unheard, "Water it")
    assert job["session_id"] == first["session_id"]
    assert "Prune it\n\nWater it" in model.requests[-1].text


@pytest.mark.parametrize("prompt", ["/init", '- fix "this" and $(touch x) `id` \\n @SECRET_FILE'])
def test_prompts_arrive_as_typed(machine, model, agent, prompt):
    (machine.folder / "outside.txt").write_text("not for the model")
    prompt = prompt.replace("SECRET_FILE", str(machine.folder / "outside.txt"))
    machine.run(prompt, agent=agent)
    assert prompt in model.requests[0].text.splitlines()
    assert "not for the model" not in model.requests[0].text


def test_a_prompt_of_a_megabyte_arrives_whole(machine, model, agent):
    prompt = "many words " * 95_000 + "the end"
    machine.run("-", agent=agent, input=prompt)
    assert prompt in model.requests[0].text


@pytest.mark.parametrize(("status", "reason"), [(401, "login_failed"), (400, "api_error")])
def test_an_api_failure_is_a_failure(machine, model, agent, status, reason):
    model.script(Write("kept.txt", "kept\n"), Fail(status))
    job = machine.run("Do the task", agent=agent, status="failed")
    assert job["reason"] == reason
    assert f"scripted failure {status}" in job["error"]
    assert machine.changed_files(job) == ["kept.txt"]


def test_instruction_files_reach_the_model_but_no_file_outside_the_worktree(machine, model, agent):
    (machine.folder / "private.md").write_text("outside-marker")
    (machine.repo / "link.md").symlink_to(machine.folder / "private.md")
    claude_md = f"claude-marker @docs/more.md @link.md @{machine.folder}/private.md"
    machine.commit(
        {
            "CLAUDE.md": claude_md,
            "AGENTS.md": "agents-marker",
            "docs/more.md": "import-marker",
            "api/AGENTS.md": "api-marker",
            "GEMINI.md": "gemini-marker",
        }
    )
    theirs = (".claude/CLAUDE.md", ".codex/AGENTS.md", ".config/opencode/AGENTS.md", ".gemini/GEMINI.md")
    write_files(machine.user_home, dict.fromkeys(theirs, "user-marker"))
    machine.run("Do the task", agent=agent, cwd=machine.repo / "api")
    told = model.requests[0].text
    for marker in ("claude-marker", "agents-marker", "gemini-marker", "import-marker", "api-marker", "user-marker"):
        assert told.count(marker) == 1, marker
    assert "outside-marker" not in told


def test_model_and_effort_reach_the_request(machine, model, agent):
    name = {"claude-code": "claude-sonnet-4-6", "opencode": "anthropic/claude-opus-4-6"}.get(agent, "a-model-by-name")
    job = machine.run("Do the task", "--model", name, "--effort", "low", agent=agent)
    assert model.requests[0].body["model"] == name.rpartition("/")[2]
    assert ('"effort": "low"' in json.dumps(model.requests[0].body)) == can(agent, EFFORT)
    assert ("effort" in str(job["warnings"])) != can(agent, EFFORT)


def test_safe_cannot_write_at_all(machine, model, agent):
    model.script(Write("a.txt", "a\n"), Run("echo b > b.txt"), Say("I could not."))
    job = machine.run("Try to write", "--permission-level", "safe", agent=agent)
    assert sorted(os.listdir(job["worktree_path"])) == [".git", "README.md"]
    assert len(job["denied"]) == 2


def test_edit_is_confined_to_the_worktree_and_shows_what_was_denied(machine, model, agent):
    outside = machine.folder / "outside"
    outside.mkdir()
    model.script(Write(f"{outside}/a.txt", "a\n"), Run(f"echo b > {outside}/b.txt"), Say("I could not."))
    job = machine.run("Try to write outside", agent=agent)
    assert list(outside.iterdir()) == []
    assert [f"{outside}/a.txt" in line for line in job["denied"]] == [True, False]
    assert f"{outside}/b.txt" in job["denied"][1]
    assert "writable" in job["denied"][1]
    assert "denied" in machine.cli("list", "--limit", "1").stdout


def test_full_can_do_anything_while_run_is_attached(machine, model, agent):
    machine.configure("allow_full = true\n")
    model.script(Write(f"{machine.folder}/a.txt", "a\n"), Run(f"echo b > {machine.folder}/b.txt"), Say("Did it."))
    assert machine.cli("run", "Write outside", "--agent", agent, "--permission-level", "full").stdout == "Did it.\n"
    assert sorted(path.name for path in machine.folder.glob("*.txt")) == ["a.txt", "b.txt"]


def test_without_a_sandbox_the_agent_edits_but_runs_no_command(machine, model, agent):
    model.script(Write("a.txt", "a\n"), Write(f"{machine.folder}/c.txt", "c\n"), Run('python3 -c \'open("b", "w")\''))
    path = path_without(machine.folder / "bin", "bwrap")
    started = machine.cli("start", "Do the task", "--agent", agent, env={"PATH": path})
    assert "install bubblewrap" in started.stderr
    assert 'sandbox = "none"' in started.stderr
    job = machine.wait(started.stdout.strip())
    assert job["sandbox"] == "unavailable"
    assert machine.changed_files(job) == ["a.txt"]
    assert not (machine.folder / "c.txt").exists()
    assert len(job["denied"]) == 2


@pytest.mark.parametrize("sandbox", ["auto", "none"])
def test_commands_get_the_allowed_environment_and_never_the_key(machine, model, agent, sandbox):
    machine.configure(f'agents.{agent}.sandbox = "{sandbox}"\nagents.{agent}.extra_env.EXTRA = "from-config"\n')
    model.script(Run("env > env.txt"))
    path = f"{machine.folder}/tools:{machine.env['PATH']}"
    job = machine.run("Look", "--env", "PASSED", agent=agent, env={"PASSED": "on-purpose", "STRAY": "x", "PATH": path})
    seen = dict(line.partition("=")[::2] for line in machine.committed(job, "env.txt").splitlines())
    assert (seen["EXTRA"], seen["PASSED"], seen["HOME"]) == ("from-config", "on-purpose", str(machine.user_home))
    assert f"{machine.folder}/tools" in seen["PATH"]
    assert "STRAY" not in seen
    assert MADE_UP_KEY not in str(seen)


@each_driver
def test_no_secret_is_stored_in_clear_or_shown_in_a_command_line(machine, model, agent):
    model.script(Run('echo "token is $PASSED"'), hold := Hold(), Say("It was hunter2-hunter2."))
    job_id = machine.start("Look", "--env", "PASSED", agent=agent, env={"PASSED": "hunter2-hunter2"})
    assert hold.reached.wait(60)
    command_lines = " ".join(Path(f"/proc/{p.pid}/cmdline").read_text() for p in machine.runner(job_id).children(True))
    hold.release.set()
    assert machine.wait(job_id)["result"] == "It was [redacted]."
    assert "token is [redacted]" in machine.log(job_id)
    stored = b"".join(path.read_bytes() for path in machine.home.state.rglob("*") if path.is_file())
    for secret in ("hunter2-hunter2", MADE_UP_KEY):
        assert secret not in command_lines
        assert secret.encode() not in stored


@pytest.mark.parametrize("sandbox", ["auto", "none"])
@quick_agents
def test_success_leaves_no_process(machine, model, agent, sandbox):
    machine.configure(f'agents.{agent}.sandbox = "{sandbox}"\n')
    model.script(Run("(setsid sleep 600 >/dev/null 2>&1 &); (nohup sleep 600 >/dev/null 2>&1 &); echo up > up.txt"))
    job = machine.run("Start daemons", agent=agent)
    assert machine.changed_files(job) == ["up.txt"]
    assert machine.processes_of(job["id"]) == []


@quick_agents
def test_a_silent_model_is_a_stall(machine, model, agent):
    machine.configure('stall_timeout = "4s"\n')
    model.script(Hold())
    assert machine.run("Think", agent=agent, status="timed_out")["reason"] == "stalled"


@each_driver
def test_a_silent_command_is_no_stall(machine, model, agent):
    machine.configure('stall_timeout = "6s"\n')
    model.script(Run("sleep 7; echo built > built.txt"))
    assert machine.changed_files(machine.run("Build", agent=agent)) == ["built.txt"]


def test_a_killed_runner_leaves_no_process_and_no_placeholder_and_can_be_resumed(machine, model, agent):
    model.script(Run("echo half > work.txt; sleep 600"))
    job_id = machine.start("Plant a quince", agent=agent)
    machine.wait_for_file(job_id, "work.txt")
    machine.runner(job_id).kill()
    job = machine.wait(job_id, "orphaned")
    assert machine.changed_files(job) == ["work.txt"]
    assert machine.processes_of(job_id) == []
    model.script()
    machine.resume(job_id)
    assert "Plant a quince" in model.requests[-1].text


@quick_agents
def test_a_cli_that_hangs_after_its_result_still_succeeds(machine, model, agent):
    program = {"claude-code": "claude"}.get(agent, agent)
    hanging = machine.folder / "hanging"
    hanging.write_text(f'#!/bin/sh\ntrap "" TERM\n{program} "$@"\nsleep 600\n')
    hanging.chmod(0o755)
    machine.configure(f'agents.{agent}.binary = "{hanging}"\n')
    job = machine.run("Do the task", agent=agent)
    assert job["result"] == "Done."
    assert machine.processes_of(job["id"]) == []


def test_a_cli_that_exits_0_without_a_result_has_failed(machine, agent):
    broken = machine.folder / "broken"
    broken.write_text("#!/bin/sh\necho not json; echo 'unknown option' >&2\n")
    broken.chmod(0o755)
    machine.configure(f'agents.{agent}.binary = "{broken}"\n')
    job = machine.run("Do the task", agent=agent, status="failed")
    assert job["reason"] == "agent_crashed"
    assert "unknown option" in job["error"]


def test_a_missing_cli_is_refused_with_the_command_that_installs_it(machine, agent):
    path = path_without(machine.folder / "bin", "claude", "codex", "opencode", "gemini")
    assert "npm install -g" in machine.cli("start", "Go", "--agent", agent, env={"PATH": path}, code=1).stderr
