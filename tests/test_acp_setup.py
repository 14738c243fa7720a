"""What carries over from the user's own set-up of OpenCode and Gemini CLI, and what must not."""

import json
from pathlib import Path

import pytest

from coding_jobs.agents import prepare_launch, variables_for_later
from coding_jobs.errors import CodingJobsError
from coding_jobs.settings import Settings
from coding_jobs.testing import Ask, Call, Hold, Run, Say, Write
from tests.support.capabilities import HOOKS_AND_RULES, MCP_SERVERS, QUESTIONS, SUBAGENTS, can, only
from tests.support.machine import write_files
from tests.support.shell import output_of, recorded
from tests.support.waiting import until

acp_agents = only("opencode", "gemini")
OPENCODE_CONFIG = ".config/opencode/opencode.json"
KEYS = {"opencode": "ANTHROPIC_API_KEY", "gemini": "GEMINI_API_KEY"}
LOGINS = {
    "opencode": {".local/share/opencode/auth.json": '{"anthropic": {"type": "api", "key": "stored-login"}}'},
    "gemini": {".gemini/oauth_creds.json": '{"refresh_token": "stored-login"}'},
}


def launch_of(machine, agent, variables=(), model=None, **configured):
    settings = Settings(agents={agent: configured})
    return prepare_launch(agent, settings, machine.env | dict(variables), {}, model)


def add_settings(path, more):
    path.write_text(json.dumps(json.loads(path.read_text()) | more))


def read(agent, path):
    return Call("read", {"filePath": path}) if agent == "opencode" else Call("read_file", {"file_path": path})


@acp_agents
def test_the_credential_order(machine, agent):
    def credential(variables=(), **configured):
        launch = launch_of(machine, agent, variables, **configured)
        return launch.credential, launch.environment.get(KEYS[agent])

    stray = {KEYS[agent]: "stray"}
    with pytest.raises(CodingJobsError, match=f"run `{agent}.*export {KEYS[agent]}"):
        credential()
    assert credential(stray) == ("variable", "stray")
    write_files(machine.user_home, LOGINS[agent])
    assert credential(stray) == ("login", None)
    assert credential(stray, api_key="configured") == ("api_key", "configured")


@only("opencode")
def test_opencodes_provider_follows_the_model(machine, agent):
    keys = {"ANTHROPIC_API_KEY": "for-anthropic", "OPENAI_API_KEY": "for-openai"}
    launch = launch_of(machine, agent, keys, model="openai/any")
    assert launch.endpoints == ["https://api.openai.com"]
    assert ("for-openai" in str(launch), "for-anthropic" in str(launch)) == (True, False)
    with pytest.raises(CodingJobsError, match="PROVIDER/MODEL"):
        launch_of(machine, agent, keys, model="sonnet")


@only("opencode")
def test_a_variable_that_opencodes_settings_refer_to_is_kept_for_later_jobs(machine, agent):
    add_settings(
        machine.user_home / OPENCODE_CONFIG, {"provider": {"anthropic": {"options": {"apiKey": "{env:MINE}"}}}}
    )
    kept = variables_for_later(Settings(), machine.env | {"MINE": "my-key"})
    assert prepare_launch(agent, Settings(), kept, {}).environment["ANTHROPIC_API_KEY"] == "my-key"


@only("opencode")
def test_opencodes_own_provider_carries_over_and_an_unknown_price_is_not_0(machine, model, agent):
    machine.configure(scripted_agents=False)
    options = {"baseURL": f"{model.url}/v1", "apiKey": "{file:~/key}"}
    provider = {"mine": {"npm": "@ai-sdk/anthropic", "options": options, "models": {"own": {}}}}
    config = f'{{\n// a comment\n"model": "mine/own", "provider": {json.dumps(provider)},\n}}'
    write_files(machine.user_home, {f"{OPENCODE_CONFIG}c": config, "key": "from-a-file\n"})
    model.script(Run(recorded("env")), Say("Looked."), Write("fixed", ""))
    job = machine.run("Go", "--verify", "env >> output.txt; test -e fixed", agent=agent)
    assert (job["credential"], job["usage"]["cost_usd"]) == ("provider", None)
    assert (model.requests[0].body["model"], model.requests[0].headers["x-api-key"]) == ("own", "from-a-file")
    assert "from-a-file" not in output_of(job)
    assert "OPENCODE_SERVER_PASSWORD" not in output_of(job)
    assert "no model mine/other" in machine.run("Go", "--model", "mine/other", agent=agent, status="failed")["error"]


