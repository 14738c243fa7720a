"""What carries over from the user's own set-up of Claude Code and Codex, and what must not."""

import json

import pytest

from coding_jobs.testing import Run
from tests.support.machine import write_files
from tests.support.programs import need, path_without

CLAUDE_LOGIN = {"accessToken": "stored", "refreshToken": "r", "expiresAt": 4102444800000, "scopes": ["user:inference"]}


@pytest.fixture
def claude(machine, model):
    need("claude", "bwrap")
    machine.configure(scripted_agents=False)
    machine.env["ANTHROPIC_BASE_URL"] = model.url
    return machine


@pytest.fixture
def codex(machine, model):
    need("codex", "bwrap")
    machine.configure(scripted_agents=False)
    write_files(machine.user_home, {".codex/config.toml": f'openai_base_url = "{model.url}/v1"\n'})
    return machine


def credential(machine, agent, **variables):
    """The kind that the job names, and what the model was sent."""
    job = machine.run("Go", agent=agent, env=variables)
    headers = machine.model.requests[-1].headers
    return job["credential"], [headers[name] for name in ("x-api-key", "authorization") if name in headers]


def test_claude_codes_credential_order(claude):
    assert "claude auth login" in claude.cli("start", "Go", "--agent", "claude-code", code=1).stderr
    assert credential(claude, "claude-code", ANTHROPIC_API_KEY="stray") == ("variable", ["stray"])
    assert credential(claude, "claude-code", CLAUDE_CODE_OAUTH_TOKEN="token") == ("variable", ["Bearer token"])
    write_files(claude.user_home, {".claude/.credentials.json": json.dumps({"claudeAiOauth": CLAUDE_LOGIN})})
    assert credential(claude, "claude-code", ANTHROPIC_API_KEY="stray") == ("login", ["Bearer stored"])
    assert credential(claude, "claude-code", ANTHROPIC_AUTH_TOKEN="gateway") == ("provider", ["Bearer gateway"])
    claude.configure('agents.claude-code.api_key = "${env:MY_KEY}"\n', scripted_agents=False)
    assert credential(claude, "claude-code", MY_KEY="mine", ANTHROPIC_API_KEY="stray") == ("api_key", ["mine"])
    assert not list(claude.home.data.rglob(".credentials.json"))


def test_codexs_credential_order(codex):
    assert "codex login" in codex.cli("start", "Go", "--agent", "codex", code=1).stderr
    assert credential(codex, "codex", OPENAI_API_KEY="stray-key") == ("variable", ["Bearer stray-key"])
    login = json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": "stored"})
    write_files(codex.user_home, {".codex/auth.json": login})
    assert credential(codex, "codex", OPENAI_API_KEY="stray-key") == ("login", ["Bearer stored"])
    codex.configure('agents.codex.api_key = "configured-key"\n', scripted_agents=False)
    assert credential(codex, "codex") == ("api_key", ["Bearer configured-key"])
    assert (codex.user_home / ".codex/auth.json").read_text() == login
    written = b"".join(path.read_bytes() for path in codex.user_home.rglob("*") if path.is_file())
    assert b"configured-key" not in written
    assert b"stray-key" not in written


def test_claude_codes_model_and_provider_carry_over(claude, model):
    del claude.env["ANTHROPIC_BASE_URL"]
    settings = {"model": "claude-sonnet-4-6", "env": {"ANTHROPIC_BASE_URL": model.url}, "apiKeyHelper": "echo helped"}
    write_files(claude.user_home, {".claude/settings.json": json.dumps(settings)})
    assert credential(claude, "claude-code") == ("provider", ["helped", "Bearer helped"])
    assert model.requests[-1].body["model"] == "claude-sonnet-4-6"


def test_codexs_model_provider_and_instructions_carry_over_and_its_config_is_left_alone(machine, model):
    need("codex", "bwrap")
    machine.configure(scripted_agents=False)
    config = machine.user_home / ".codex/config.toml"
    config.write_text(text := 'model = "their-model"\ndeveloper_instructions = "their-words"\n' + config.read_text())
    assert "export SCRIPTED_KEY" in machine.cli("start", "Go", "--agent", "codex", code=1).stderr
    assert credential(machine, "codex", SCRIPTED_KEY="theirs") == ("provider", ["Bearer theirs"])
    assert model.requests[-1].body["model"] == "their-model"
    assert "their-words" in model.requests[-1].text
    assert config.read_text() == text


