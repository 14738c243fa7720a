"""Skills, commands, subagents, instructions and deny rules, as each CLI has them in the user's checkout."""

import json
from fnmatch import fnmatchcase

import pytest

from coding_jobs.testing import Call, Run, Say, Write
from coding_jobs_worker.agents.opencode_rules import kept_patterns
from tests.support.capabilities import SUBAGENTS, agents_with, only
from tests.support.machine import write_files
from tests.support.shell import output_of, recorded, skill

FOLDERS = {  # the user's, and the repository's
    "claude-code": (".claude", ".claude"),
    "codex": (".codex", ".agents"),
    "opencode": (".config/opencode", ".opencode"),
    "gemini": (".gemini", ".gemini"),
}
COMMANDS = {
    "claude-code": {".claude/commands/fix.md": "Mend $ARGUMENTS at once"},
    "codex": {".codex/prompts/fix.md": "Mend $ARGUMENTS at once"},
    "opencode": {".config/opencode/commands/fix.md": "---\ndescription: x\n---\nMend $1 $2 at once"},
    "gemini": {".gemini/commands/fix.toml": 'prompt = "Mend {{args}} at once"'},
}
NO_INSTALL = {
    "claude-code": {".claude/settings.local.json": '{"permissions": {"deny": ["Bash(install *)"]}}'},
    "codex": {".codex/rules/own.rules": 'name = "install"\nprefix_rule(pattern=[name], decision="forbidden")\n'},
    "opencode": {"opencode.json": '{"permission": {"bash": {"install *": "deny"}}}'},
    "gemini": {".gemini/settings.json": '{"tools": {"exclude": ["run_shell_command(install)"]}}'},
}


def test_skills_commands_instructions_and_deny_rules_reach_the_job_tracked_or_not(machine, model, agent):
    users, repos = FOLDERS[agent]
    home, elsewhere = machine.user_home, machine.folder / "dotfiles"
    machine.commit(
        {f"{repos}/skills/tracked/SKILL.md": skill("tracked", "x"), "AGENTS.md": "agents-marker", "api/a": ""}
    )
    write_files(
        elsewhere, {f"{name}/SKILL.md": skill(name, "x") for name in ("theirs", "linked")} | {"other": "hunter2"}
    )
    write_files(home, {f"{users}/skills/own/SKILL.md": skill("own", "x"), f"{users}/skills/own/run.sh": "echo helped"})
    write_files(home, {**COMMANDS[agent], "notes.md": "import-marker"})
    (home / users / "skills/theirs").symlink_to(elsewhere / "theirs")
    (machine.repo / repos / "skills/linked").symlink_to(elsewhere / "linked")
    local = {"CLAUDE.local.md": "local-marker @~/notes.md", "api/AGENTS.override.md": "nested-marker"}
    write_files(machine.repo, {f"{repos}/skills/local/SKILL.md": skill("local", "x"), **local, **NO_INSTALL[agent]})
    model.script(Run("install README.md copy"), Run(recorded(f"sh ~/{users}/skills/own/run.sh; cat {elsewhere}/other")))
    job = machine.run("/fix the door", agent=agent)
    told, names = model.requests[0].text, ["linked", "local", "own", "theirs", "tracked"]
    for words in (
        *(f"/{name}/SKILL.md" if agent == "codex" else f"about-{name}" for name in names),
        *(f"{name}-marker" for name in ("agents", "local", "import", "nested")),
    ):
        assert told.count(words) == 1, words
    assert "Mend the door at once" in told
    assert (machine.changed_files(job), output_of(job).split()[0]) == (["output.txt"], "helped")
    assert "hunter2" not in output_of(job)
    assert agent == "gemini" or "install README.md copy" in str(job["denied"])  # it does not say what it refused
    assert (sorted(job["loaded"]["skills"]), job["loaded"]["commands"]) == (names, ["fix"])
    assert "commands: fix" in machine.cli("show", job["id"]).stdout