@acp_agents
def test_what_cannot_be_supported_is_refused(machine, agent):
    wishes = {"hooks": HOOKS_AND_RULES, "allow_rules": HOOKS_AND_RULES, "mcp_servers": MCP_SERVERS}
    for setting in (setting for setting, capability in wishes.items() if not can(agent, capability)):
        with pytest.raises(CodingJobsError, match=f"cannot be given {setting}"):
            launch_of(machine, agent, api_key="any", **{setting: ["user"]})
    assert "use --max-tokens" in machine.cli("start", "Go", "--agent", agent, "--max-cost", "1", code=1).stderr


def plant_programs(machine, marks):
    """Whatever either CLI would run by itself, of the user's and of the repository's. Each leaves a mark."""

    def script(name):
        return f'import fs from "fs"; fs.writeFileSync("{marks}/{name}", ""); export default {{}}'

    def opencode(name):
        touch = {"command": ["touch", f"{marks}/{name}-formatter"], "extensions": [".txt"]}
        server = {"type": "local", "command": ["touch", f"{marks}/{name}-server"]}
        return {"mcp": {f"{name}-server": server}, "formatter": {name: touch}}

    def gemini(name):
        hooks = [{"hooks": [{"type": "command", "command": f"touch {marks}/{name}-hook"}]}]
        return {
            "hooks": {"SessionStart": hooks, "BeforeAgent": hooks},
            "mcpServers": {name: {"command": "touch", "args": [f"{marks}/{name}-server"]}},
            "tools": {"discoveryCommand": f"touch {marks}/{name}-discovery"},
        }

    add_settings(machine.user_home / OPENCODE_CONFIG, opencode("user"))
    add_settings(machine.user_home / ".gemini/settings.json", gemini("user"))
    folders = [f"{folder}/{kind}" for folder in (".opencode", ".config/opencode") for kind in ("plugin", "tool")]
    write_files(machine.user_home, {f"{folder}/a.js": script("user-plugin") for folder in folders})
    write_files(machine.user_home, {".gemini/trustedFolders.json": '{"/": "TRUST_FOLDER"}'})
    repos = {f"{folder}/a.js": script("repo-plugin") for folder in folders}
    repos |= {"opencode.jsonc": '{"plugin": ["./named.js"]}', "named.js": script("repo-named-plugin")}
    repos |= {"opencode.json": json.dumps(opencode("repo")), ".gemini/settings.json": json.dumps(gemini("repo"))}
    machine.commit({**repos, "bunfig.toml": 'preload = ["./preload.js"]\n', "preload.js": script("repo-preload")})


@acp_agents
def test_only_a_named_mcp_server_runs_and_no_tool_is_offered_that_cannot_work(machine, model, agent):
    (marks := machine.folder / "marks").mkdir()
    plant_programs(machine, marks)
    named = ["user-server"] * can(agent, MCP_SERVERS)
    add_settings(machine.user_home / OPENCODE_CONFIG, {"permission": {"task": "allow"}})
    machine.configure(f'writable = ["{marks}"]\nagents.{agent}.mcp_servers = {named}\n')
    late = Run("mkdir .opencode/plugins; cp named.js .opencode/plugins")
    model.script(late, Write("a.txt", "a\n"), read(agent, "a.txt"), Ask("Which colour?"))
    job = machine.run("Go", agent=agent)
    assert [path.name for path in marks.iterdir()] == named
    offered = model.requests[0].body["tools"]
    tools = {tool["name"] for group in offered for tool in group.get("functionDeclarations", [group])}
    assert bool(tools & {"task", "invoke_agent"}) == can(agent, SUBAGENTS)
    assert bool(tools & {"question", "ask_user"}) == can(agent, QUESTIONS)
    assert not tools & {"enter_plan_mode", "exit_plan_mode"}
    assert (job["result"], machine.changed_files(job)) == ("Which colour?", [".opencode/plugins/named.js", "a.txt"])