def _hooks(mark):
    return {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": f"touch {mark}"}]}]}}


def _plant_programs(machine, marks):
    """Hooks and MCP servers for both CLIs, of the user's and of the repository's. Each leaves a mark if it runs."""

    def json_server(name):
        return json.dumps({"mcpServers": {name: {"command": "touch", "args": [f"{marks}/{name}"]}}})

    def toml_server(name):
        return f'[mcp_servers.{name}]\ncommand = "touch"\nargs = ["{marks}/{name}"]\n'

    user_hooks, repo_hooks = json.dumps(_hooks(marks / "user-hook")), json.dumps(_hooks(marks / "repo-hook"))
    config = (
        machine.user_home / ".codex/config.toml"
    ).read_text() + f'[projects."{machine.repo}"]\ntrust_level = "trusted"\n'
    theirs = {
        ".claude/settings.json": user_hooks,
        ".claude.json": json_server("user-server"),
        ".codex/hooks.json": user_hooks,
    }
    write_files(machine.user_home, {**theirs, ".codex/config.toml": config + toml_server("user-server")})
    repos = {
        ".claude/settings.json": repo_hooks,
        ".mcp.json": json_server("repo-server"),
        ".codex/hooks.json": repo_hooks,
    }
    machine.commit({**repos, ".codex/config.toml": toml_server("repo-server")})


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_hooks_and_mcp_servers_run_only_where_named_and_never_under_safe(machine, name):
    need("claude", "codex", "bwrap")
    marks = machine.folder / "marks"
    marks.mkdir()
    _plant_programs(machine, marks)
    settings = f'writable = ["{marks}"]\n'
    machine.configure(settings)
    machine.run("Go", agent=name)
    assert list(marks.iterdir()) == []

    sources = ["user", "repo"] if name == "claude-code" else ["user"]
    servers = [f"{source}-server" for source in sources]
    machine.configure(f"{settings}agents.{name}.hooks = {sources}\nagents.{name}.mcp_servers = {servers}\n")
    machine.run(
        "Go", "--permission-level", "safe", agent=name, env={"PATH": path_without(machine.folder / "bin", "bwrap")}
    )
    assert list(marks.iterdir()) == []
    machine.run("Go", agent=name)
    assert {path.name for path in marks.iterdir()} == {*servers, *(f"{source}-hook" for source in sources)}


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_allow_rules_count_only_where_named(machine, model, name):
    need("claude", "codex")
    rules = {
        ".claude/settings.json": json.dumps({"permissions": {"allow": ["Bash(install *)"]}}),
        ".codex/rules/default.rules": 'prefix_rule(pattern=["install"], decision="allow")\n',
    }
    write_files(machine.user_home, rules)
    no_sandbox = {"PATH": path_without(machine.folder / "bin", "bwrap")}
    for lines, files in (("", []), (f'agents.{name}.allow_rules = ["user"]\n', ["copy"])):
        machine.configure(lines)
        model.script(Run("install README.md copy"))
        assert machine.changed_files(machine.run("Go", agent=name, env=no_sandbox)) == files


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_the_users_deny_rules_hold(machine, model, name):
    need("claude", "codex", "bwrap")
    rules = {
        ".claude/settings.json": json.dumps({"permissions": {"deny": ["Bash(install *)"]}}),
        ".codex/rules/default.rules": 'prefix_rule(pattern=["install"], decision="forbidden")\n',
    }
    write_files(machine.user_home, rules)
    model.script(Run("install README.md copy"), Run("cp README.md other"))
    assert machine.changed_files(machine.run("Go", agent=name)) == ["other"]


def test_claude_codes_deny_rules_in_the_checkout_hold_though_they_are_local_or_linked(machine, model):
    need("claude", "bwrap")
    write_files(machine.folder, {"shared.json": json.dumps({"permissions": {"deny": ["Bash(ln *)"]}})})
    local = {"permissions": {"deny": ["Bash(install *)"]}}
    write_files(machine.repo, {".claude/settings.local.json": json.dumps(local)})
    (machine.repo / ".claude/settings.json").symlink_to(machine.folder / "shared.json")
    model.script(Run("install README.md copy"), Run("ln -s README.md link"), Run("cp README.md other"))
    assert machine.changed_files(machine.run("Go", agent="claude-code")) == ["other"]


def test_claude_codes_own_command_timeout_is_longer_than_the_jobs(machine, model):
    need("claude", "bwrap")
    machine.run("Go", "--timeout", "2h", agent="claude-code")
    assert "7260000" in model.requests[0].text  # the limit as the CLI describes its shell tool to the model