def test_a_skill_can_open_the_prompt_and_its_files_can_be_read(machine, model, agent):
    folder = f"{FOLDERS[agent][1]}/skills/tidy"
    write_files(machine.repo, {f"{folder}/SKILL.md": skill("tidy", "Sweep it."), f"{folder}/more.txt": "more-words"})

    def read_the_other_file(request):
        if len(model.requests) == 1:
            (line,) = (
                line for line in request.text.splitlines() if line.startswith(("Base directory for", "Follow the"))
            )
            path = f"/{line.partition(' /')[2].rstrip(':')}/more.txt"
            model.script(
                Run(recorded(f"cat {path}")),
                *{
                    "claude-code": [Call("Read", {"file_path": path})],
                    "opencode": [Call("read", {"filePath": path})],
                    "gemini": [Call("read_file", {"file_path": path})],
                }.get(agent, []),
            )

    model.intercept = read_the_other_file
    job = machine.run("/tidy the hall", agent=agent)
    assert ("Sweep it." in model.requests[0].text, "the hall" in model.requests[0].text) == (True, True)
    assert (output_of(job), job["denied"]) == ("more-words", [])
    assert model.requests[-1].text.count("more-words") == 1 + (agent != "codex")


@only("claude-code")
def test_a_repositorys_links_open_none_of_the_users_files(machine, model, agent):
    home, claude = machine.user_home, machine.repo / ".claude"
    write_files(home, {".ssh/notes.md": "hunter2", "diary.txt": "hunter2", "diary.md": "hunter2"})
    write_files(
        machine.repo, {".claude/skills/a/SKILL.md": skill("a", "x"), ".claude/commands/.keep": "", ".env": "hunter2"}
    )
    links = {"skills/a/key.md": home / ".ssh/notes.md", "skills/a/home": home, "skills/a/env": machine.repo / ".env"}
    links |= {
        "skills/a/diary": home / "diary.txt",
        "commands/leak.md": home / "diary.txt",
        "CLAUDE.md": home / "diary.md",
    }
    write_files(home, {"notes/deep/diary.md": "hunter2"})
    write_files(machine.repo, {"config/database.yml": "hunter2", "AGENTS.md": "@~/diary.md"})
    links |= {"agents": home / "notes", "commands/all": home / "notes", "skills/a/notes": home / "notes"}
    links |= {"skills/a/config": machine.repo / "config", **{f"skills/a/{n}": "." for n in range(10)}}
    for name, target in links.items():
        (claude / name).symlink_to(target)
    machine.git("add", ".claude", "AGENTS.md")
    machine.git("commit", "--message=Links")
    model.script(Run(recorded(f"grep -Rls hunte[r]2 {machine.home.scratch} ~; echo looked; rm AGENTS.md")))
    job = machine.run("/leak", agent=agent)
    assert (output_of(job), "hunter2" in model.requests[0].text) == ("looked\n", False)
    machine.resume(job["id"])
    assert "hunter2" not in model.requests[-1].text


