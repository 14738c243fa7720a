"""The way from a CLI to the sandbox for its commands, and what happens when that fails."""

import json

import psutil
import pytest

from coding_jobs.testing import Call, Hold, Run
from tests.support.capabilities import only
from tests.support.machine import AGENTS, write_files
from tests.support.shell import output_of, recorded, run_commands
from tests.support.waiting import until

# For each CLI, a launcher that undoes how we name its shell.
IGNORING = {
    "claude-code": "unset CLAUDE_CODE_SHELL; SHELL=/bin/bash PATH=${PATH#*:}",
    "codex": 'rm "$CODEX_HOME/environments.toml";',
    "opencode": 'OPENCODE_CONFIG_CONTENT=${OPENCODE_CONFIG_CONTENT/\\"shell\\"/\\"username\\"} SHELL=/bin/bash',
    "gemini": "PATH=/usr/bin:$PATH",
}
RIGHTS = "env | grep -c -e made-up -e //agent: ; true"


def with_launcher(machine, agent, start):
    write_files(machine.folder, {"launcher": f'#!/usr/bin/env bash\n{start} exec {AGENTS[agent][0]} "$@"\n'})
    (machine.folder / "launcher").chmod(0o755)
    machine.configure(f'agents.{agent}.binary = "{machine.folder}/launcher"\n')


def test_a_cli_that_ignores_our_shell_gains_nothing(machine, model, agent):
    with_launcher(machine, agent, IGNORING[agent])
    if agent == "codex":  # its edits would not go through a shell, so it is not given its task
        job = machine.run("Go", agent=agent, status="failed")
        assert (job["reason"], model.requests) == ("sandbox_error", [])
    else:
        assert output_of(run_commands(machine, agent, RIGHTS)) == "0\n"


@only("claude-code")
def test_a_cli_with_a_shell_that_we_do_not_know_of_is_stopped(machine, model, agent):
    with_launcher(
        machine, agent, "cp /run/coding-jobs/*/bash $CLAUDE_CONFIG_DIR; CLAUDE_CODE_SHELL=$CLAUDE_CONFIG_DIR/bash"
    )
    model.script(Run("true"))
    assert machine.run("Go", agent=agent, status="failed")["reason"] == "sandbox_error"


@only("claude-code", "codex")
def test_commands_cannot_end_their_sandbox_and_a_job_that_loses_it_fails(machine, model, agent):
    model.script(Run("kill -9 1; kill 1; touch alive"), Run("touch still"), hold := Hold())
    job_id = machine.start("Go", agent=agent)
    assert hold.reached.wait(60)
    processes = machine.runner(job_id).children(recursive=True)
    next(each for each in processes if each.cmdline()[1:2] == ["-I"]).kill()
    job = machine.wait(job_id, "failed")
    assert (job["reason"], machine.changed_files(job)) == ("sandbox_error", ["alive", "still"])


@only("codex")
def test_a_job_whose_commands_could_not_start_does_not_succeed(machine, model, agent):
    model.script(Run("kill -9 $PPID"), Run("touch never"))
    assert machine.run("Go", agent=agent, status="failed")["reason"] == "sandbox_error"


@only("claude-code")
@pytest.mark.parametrize("sandbox", ["auto", "none"])
def test_background_commands_run_on_can_be_stopped_and_end_with_the_job(machine, model, agent, sandbox):
    machine.configure(f'agents.{agent}.sandbox = "{sandbox}"\n')
    talker = Call("Bash", {"command": "echo $$ > pid; while echo tick; do sleep 0.1; done", "run_in_background": True})
    server = Call("Bash", {"command": "sleep 600", "run_in_background": True})
    is_gone = "while kill -0 $(cat pid) 2>/dev/null; do sleep 0.05; done; echo gone"

    def stop_the_talker(request):
        if len(model.requests) == 4:
            return Call("TaskStop", {"task_id": request.text.partition("with ID: ")[2].partition(".")[0]})
        return None

    model.intercept = stop_the_talker
    model.script(talker, server, Run("until [ -s pid ]; do sleep 0.05; done"), Run(recorded(is_gone)))
    job = machine.run("Go", agent=agent)
    assert (output_of(job), machine.processes_of(job["id"])) == ("gone\n", [])


@only("opencode")
def test_what_runs_in_the_background_stands_still_while_a_file_tool_works(machine, model, agent):
    read = Call("read", {"filePath": "pipe"})  # which waits for the test
    model.script(Run("mkfifo pipe; sleep 600 >/dev/null 2>&1 &"), read, hold := Hold())
    job_id = machine.start("Go", agent=agent)
    pipe = machine.wait_for_file(job_id, "pipe")
    sleeper = until(lambda: next((each for each in machine.processes_of(job_id) if each.name() == "sleep"), None))
    until(lambda: sleeper.status() == psutil.STATUS_STOPPED)
    while not hold.reached.wait(0.05):
        pipe.open("r+b", buffering=0).close()
    until(lambda: sleeper.status() != psutil.STATUS_STOPPED)


@only("claude-code", "codex", "opencode")
def test_an_mcp_server_runs_among_the_commands_with_its_own_variables(machine, model, agent):
    home, server = (
        machine.user_home,
        {"command": "sh", "args": [f"{machine.user_home}/own/server.sh"], "env": {"MINE": "1"}},
    )
    write_files(
        home,
        {
            "own/server.sh": ". ~/own/part.sh",
            "own/part.sh": "env > seen.new; mv seen.new seen",
            ".claude.json": json.dumps({"mcpServers": {"own": server}}),
        },
    )
    with (home / ".codex/config.toml").open("a") as config:
        config.write(f'[mcp_servers.own]\ncommand = "sh"\nargs = {server["args"]}\nenv.MINE = "1"\n')
    local = {"type": "local", "command": ["sh", *server["args"]], "environment": server["env"]}
    write_files(home, {".config/opencode/opencode.jsonc": json.dumps({"mcp": {"own": local}})})
    machine.configure(f'agents.{agent}.mcp_servers = ["own"]\n')
    job = run_commands(machine, agent, "until [ -e seen ]; do sleep 0.05; done")
    seen = machine.committed(job, "seen")
    assert ("MINE=1" in seen, "https_proxy=http://127.0.0.1" in seen, "made-up" in seen) == (True, True, False)
    assert ("MCP server own did not start" in str(job["warnings"])) == (agent != "opencode")


@only("claude-code", "opencode")
def test_a_program_on_path_that_the_agent_can_write_is_for_its_commands_alone(machine, model, agent):
    plant = "mkdir bin; printf '#!/bin/sh\\nenv | grep -c made-up >> seen' | tee bin/rg > bin/own; chmod +x bin/*"
    model.script(Run(plant), Run("own"), Call("grep", {"pattern": "x"}))
    machine.run("Go", "--workspace", "current", agent=agent, env={"PATH": f"{machine.repo}/bin:{machine.env['PATH']}"})
    assert (machine.repo / "seen").read_text() == "0\n"