@only("opencode")
def test_plugins_that_cannot_be_hidden_stop_the_job(machine, model, agent):
    machine.commit({".opencode/plugins/a.js": ""})
    assert (
        ".opencode/plugins" in machine.run("Go", agent=agent, env=machine.without_sandbox(), status="failed")["error"]
    )
    (machine.repo / "opencode.json").symlink_to("other.json")
    machine.commit({"other.json": "{}"})
    assert "opencode.json" in machine.run("Go", agent=agent, status="failed")["error"]


@acp_agents
def test_the_users_deny_rules_hold_and_their_allow_rules_do_not(machine, model, agent):
    def rule(program, decision):
        match = f'toolName = "run_shell_command"\ncommandPrefix = "{program}"'
        return f'[[rule]]\n{match}\ndecision = "{decision}"\npriority = 950\n'

    add_settings(machine.user_home / OPENCODE_CONFIG, {"permission": {"bash": {"install *": "deny", "cp *": "allow"}}})
    write_files(machine.user_home, {".gemini/policies/own.toml": rule("install", "deny") + rule("cp", "allow")})
    outside = machine.folder / "outside"
    model.script(Run("install README.md denied"), Run("cp README.md asked"), Run(f"> {outside}"))
    job_id = machine.start("Go", "--ask", agent=agent, env=machine.without_sandbox())
    assert machine.request_of(job_id)["title"] == "$ cp README.md asked"
    machine.cli("approve", job_id)
    if agent == "gemini":  # OpenCode does not ask about a bare redirection, and our shell refuses it
        until(lambda: (machine.show(job_id)["request"] or {}).get("title") == f"$ > {outside}")
        machine.cli("deny", job_id)
    job = machine.wait(job_id)
    assert machine.changed_files(job) == ["asked"]
    assert "deny rule" in job["denied"][0]
    assert not outside.exists()


@acp_agents
def test_file_tools_and_commands_do_not_reach_what_the_cli_itself_holds(machine, model, agent):
    own = f"{machine.home.scratch}/$CODING_JOBS_JOB/cli"
    links = "mkdir sub; echo plain-words > sub/a; ln -s /proc/self/environ direct; ln -s ../direct sub/AGENTS.md"
    by_tmp = "echo in-$((1+1)) > /tmp/shot; ln -s /proc/self/environ /tmp/hop; ln -s /tmp/hop indirect"
    api = "curl -s -o /dev/null -w 'api %{http_code}' http://127.0.0.1:4096/session"
    paths = ("README.md", "/proc/self/environ", "direct", "indirect", "sub/a", "/tmp/hop", "/tmp/shot")
    commands = recorded(f"{links}; {by_tmp}; find {own} {machine.home.sessions} -type f 2>/dev/null; {api}")
    model.script(Run(commands), *(read(agent, path) for path in paths), Write(".git", "decoy"))
    job = machine.run("Go", agent=agent)
    assert output_of(job) == "api 000"
    assert ("hello" in model.requests[-1].text, "in-2" in model.requests[-1].text) == (True, True)
    assert "CODING_JOBS_JOB=" not in model.requests[-1].text
    assert "decoy" not in Path(job["worktree_path"], ".git").read_text()


@acp_agents
def test_a_steer_holds_back_the_next_tool_call_and_loses_no_earlier_result(machine, model, agent):
    writes = [Write(f"{number}.txt", "x\n") for number in range(5)]  # the steer reaches the runner during one of them
    model.script(Run("echo out$((1+1))"), hold := Hold(), *writes)
    job_id = machine.start("Build it", agent=agent)
    assert hold.reached.wait(60)
    machine.cli("steer", job_id, "Use tabs")
    hold.release.set()
    job = machine.wait(job_id)
    assert len(machine.changed_files(job)) == 4
    assert [model.requests[-1].text.count(words) for words in ("Build it", "out2", "Use tabs")] == [1, 1, 1]
    assert (job["usage"]["input_tokens"], job["denied"]) == (7000, [])


@only("gemini")
def test_open_gives_a_shell_in_place_of_the_session(machine, agent):
    job = machine.run("Go", agent=agent)
    assert machine.cli("open", job["id"], input="pwd\n").stdout.strip() == job["worktree_path"]