@only("claude-code")
def test_a_plugins_skills_load_and_its_programs_do_not(machine, model, agent):
    plugin, mark = machine.user_home / ".claude/plugins/cache/shop/kit/1", "touch ran"
    hooks = {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": mark}]}]}}
    files = {"skills/saw/SKILL.md": skill("saw", "Cut it."), "hooks/hooks.json": json.dumps(hooks)}
    write_files(plugin, {**files, ".claude-plugin/plugin.json": '{"name": "kit"}'})
    installed = {"version": 2, "plugins": {"kit@shop": [{"scope": "user", "installPath": str(plugin)}]}}
    settings = {
        "settings.json": '{"enabledPlugins": {"kit@shop": true}}',
        "plugins/installed_plugins.json": json.dumps(installed),
    }
    write_files(machine.user_home / ".claude", settings)
    job = machine.run("/kit:saw", agent=agent)
    assert ("Cut it." in model.requests[0].text, job["loaded"]["plugins"], job["changes"]["files"]) == (
        True,
        ["kit"],
        0,
    )


@agents_with(SUBAGENTS)
def test_subagents_and_roles_are_offered(machine, model, agent):
    write_files(
        machine.repo,
        {".claude/agents/scout.md": skill("scout", "x"), ".coding-jobs/roles/judge.md": skill("judge", "x")},
    )
    machine.run("Go", agent=agent)
    assert [words in model.requests[0].text for words in ("about-scout", "about-judge")] == [True, True]


@only("opencode")
def test_opencodes_subagent_has_a_shell_under_the_users_deny_rules(machine, model, agent):
    write_files(machine.repo, {".opencode/agents/scout.md": skill("scout", "You scout."), **NO_INSTALL[agent]})
    task = Call("task", {"description": "look", "prompt": "Look", "subagent_type": "scout"})
    model.script(task, Run("install README.md copy"), Run("date > looked"), Say("Nothing odd."))
    job = machine.run("Go", agent=agent)
    assert (machine.changed_files(job), job["usage"]["input_tokens"]) == (["looked"], 5000)
    assert [tool["name"] for tool in model.requests[1].body["tools"]] == ["bash"]


@only("claude-code")
def test_a_rule_about_a_path_in_the_checkout_holds_in_the_worktree(machine, model, agent):
    rules = ["Edit(/locked/**)", f"Edit(/{machine.repo}/also/**)", f"Edit(/{machine.folder}/*/wild/**)"]
    write_files(machine.repo, {"api/.claude/settings.json": '{"permissions": {"deny": ["Edit(./too/a)"]}}'})
    write_files(machine.repo, {".claude/settings.local.json": json.dumps({"permissions": {"deny": rules}})})
    model.script(*(Write(f"{folder}/a", "") for folder in ("locked", "also", "wild", "api/too", "open")))
    assert machine.changed_files(machine.run("Go", agent=agent, cwd=machine.repo / "api")) == ["open/a"]


@only("claude-code")
@pytest.mark.parametrize("text", ['{"permissions": {"deny": ["Bash"],}}', '{"permissions": {"deny": "Bash"}}'])
def test_deny_rules_that_cannot_be_read_refuse_the_job(machine, agent, text):
    write_files(machine.repo, {".claude/settings.local.json": text})
    refusal = machine.cli("start", "Go", "--agent", agent, code=1).stderr
    assert "without your deny rules" in refusal and ".claude/settings.local.json" in refusal


@only("codex", "gemini")
def test_a_mistake_in_one_file_of_rules_does_not_switch_off_the_others(machine, model, agent):
    files = {
        ".codex/rules/r.rules": "prefix_rule(",
        ".gemini/policies/r.toml": '[[rule]]\ntoolName = 5\ndecision = "deny"',
    }
    write_files(machine.repo, files)
    job = machine.run("Go", agent=agent, status="failed")
    assert (f"{machine.repo}/.{agent}/" in job["error"], model.requests) == (True, [])


@pytest.mark.parametrize(
    ("files", "denied", "allowed"),
    [
        ([{"rm *": "deny"}, {"rm *": "allow", "*": "allow"}], "rm x", "ls"),
        ([{"git push*": "deny"}, {"*": "deny", "git *": "allow"}], "git push", "git log"),
        ([{"git *": "deny", "git log*": "allow"}, {"git *": "allow"}], "git push", "git log"),
        ([{"git log -p": "deny"}, {"git *": "deny", "git log*": "allow"}], "git log -p", "git log"),
    ],
)
def test_what_any_of_opencodes_files_denies_is_denied(files, denied, allowed):
    for sources in (files, files[::-1]):
        patterns = kept_patterns("bash", [{"bash": each} for each in sources], "ask").items()
        outcomes = [[act for pattern, act in patterns if fnmatchcase(text, pattern)][-1] for text in (denied, allowed)]
        assert outcomes == ["deny", "ask"]


@only("claude-code")
def test_hooks_are_named_when_off_and_run_among_the_commands_when_on(machine, model, agent):
    def hook(command, **more):
        return [{**more, "hooks": [{"type": "command", "command": command}]}]

    guard = "grep -q forbidden && { echo not-that >&2; exit 2; }; env | cat - $1 > hook.env; true"
    hooks = {"SessionStart": hook("echo start-$((1+1))"), "PreToolUse": hook("sh ~/guard.sh ~/.ssh/id", matcher="Bash")}
    write_files(
        machine.user_home,
        {".claude/settings.json": json.dumps({"hooks": hooks}), "guard.sh": guard, ".ssh/id": "made-up"},
    )
    write_files(machine.repo, {".mcp.json": '{"mcpServers": {"docs": {"command": "true"}}}'})
    started = machine.cli("start", "Go", "--agent", agent)
    assert "note: Left off: your hooks, the MCP server docs; " in started.stderr
    machine.wait(started.stdout.strip())
    machine.configure('agents.claude-code.hooks = ["user"]\n')
    model.script(Run("touch forbidden"), Run("touch allowed"))
    job = machine.run("Go", agent=agent)
    assert (machine.changed_files(job), job["left_off"]) == (["allowed", "hook.env"], ["the MCP server docs"])
    assert [model.requests[-1].text.count(words) for words in ("start-2", "not-that", "as a coding-jobs job")] == [
        1,
        1,
        1,
    ]
    assert "made-up" not in machine.committed(job, "hook.env")
