"""review, merge, pr and open, on real repositories with real conflicts."""

import json
import subprocess
from pathlib import Path

import pytest

from coding_jobs.testing import Run, Say
from tests.support.landing import LINES, blocked, install, reviewed
from tests.support.machine import write_files
from tests.support.programs import need
from tests.support.terminal import Terminal


@pytest.fixture(autouse=True)
def sandbox():
    need("bwrap")


def test_merge_squashes_in_order_as_the_user_and_cleans_up_so_that_it_can_be_undone(machine):
    first = machine.run("echo a > a.txt; echo Added a.", "--name", "Add a")
    first = machine.resume(first["id"], "echo b >> a.txt; echo Added a and more.")
    second = machine.run("echo c > c.txt", "--name", "Add c")
    machine.commit({"meanwhile.txt": "x"})
    write_files(machine.repo, {"README.md": "unsaved\n"})
    report = machine.cli("merge", first["resumed_from"], second["id"]).stdout
    assert report.count("worktree and branch are removed") == 2
    assert machine.git("log", "-2", "--format=%s by %an, %cn").splitlines() == [
        "Add c by Test, Test",
        "Add a by Test, Test",
    ]
    assert "Added a and more." in machine.git("log", "-1", "--format=%b", "HEAD~")
    assert ((machine.repo / "a.txt").read_text(), machine.git("status", "--porcelain")) == ("a\nb\n", "M README.md")
    assert (machine.git("branch", "--list", "cj/*"), Path(first["worktree_path"]).exists()) == ("", False)
    assert (machine.show(second["id"])["merged"]["commit"], reviewed(machine)) == (machine.git("rev-parse", "HEAD"), {})

    machine.git("reflog", "expire", "--expire=now", "--all")
    machine.git("gc", "--prune=now")
    again = machine.resume(first["id"], "sed -i s/b/changed/ a.txt")
    machine.cli("merge", again["id"], "--keep")
    assert ((machine.repo / "a.txt").read_text(), Path(first["worktree_path"]).exists()) == ("a\nchanged\n", True)


def test_merge_signs_as_the_user_has_it_and_can_keep_the_history_on_another_branch(machine):
    need("ssh-keygen")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", machine.folder / "key"], check=True)
    for name, value in (("commit.gpgSign", "true"), ("gpg.format", "ssh"), ("user.signingKey", machine.folder / "key")):
        machine.git("config", name, value)
    machine.git("branch", "release")
    job = machine.run("touch a")
    machine.cli("merge", job["id"], "--into", "release", "--no-squash")
    assert "SSH SIGNATURE" in machine.git("cat-file", "commit", "release")
    assert "SSH SIGNATURE" in machine.git("cat-file", "commit", "release^2")
    assert (machine.git("diff", "release^2", job["commit"]), (machine.repo / "a").exists()) == ("", False)


def test_diff_review_and_merge_follow_the_users_edits_in_the_worktree(machine):
    job = machine.run("echo agent > a.txt", "--verify", "true")
    write_files(Path(job["worktree_path"]), {"a.txt": "user\n", "b.txt": "user\n"})
    assert machine.cli("diff", job["id"]).stdout.count("+user") == 2
    assert (reviewed(machine)[job["id"]]["is_edited"], reviewed(machine)[job["id"]]["changes"]["files"]) == (True, 2)
    assert "not verified" in next(line for line in machine.cli("review").stdout.splitlines() if job["id"] in line)
    machine.cli("merge", job["id"])
    assert (machine.repo / "a.txt").read_text() == (machine.repo / "b.txt").read_text() == "user\n"


def test_review_shows_conflicts_and_risky_files_across_repositories(machine):
    machine.commit({"code.txt": LINES})
    top, rival, bottom = (machine.run(f"sed -i '{edit}' code.txt")["id"] for edit in ("2s/$/a/", "2s/$/b/", "19s/$/c/"))
    risky = machine.run(
        "mkdir -p .husky .github/workflows; touch .husky/a .github/workflows/b CLAUDE.md",
        cwd=machine.make_repo("other"),
    )
    machine.run("true")
    machine.commit({"code.txt": LINES.replace("line 18", "moved on")})
    found = reviewed(machine)
    assert {job_id: (job["conflicts"], job["conflicts_with"]) for job_id, job in found.items()} == {
        top: ([], [rival]),
        rival: ([], [top]),
        bottom: (["code.txt"], []),
        risky["id"]: ([], []),
    }
    assert "! changes hooks and CI and agent settings" in machine.cli("review").stdout


