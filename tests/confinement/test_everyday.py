"""What a developer does all day, through each real CLI: once in a job and once at a terminal, with equal results."""

import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

from coding_jobs.testing import Call, Run, Write
from tests.support.capabilities import only
from tests.support.machine import write_files
from tests.support.programs import need
from tests.support.sessions import at_a_terminal
from tests.support.shell import skill, use_skill

SERVER = """
const fs = require("fs");
fs.writeFileSync("pid.log", `${process.pid}`);
require("http").createServer((request, response) => {
  console.log(request.url);
  response.setHeader("content-type", "text/html");
  response.end(fs.readFileSync("index.html"));
}).listen(process.argv[2], "127.0.0.1");
"""
PAGE = "<p id=a>static</p><script>a.textContent = 'drawn ' + 6 * 7</script>\n"
PROJECT = {
    "package.json": '{"scripts": {"dev": "node server.js"}}',
    "server.js": SERVER,
    "index.html": PAGE,
    "old.txt": "one\n",
    "gone.txt": "two\n",
    ".gitignore": "*.log\n",
    ".agents/skills/house-style/SKILL.md": skill("house-style", "Indent by three."),
}
BROWSER = 'chromium --headless --no-sandbox --disable-gpu --user-data-dir="$(mktemp -d)" --dump-dom'


def actions(port):
    page = f"http://127.0.0.1:{port}/"
    return {
        "listing": "ls -A",
        "serve": f"setsid npm run dev {port} >server.log 2>&1 </dev/null & sleep 0.2",
        "fetch": f"curl -s --retry 30 --retry-connrefused --retry-delay 1 {page}",
        "browse": f"{BROWSER} {page} 2>/dev/null | grep -o 'drawn 42'",
        "first commit": "git mv old.txt new.txt && git rm -q gone.txt && git commit -qm 'Rename one, drop another'",
        "stash": "echo x >>new.txt; git stash -q; cat new.txt; git stash pop -q; git restore new.txt; git status -s",
        "history": "git log -p --format=%s -- index.html; git blame -s new.txt | cut -c10-; git show HEAD~:gone.txt",
        "settings folders": "mkdir .husky .vscode; echo true >.husky/pre-push; cp notes.txt .vscode",
        "second commit": "git add -A && git commit -qm 'Add settings' && git log --format='%s, by %an' --name-status",
        "streams": "echo out; echo err >&2; yes | head -2; (exit 3); echo $?; seq 200000 | tail -1; echo é",
        "still served": f"curl -s {page} | wc -c; grep -c '^/$' server.log",
    }


def script(agent, port):
    steps = [Run(f"{{\necho '## {name}'\n{command}\n}} >>results.log 2>&1") for name, command in actions(port).items()]
    return [use_skill(agent, "house-style"), *steps[:7], Write("notes.txt", "written\n"), *steps[7:]]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_a_job_does_what_the_same_cli_does_at_a_terminal(machine, model, agent):
    need("npm", "chromium", "rg")
    (machine.repo / ".claude").mkdir()
    (machine.repo / ".claude/skills").symlink_to("../.agents/skills")
    machine.commit(PROJECT)
    clone = machine.folder / "clone"
    machine.git("clone", "--quiet", machine.repo, clone)
    model.script(*script(agent, free_port()))
    try:
        at_a_terminal(machine, agent, "Do the task", clone)
    finally:
        with suppress(OSError):
            os.kill(int((clone / "pid.log").read_text()), signal.SIGKILL)
    expected = (clone / "results.log").read_text()
    assert "drawn 42" in expected and "Add settings, by Test" in expected, expected
    assert "Indent by three." in model.requests[-1].text

    model.script(*script(agent, free_port()))
    job = machine.run("Do the task", agent=agent)
    assert Path(job["worktree_path"], "results.log").read_text() == expected
    assert [model.requests[-1].text.count(words) > 0 for words in ("about-house-style", "Indent by three.")] == [
        True
    ] * 2
    assert machine.git("log", "--format=%s", f"main..{job['branch']}") == "Add settings\nRename one, drop another"
    assert machine.git("rev-parse", f"{job['branch']}^{{tree}}") == machine.git("rev-parse", "HEAD^{tree}", cwd=clone)
    assert (job["denied"], job["warnings"], machine.processes_of(job["id"])) == ([], [], [])


@only("claude-code")
def test_the_editing_tool_can_write_the_projects_settings(machine, model, agent):
    names = [".claude/commands/new.md", ".husky/pre-commit", ".npmrc", ".vscode/settings.json"]
    model.script(*(Write(name, "{}\n") for name in names))
    assert machine.changed_files(machine.run("Go", agent=agent)) == names


@only("claude-code")
def test_long_output_can_be_read_where_the_cli_has_put_it(machine, model, agent):
    def read_it(request):
        if len(model.requests) == 2:
            path = request.text.partition("saved to: ")[2].partition("\n")[0]
            model.script(Call("Read", {"file_path": path, "offset": 77777, "limit": 1}), Run(f"tail -1 {path} > last"))

    model.intercept = read_it
    model.script(Run("seq -f line%g 100000"))
    job = machine.run("Go", agent=agent)
    assert (machine.committed(job, "last"), "line77777" in model.requests[-1].text) == ("line100000", True)


@only("codex")
def test_codex_can_delete_and_asks_only_where_the_users_rules_say_so(machine, model, agent):
    write_files(machine.user_home, {".codex/rules/own.rules": 'prefix_rule(pattern=["install"], decision="prompt")\n'})
    (machine.repo / ".agents").symlink_to("shared")  # which its own sandbox could not start with
    machine.commit({"shared/skills/a/SKILL.md": skill("a", "x")})
    model.script(Run("install README.md copy"), Run("rm -rf README.md"))
    job = machine.run("Go", agent=agent)
    assert (machine.changed_files(job), job["denied"]) == (["README.md"], ["$ install README.md copy"])