def test_a_conflict_merges_nothing_and_resolve_hands_it_to_the_session(machine, model):
    need("claude")
    model.script(Run("echo theirs > README.md"), Say("Changed it."))
    first, second = machine.run("echo ours > README.md"), machine.run("Plant a quince", agent="claude-code")
    message = blocked(machine, first["id"], second["id"])
    assert "in README.md" in message
    assert f"`coding-jobs merge {first['id']} {second['id']} --resolve`" in message

    model.script(Say("I did nothing."))
    idle = machine.wait(machine.cli("merge", first["id"], second["id"], "--resolve").stdout.strip())
    assert (idle["session_id"], (machine.repo / "README.md").read_text()) == (second["session_id"], "ours\n")
    assert "- README.md" in model.requests[-1].text
    assert "still has conflict markers in README.md" in blocked(machine, idle["id"])
    model.script(Run("sed -i '/^[<=>]/d' README.md"))
    machine.cli("merge", machine.resume(idle["id"], "Really resolve it")["id"])
    assert (machine.repo / "README.md").read_text() == "ours\ntheirs\n"
    assert machine.git("log", "-1", "--format=%s") == "Plant a quince"


def test_verify_runs_confined_on_the_combined_result_before_the_target_moves(machine, model):
    need("claude")
    check = f"touch {machine.folder}/escaped || true; test ! -e a -o ! -e b || {{ echo both-are-there; false; }}"
    model.script(Run("touch b"))
    first = machine.run("touch a", "--verify", check, agent="confined")
    second = machine.run("Add b", "--verify", check, agent="claude-code")
    assert "on the combined result" in blocked(machine, first["id"], second["id"])
    assert not (machine.folder / "escaped").exists()
    model.script(Run("mv b c"))
    fixer = machine.wait(machine.cli("merge", first["id"], second["id"], "--resolve").stdout.strip())
    assert "\nboth-are-there" in model.requests[-1].text
    machine.cli("merge", fixer["id"])
    assert machine.git("ls-files").split() == ["README.md", "a", "c"]


@pytest.mark.parametrize("folder", [".git/hooks", ".githooks", ".ignored/hooks"])
def test_commit_hooks_run_confined_and_can_refuse_fix_or_reword(machine, folder):
    staged = "git diff --cached --name-only"
    pre_commit = f"touch {machine.folder}/escaped; ! {staged} | grep bad && echo fixed >> $({staged}) && git add -u"
    machine.commit({".gitignore": ".ignored\n"})
    install(machine.repo / folder / "pre-commit", pre_commit)
    install(machine.repo / folder / "commit-msg", 'echo "Ticket: 7" >> "$1"')
    machine.git("add", "--all")
    machine.git("commit", "--no-verify", "--allow-empty", "-m", "Add hooks")
    if folder != ".git/hooks":
        machine.git("config", "core.hooksPath", folder)
    bad, good = machine.run("touch bad", agent="confined"), machine.run("touch good", agent="confined")
    assert "pre-commit` fails" in blocked(machine, bad["id"])
    machine.cli("merge", good["id"])
    assert ((machine.repo / "good").read_text(), machine.git("show", "--format=", "--name-only")) == ("fixed\n", "good")
    assert machine.git("log", "-1", "--format=%b").endswith("Ticket: 7")
    machine.cli("merge", bad["id"], "--no-verify")
    assert not (machine.folder / "escaped").exists()


@pytest.mark.parametrize("name", ["README.md", "untracked.txt", "ignored.txt"])
def test_merge_never_overwrites_uncommitted_work(machine, name):
    job = machine.run(f"echo agent > {name}")
    write_files(machine.repo, {name: "mine\n", ".git/info/exclude": "ignored.txt\n"})
    assert name in blocked(machine, job["id"])
    assert (machine.repo / name).read_text() == "mine\n"


def test_a_dirty_job_lands_only_its_own_changes(machine):
    write_files(machine.repo, {"wip.txt": "unfinished\n"})
    job = machine.run("cp wip.txt done.txt", "--dirty")
    machine.cli("merge", job["id"])
    assert (machine.git("ls-files").split(), machine.git("status", "--porcelain")) == (
        ["README.md", "done.txt"],
        "?? wip.txt",
    )


@pytest.mark.parametrize("order", [[0, 1], [1]])
def test_a_dependant_lands_with_or_after_its_dependency(machine, order):
    first = machine.run("echo one > a.txt")
    jobs = [first, machine.run("echo two > a.txt", "--after", first["id"])]
    for position in order:
        machine.cli("merge", jobs[position]["id"])
    assert ((machine.repo / "a.txt").read_text(), reviewed(machine)) == ("two\n", {})
    assert first["id"] not in [job["id"] for job in machine.api.worktrees(in_review=True)]


def test_what_cannot_be_merged_is_refused_with_the_reason(machine):
    assert "changed nothing" in blocked(machine, machine.run("true")["id"])
    assert "is still" in machine.cli("merge", machine.start("sleep 600"), code=1).stderr
    machine.git("switch", "--detach")
    job = machine.run("touch a")
    assert "--into" in machine.cli("merge", job["id"], code=2).stderr
    (machine.user_home / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    assert "user.name" in blocked(machine, job["id"], "--into", "main")


@pytest.mark.parametrize(("remote", "program"), [("github.git", "gh"), ("gitlab.git", "glab")])
def test_pr_pushes_the_branch_and_calls_the_forges_cli(machine, remote, program):
    machine.git("init", "--bare", machine.folder / remote)
    machine.git("remote", "add", "origin", machine.folder / remote)
    machine.git("push", "origin", "main")
    record = f'python3 -c \'import json, sys; json.dump(sys.argv[1:], open("{machine.folder}/call", "w"))\' "$@"'
    install(machine.folder / "bin" / program, f"{record}; echo https://forge.test/1")
    job = machine.run("touch a; echo '@everyone ``` closes #1'", "--name", "--add a")
    assert (
        machine.cli("pr", job["id"], env={"PATH": f"{machine.folder}/bin:{machine.env['PATH']}"}).stdout
        == "https://forge.test/1\n"
    )
    assert machine.git("diff", "--name-only", "main", job["branch"], cwd=machine.folder / remote) == "a"
    call = json.loads((machine.folder / "call").read_text())
    assert call[:2] == ["pr" if program == "gh" else "mr", "create"]
    assert ("--title=--add a" in call, reviewed(machine)) == (True, {})
    assert "````text\n@everyone ``` closes #1\n````" in call[-1]


def test_open_holds_the_worktree_and_saves_what_the_user_does_there(machine):
    job = machine.run("touch a")
    terminal = Terminal(machine, "open", job["id"])
    terminal.type("touch b; echo in-$((1+1))\n")
    terminal.read_until("in-2")
    for command in (["resume", job["id"]], ["worktree", "remove", job["id"]]):
        assert "in use by another command" in machine.cli(*command, code=1).stderr
    terminal.type("exit\n")
    terminal.finish()
    assert machine.changed_files(machine.show(job["id"])) == ["a", "b"]


@pytest.mark.parametrize("agent", ["claude-code", "codex"], indirect=True)
def test_open_shows_the_session_in_the_agents_own_cli(machine, model, agent):
    model.script(Say("quince-marker"))
    job = machine.run("Plant a tree", agent=agent)
    trusted = {path: {"hasTrustDialogAccepted": True} for path in (job["worktree_path"], job["repo"])}
    write_files(machine.user_home, {".claude.json": json.dumps({"hasCompletedOnboarding": True, "projects": trusted})})
    machine.env |= {"SCRIPTED_KEY": "made-up", "ANTHROPIC_AUTH_TOKEN": "made-up", "ANTHROPIC_BASE_URL": model.url}
    terminal = Terminal(machine, "open", job["id"])
    try:
        if agent == "codex":  # it says that the worktree's settings stay off
            terminal.read_until("state=blocked")
            terminal.type("\r")
        terminal.read_until("quince-marker")
    finally:
        terminal.kill()
